"""Arithmetic on operands of mixed dtypes and ranks, and on the sizes that a trace reads.

Each case keeps a seeded choice of the calls that the release accepts. Set CALLS to keep more.
"""

import itertools
import os
import random

import recorder
import torch
from language import defined
from recorder import Call, Sample

CALLS = int(os.environ.get("CALLS", "12"))
DTYPES = [torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64]
DTYPES += [torch.bool] if recorder.MINOR >= 2 else []
HALF, THREE = torch.tensor(0.5), torch.tensor(3)

EXPRESSIONS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "alpha": "torch.add(a, b, alpha=2.5)",
    "alpha_number": "torch.sub(a, 1.5, alpha=2.5)",
    "add_in_place": "a.clone().add_(b)",
    "mul_in_place": "a.clone().mul_(b)",
    "div_in_place": "a.clone().div_(b)",
    "numbers": "a * 2, a + 2.5, a * 2.0, a + 300, a * -1.5, a * 0.5",
    "numbers_sub": "a - 3, 2.5 - a, 7 - a",
    "numbers_div": "a / 2, a / 2.5, a / 300, a / -2",
    "numbers_in_place": "a.clone().mul_(2.5), a.clone().add_(3), a.clone().div_(2.5)",
    "numbers_div_in_place": "a.clone().div_(2)",
    "reductions": "a.sum() * b, b / a.max(), a.sum() / 2.5, a.max() + b.max()",
    "after_float": "a.float().sum() * b, a.float() / b.max(), b.long() / a.double().sum()",
}
TRACED_ONLY = {
    "constants": "a * HALF, HALF * a, a / THREE, THREE + a, a.clone().mul_(THREE)",
    "sizes_as_operands": "a * b.size(0), a / b.size(0), b.size(0) * a, a + b.size(0) * 1.5",
}


def operands():
    for dtype in DTYPES:
        yield torch.tensor([-7.5, 1.25, 2.0, 9.75]).long().to(dtype)
        yield torch.tensor(3).to(dtype)
    yield torch.tensor([-7.5, 1.25, 2.0, 9.75])
    yield torch.tensor(2.5)


def accepted(module, pairs):
    def runs(pair):
        try:
            module(*pair)
        except (RuntimeError, ValueError):
            return False
        return True

    return [Call(*pair) for pair in itertools.islice(filter(runs, pairs), CALLS)]


def all_pairs(expression):
    seconds = list(operands()) if "b" in expression.replace("sub", "") else [torch.ones(4)]
    pairs = list(itertools.product(operands(), seconds))
    random.Random(expression).shuffle(pairs)
    return pairs


def reloaded(module):
    torch.jit.save(module, "module.pt")
    return torch.jit.load("module.pt")


def scripted(expression):
    module = defined(f"def forward(self, a, b):\n    return {expression}\n")
    return Sample(module, accepted(reloaded(module), all_pairs(expression)))


def trace(function, *inputs):
    module = type("Traced", (torch.nn.Module,), {"forward": lambda _, *args: function(*args)})
    return torch.jit.trace(module(), inputs, check_trace=False)


def traced(expression):
    module = trace(eval(f"lambda a, b: ({expression})"), torch.ones(4), torch.ones(4))
    return Sample(module, accepted(reloaded(module), all_pairs(expression)))


def scaled_sizes():
    """In float32, 10 * 0.7 rounds up to 7."""

    def function(x):
        size = x.size(0)
        scaled = [(size * torch.tensor(f)).float().floor() for f in (0.7, 1.06, 1.5, 2.0, 0.25)]
        scaled += [(torch.tensor(0.7) * size).floor(), (size - 30) / 4 + 9, size / 3, size * 2.5]
        scaled += [(size.float() / 3).ceil(), (size.float() * 0.7).floor(), size.double() * 1.1]
        positions = torch.arange(200.0)
        return torch.cat([positions.narrow(0, value.long(), 1) for value in scaled])

    module = trace(function, torch.zeros(12))
    return Sample(module, [Call(torch.zeros(size)) for size in (1, 7, 10, 20, 29, 30, 50)])


RECIPES = {"scaled_sizes": scaled_sizes}
for name, text in EXPRESSIONS.items():
    RECIPES[f"{name}_script"] = lambda text=text: scripted(text)
for name, text in {**EXPRESSIONS, **TRACED_ONLY}.items():
    RECIPES[name] = lambda text=text: traced(text)

if __name__ == "__main__":
    recorder.main(RECIPES)
