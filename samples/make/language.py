"""Corners of the script language, and code that depends on strides."""

import collections
from typing import Dict, List, Optional, Tuple  # noqa: F401 (the type comments use them)

import recorder
import torch
import torch.nn.functional as F
from recorder import Call, Sample
from torch import Tensor, nn  # noqa: F401
from torch.jit import ScriptModule, script_method

RECIPES = {}


def recipe(function):
    RECIPES[function.__name__] = function
    return function


def defined(source):
    module = ScriptModule() if recorder.MINOR < 4 else nn.Module()
    module.weight = nn.Parameter(torch.randn(3))
    module = module if recorder.MINOR < 4 else torch.jit.script(module)
    module.define(source)
    return module


def script(name, source, *calls):
    RECIPES[name] = lambda: Sample(defined(source), [Call(*args) for args in calls])


def trace(name, function, *inputs):
    def build():
        module = type("Traced", (nn.Module,), {"forward": lambda _, *args: function(*args)})()
        traced = torch.jit.trace(module, tuple(x.clone() for x in inputs), check_trace=False)
        return Sample(traced, [Call(*inputs)])

    RECIPES[name] = build


X, GRID = torch.tensor([1.0, -2.0, 3.0]), torch.arange(6.0).view(2, 3)

script(
    "optional_in_loop",
    """
def forward(self, x, n):
    # type: (Tensor, int) -> Optional[Tensor]
    last = torch.jit.annotate(Optional[Tensor], None)
    for i in range(n):
        if last is None:
            last = x
        else:
            last = last + self.weight
    return last
""",
    (X, 0),
    (X, 3),
)
script(
    "shared_list",
    """
def forward(self, x):
    sizes = [1, 2]
    same = sizes
    for i in range(x.size(0)):
        same.append(i)
    sizes[0] = 9
    return sizes, len(same), same[0]
""",
    (X,),
)
script(
    "nested_loops",
    """
def forward(self, x, n):
    # type: (Tensor, int) -> Tuple[Tensor, int, int]
    a, b, total = 0, 1, 0
    for i in range(n):
        j = 0
        while j < i:
            a, b = b, a + b
            j += 1
            if j % 2 == 0:
                x = x + self.weight
        total = total + a
    return x, total, b
""",
    (X, 0),
    (X, 5),
)
script(
    "dtype_changes_in_loop",
    """
def forward(self, x, n):
    # type: (Tensor, int) -> Tensor
    y = x.float() * self.weight
    for i in range(n):
        y = (y / 2).long() + 7
    return y / 2
""",
    (X, 0),
    (X, 2),
)
script(
    "dict_written",
    """
def forward(self, x):
    found = torch.jit.annotate(Dict[str, Tensor], {})
    found["a"] = x
    found["b"] = found["a"] * self.weight
    return found, len(found)
""",
    (X,),
)
script(
    "list_defaults",
    """
def forward(self, x, sizes=[3, 1], name="a\\nb", rate=-1e-3):
    # type: (Tensor, List[int], str, float) -> Tuple[Tensor, str, float]
    return x.view(sizes), name, rate
""",
    (X,),
    (X, [1, 3], "c", 2.0),
)
script(
    "dtype_as_value",
    """
def forward(self, x, y):
    kind = x.dtype
    if y.dim() > 1:
        kind = y.dtype
    return torch.ones([2], dtype=kind), x.dtype == y.dtype, x.dtype == torch.float32
""",
    (X, GRID.long()),
    (X.double(), X.double()),
)
script(
    "for_over_list",
    """
def forward(self, x):
    total = self.weight
    for row in x.unbind(0):
        total = total + row
    for i in range(1, 7, 2):
        total = total * i
    return total
""",
    (GRID,),
)
script(
    "tuples",
    """
def pair(self, x):
    # type: (Tensor) -> Tuple[Tensor, Tuple[int, float]]
    return x + 1, (x.size(0), 0.5)
def forward(self, x):
    both = self.pair(x)
    if bool(x[0] > 0):
        both = self.pair(-x)
    return both[1], both[0], both[1][:1], (x,)
""",
    (X,),
    (-X,),
)
script(
    "no_result",
    """
def bump(self, x):
    x.add_(1)
def forward(self, x):
    y = x.clone()
    self.bump(y)
    print("bumped", y.size(0))
    assert y.size(0) == 3, "three"
    return y
""",
    (X,),
)
script(
    "two_forks",
    """
def scale(self, x, by):
    # type: (Tensor, float) -> Tuple[Tensor, Tensor]
    return x * by, x + self.weight
def forward(self, x):
    futures = torch.jit.annotate(List[Future[Tuple[Tensor, Tensor]]], [])
    for i in range(2):
        futures.append(torch.jit._fork(self.scale, x, float(i)))
    return torch.jit._wait(futures[0])[1] + torch.jit._wait(futures[1])[0]
""",
    (X,),
)


def write_through_view(x):
    y = x.t().sigmoid()
    y.view(-1)[:2].zero_()
    return y


def size_counted_up(x):
    size = x.size(0)
    size += 1
    return x.new_ones(1).expand(size)


trace("write_through_view", write_through_view, GRID)
trace("strided_read", lambda x: x.t().exp().as_strided((2, 2), (1, 2)), GRID)
trace("strided_cast", lambda x: x.t().double().as_strided((2, 2), (1, 2)), GRID)
trace("size_counted_up", size_counted_up, GRID)
trace("view_after_sum", lambda x: (x.t().tanh() + x.t().abs()).view(-1), GRID)
trace("pool_permuted", lambda x: F.avg_pool2d(x.permute(0, 3, 1, 2), 1), GRID.view(1, 1, 2, 3))
trace("ties_after_cast", lambda x: x.t().float().argmax(1), torch.ones(3, 2, dtype=torch.uint8))
trace("ties_without_cast", lambda x: x.t().float().argmax(1), torch.ones(3, 2))
trace("ties_in_view", lambda x: x.t().exp().t().max(1)[1], torch.ones(3, 2))
script(
    "ties_in_method",
    """
def best(self, rows):
    # type: (List[Tensor]) -> Tensor
    return rows[0].max(0)[1]
def forward(self, x):
    return self.best([x.t().sigmoid()[0]])
""",
    (torch.ones(3, 2),),
)


def traced_layer(layer, *inputs, training=False):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, *args):
            return self.layer(*args)

    traced = torch.jit.trace(Wrapper().train(training), inputs, check_trace=False)
    return Sample(traced, [Call(*inputs)])


# These write to the pieces of a `chunk`.
RECIPES["lstm_cell"] = lambda: traced_layer(nn.LSTMCell(3, 2), GRID)
RECIPES["gru_cell"] = lambda: traced_layer(nn.GRUCell(3, 2), GRID)


RECIPES["training_batch_norm"] = lambda: traced_layer(
    nn.BatchNorm2d(2), torch.randn(2, 2, 3, 3), training=True
)


@recipe
def self_attention():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.MultiheadAttention(4, 2)

        def forward(self, x):
            return self.layer(x, x, x)

    x = torch.randn(3, 2, 4)
    return Sample(torch.jit.trace(Attending().eval(), x, check_trace=False), [Call(x)])


@recipe
def attribute_written():
    class Counter(ScriptModule):
        def __init__(self):
            super().__init__()
            self.count = torch.jit.Attribute(0, int)
            self.seen = torch.jit.Attribute([], List[int])
            self.register_buffer("last", torch.zeros(3))

        @script_method
        def forward(self, x):
            before, previous = self.count, self.last
            self.count = before + 1
            self.last = x
            self.seen.append(before)
            return previous + x, before, self.count, len(self.seen)

    return Sample(Counter(), [Call(X), Call(X * 2)])


@recipe
def state_beside_members():
    class Packed(ScriptModule):
        def __init__(self):
            super().__init__()
            self.fc = torch.jit.trace(nn.Linear(3, 3), X)
            self.names = torch.jit.Attribute(["a", "b"], List[str])

        @script_method
        def __getstate__(self):
            # type: () -> Tuple[List[str], int]
            return self.names, 1

        @script_method
        def __setstate__(self, state):
            # type: (Tuple[List[str], int]) -> None
            self.names = state[0] + ["c"]

        @script_method
        def forward(self, x):
            return self.fc(x), self.names

    return Sample(Packed(), [Call(X)])


@recipe
def class_with_state():
    global Total

    @torch.jit.script
    class Total(object):
        def __init__(self, start):
            self.value = start
            self.steps = 0

        def add(self, x):
            self.value = self.value + x
            self.steps = self.steps + 1

    class Summing(ScriptModule):
        @script_method
        def forward(self, x):
            total = Total(x[0])
            for i in range(x.size(0)):
                total.add(x[i])
            return total.value / total.steps, total.steps

    return Sample(Summing(), [Call(GRID), Call(GRID.long())])


@recipe
def named_tuple_result():
    global Range
    Range = collections.namedtuple("Range", ["low", "high"])

    class Ranging(ScriptModule):
        @script_method
        def forward(self, x):
            found = Range(x.min(), x.max())
            if bool(found.low < 0):
                found = Range(-found.high, -found.low)
            return found

    return Sample(Ranging(), [Call(X), Call(GRID)])


if __name__ == "__main__":
    recorder.main(RECIPES)
