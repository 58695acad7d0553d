"""Random traces of 1.2: one flat method over blocks of layers, which are nearly but not all alike.

Every tensor has the shape [2, 4, 4], or is one step of such a sequence.
"""

import random

import torch

from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from modelconv.runtime.tensors import from_torch

# The shapes of a layer's tensors, its code with `@` for the layer, and the choices for each `{}`.
# `$` is the last result, and `~` is any that is in reach.
LAYERS = {
    "fc": (
        {"weight": (4, 4), "bias": (4,)},
        "torch.add_(torch.matmul($, torch.t(@.weight)), @.bias, alpha={})",
        [1, 1, 2],
    ),
    "conv": (
        {"weight": (4, 2, 3)},
        "torch._convolution($, @.weight, None, [1], {}, False, [0], 2, False, False, True)",
        ["[1], [1]", "[2], [2]"],
    ),
    "up": (
        {"weight": (4, 4, 3), "bias": (4,)},
        "torch._convolution($, @.weight, @.bias, [1], {}, True, [0], 1, False, False, True)",
        ["[1], [1]", "[2], [2]"],
    ),
    "bn": (
        {"weight": (4,), "bias": (4,), "running_mean": (4,), "running_var": (4,)},
        "torch.batch_norm($, @.weight, @.bias, @.running_mean, @.running_var, {}, True)",
        ["False, 0.1, 1e-05", "False, 0.1, 0.5", "True, 0.25, 0.125"],
    ),
    "norm": (
        {"weight": (4,), "bias": (4,)},
        "torch.layer_norm($, [4], @.weight, @.bias, {}, True)",
        [1e-05, 0.25],
    ),
    "act": ({}, "torch.leaky_relu($, {})", [0.01, 0.25]),
    "relu": ({}, "torch.relu{}($)", ["", "_"]),
    "pool": ({}, "torch.avg_pool1d($, [3], [1], [1], False, {})", [True, False]),
    "drop": ({}, "torch.dropout($, {})", ["0.25, False", "0.5, True"]),
}
ARITHMETIC = [
    ({}, "torch.{}($, ~, alpha=1)", ["add", "sub"]),
    ({}, "torch.add_(torch.tanh($), ~, alpha={})", [1, -1]),
    ({}, "torch.mul($, torch.sigmoid({}))", ["$", "~"]),
    ({}, "torch.softmax($, {})", [1, 2]),
    ({}, "torch.view(torch.contiguous(torch.transpose($, 1, 2)), [{}, 4, 4])", [-1, 2]),
    (
        {},
        "torch.mul(torch.mul($, 0.5), torch.add(torch.erf(torch.div($, {})), 1., alpha=1))",
        [2**0.5, 1.5],
    ),
]


class Trace:
    def __init__(self, seed):
        self.draw, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.lines, self.values = [], ["x"]

    def define(self, text):
        self.values.append(f"_{len(self.values)}")
        self.lines.append(f"{self.values[-1]} = {text}")
        return self.values[-1]

    def layer(self, shapes):
        made = {x: torch.rand(shape, generator=self.generator) for x, shape in shapes.items()}
        buffers = {x: from_torch(made.pop(x)) for x in shapes if x.startswith("running")}
        return Module({x: from_torch((y - 0.4).requires_grad_()) for x, y in made.items()}, buffers)

    def steps(self):
        """Those of a block: a name, a row of the tables, a choice, and how far back `~` is."""
        names = [self.draw.choice(["fc", "conv"]), *self.draw.sample(sorted(LAYERS), 2)]
        rows = [(f"{x}{index}", LAYERS[x]) for index, x in enumerate(names)]
        rows.insert(self.draw.randrange(4), (None, self.draw.choice(ARITHMETIC)))
        return [(x, y, self.draw.choice(y[2]), self.draw.choice([1, 2, 4, 5])) for x, y in rows]

    def block(self, path, steps):
        for name, (_, code, choices), choice, back in steps:
            if self.draw.random() < 0.1:
                choice, back = self.draw.choice(choices), self.draw.choice([back, 2])
            other = self.values[max(len(self.values) - 1 - back, 0)]
            code = code.format(choice).replace("$", self.values[-1]).replace("~", other)
            self.define(code.replace("@", f"{path}.{name}"))
        return Module(submodules={name: self.layer(row[0]) for name, row, *_ in steps if name})

    def over_time(self):
        """A recurrence, of which the result stacks some steps."""
        sequence, states = self.values[-1], [self.define("torch.zeros([2, 4])")] * 2
        back = self.draw.choice([1, 1, 2])
        for step in self.draw.choice([range(4), range(1, 4), (0, 1, 2, 2), (3, 2, 1, 0)]):
            item = self.define(f"torch.select({sequence}, 1, {step})")
            cell = f"torch.addmm(self.cell.bias, {states[-back]}, torch.t(self.cell.weight))"
            states.append(self.define(f"torch.tanh(torch.add({self.define(cell)}, {item}))"))
        self.define(f"torch.stack([{', '.join(states[self.draw.choice([1, 2, 2, 3, -1]) :])}], 1)")


def trace(seed):
    """A model, and arguments for it."""
    made = Trace(seed)
    steps, count = made.steps(), made.draw.randrange(2, 5)
    children = {"stem": made.block("self.stem", made.steps())}
    order = made.draw.choice([[*range(count)]] * 3 + [[*range(count), 0], range(count)[::-1]])
    blocks = {index: made.block(f'getattr(self.layers, "{index}")', steps) for index in order}
    children["layers"] = Module(submodules={str(x): blocks[x] for x in range(count)})
    results = made.draw.sample(made.values, made.draw.choice([0, 0, 1]))
    if made.draw.random() < 0.5:
        children["cell"] = made.layer(LAYERS["fc"][0])
        made.over_time()
    results.append(made.values[-1])
    header = f"def forward(self, x: Tensor) -> Tuple[{', '.join(['Tensor'] * len(results))}]:"
    code = "\n  ".join([header, *made.lines, f"return ({', '.join(results)},)\n"])
    root = Module(submodules=children, code=Source("code/model.py", lambda: code))
    x = torch.randn(2, 4, 4, generator=made.generator)
    return Model(root, releases=Releases.of("1.2")), (x,)
