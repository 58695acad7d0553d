"""Every operator of torch_scatter, as the real library computes it. It must be installed."""

from typing import List, Optional

import torch
import torch_scatter  # noqa: F401 (it registers its operators)
from recorder import Call, Sample, main
from torch import Tensor

WAYS = ("sum", "mean", "min", "max")
NAMES = [f"scatter_{way}" for way in (*WAYS, "mul")] + ["gather_coo", "gather_csr"]
NAMES += [f"segment_{way}_{form}" for way in WAYS for form in ("coo", "csr")]
# Each method gives its results, the gradient of `src` and what `out` holds afterwards.
METHOD = """
def {name}(self, src: Tensor, index: Tensor, dim: int, out: Optional[Tensor], size: Optional[int]):
    src = src.detach().requires_grad_(src.is_floating_point())
    {results} = torch.ops.torch_scatter.{name}(src, index, {rest})
    return {results}, self.gradient(values, src), out
"""


class Operators(torch.nn.Module):
    @torch.jit.export
    def gradient(self, values: Tensor, src: Tensor) -> Optional[Tensor]:
        if not values.requires_grad or src.numel() == 0:
            return None
        weights = torch.arange(values.numel()).view(values.shape) + 1
        return torch.autograd.grad([(values * weights).sum()], [src])[0]


def numbers(*shape, dtype=torch.float32):
    """With ties and zeros."""
    return torch.randint(-3, 4, shape).to(dtype)


def arguments(name):
    """Rows of `src`, `index`, `dim`, `out` and `size`."""
    flat, rows = (
        torch.tensor([0, 0, 0, 2, 2, 3]),
        torch.tensor([[0, 0, 1, 3, 3, 3], [0, 1, 1, 1, 2, 2]]),
    )
    length, made = (4, 6) if name.startswith("gather") else (6, 4)
    none = torch.zeros(0, dtype=torch.int64)
    if name.endswith("csr"):
        flat, rows = torch.tensor([0, 3, 3, 5, 6]), torch.tensor([[0, 2, 3, 3, 6], [0, 1, 4, 6, 6]])
        none = torch.zeros(1, dtype=torch.int64)
    elif name.startswith("scatter"):
        flat, rows = flat[torch.randperm(6)], rows[:, torch.randperm(6)]
    yield numbers(length, 2), flat, 0, None, None
    yield numbers(length, dtype=torch.int64), flat, -1, None, 6
    yield numbers(2, length, 2, dtype=torch.float64), rows, 1, None, None
    yield numbers(0, 2), none, 0, None, None
    # The CPU's segment_*_coo leaves an index unset where `out` wins, so there it must lose.
    start = {"segment_min_coo": 9.0, "segment_max_coo": -9.0}.get(name, 2.0)
    yield numbers(length, 2), flat, 0, torch.full((made, 2), start), None
    if name.startswith("scatter"):
        yield numbers(2, 6), flat, -1, None, None
        yield numbers(0, 2), none, 0, None, 2
    elif name.startswith("segment"):
        yield numbers(2, 6, 2, dtype=torch.int32), flat[None], 0, None, None
    if name.startswith("segment") and name.endswith("csr"):
        yield numbers(8, dtype=torch.int64), flat + 1, 0, None, None
    if name in ("scatter_min", "scatter_max"):
        inf, nan = float("inf"), float("nan")
        yield (
            torch.tensor([nan, 1, inf, -inf, nan, 2]),
            torch.tensor([0, 0, 1, 2, 3, 0]),
            0,
            None,
            None,
        )
        yield torch.tensor([0, 255, 7], dtype=torch.uint8), torch.arange(3), 0, None, None
        yield torch.tensor([-128, 127, 7], dtype=torch.int8), torch.arange(3), 0, None, None


def operators():
    module = torch.jit.script(Operators())
    for name in NAMES:
        rest = "dim, out, size" if name.startswith("scatter") else "out, size"
        rest = "out" if name.startswith("gather") or name.endswith("csr") else rest
        results = "values, places" if "_min" in name or "_max" in name else "values"
        module.define(METHOD.format(name=name, rest=rest, results=results))
    calls = [Call(*row, method=name) for name in NAMES for row in arguments(name)]
    return Sample(module, calls, grad=True)


class Pooling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 3)

    def forward(self, x: Tensor, index: Tensor, pointers: Tensor) -> List[Tensor]:
        x = self.linear(x)
        masked = x.masked_fill((index == 2)[:, None], -float("inf"))
        return [
            torch.ops.torch_scatter.scatter_mean(x, index, 0, None, None),
            torch.ops.torch_scatter.scatter_max(x, index, 0, None, x.size(0))[0],
            torch.ops.torch_scatter.segment_max_csr(masked, pointers, None)[0],
            torch.ops.torch_scatter.segment_sum_coo(x, index, torch.ones_like(x[:4]), None),
        ]


def pooling(is_traced):
    inputs = torch.randn(6, 2), torch.tensor([0, 0, 0, 2, 2, 3]), torch.tensor([0, 3, 3, 5, 6])
    module = torch.jit.trace(Pooling(), inputs) if is_traced else torch.jit.script(Pooling())
    return Sample(module, [Call(*inputs)])


main({"operators": operators, "scripted": lambda: pooling(False), "traced": lambda: pooling(True)})
