"""One object stays one, and two stay two, in every output. torch's own loader gives the answers."""

import copy
import io
import pickle
import runpy
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor, nn

import modelconv
from tests import cases

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch writes no TorchScript"),
]
X = torch.tensor([1.0, -2.0])


class Box:
    def __init__(self, n: int, t: Tensor):
        self.n = n
        self.t = t


class Doubled:
    def __init__(self, t: Tensor):
        self.t = t
        self.offset = torch.ones(2)

    def __getstate__(self):
        return self.t

    def __setstate__(self, state: Tensor):
        self.t = state
        self.offset = torch.ones(2) * 2


class Pair(NamedTuple):
    n: int
    t: Tensor


class Add(nn.Module):
    def __init__(self, cache, is_buffer=False):
        super().__init__()
        if is_buffer:
            self.register_buffer("cache", cache)
        else:
            self.cache = cache

    def forward(self, x):
        return self.cache.add_(1).sum() * x


class Chain(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = nn.ModuleList(steps)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


class Count(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 0
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        self.n += 1
        return self.linear(x) * self.n


class SetsThroughOtherName(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = self.b = torch.jit.script(Count())

    def forward(self, x):
        before = self.a.n
        self.b.n = before + 5
        return self.a(x) + before


class UsedAsLayerOnce(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = self.b = torch.jit.script(Chain(nn.BatchNorm1d(1)))

    def forward(self, x):
        self.b.steps[0].running_mean = torch.ones(1) + self.b.steps[0].running_mean
        return self.a(x.view(2, 1)).flatten() + self.a.steps[0].running_mean


class Containers(nn.Module):
    pairs: list[Pair]
    others: list[Pair]

    def __init__(self):
        super().__init__()
        self.a, self.b, self.d, self.e = [1], [2], {"k": [1]}, {"k": [2]}
        self.p, self.q = Box(1, torch.ones(2)), Box(2, torch.ones(2))
        self.pairs = [Pair(1, torch.ones(2))]
        self.others = [Pair(2, torch.ones(2))]
        self.twice = ([0], [0])
        self.equal = [1]

    @torch.jit.export
    def tie(self):
        self.b, self.q, self.e, self.others = self.a, self.p, self.d, self.pairs
        self.d["k"] = self.a
        self.twice = (self.a, self.a)
        self.pairs.append(Pair(3, self.p.t))

    def forward(self, x):
        self.a.append(5)
        self.d["new"] = [7]
        self.p.n += 1
        self.p.t.add_(1)
        self.pairs.append(Pair(4, x))
        sizes = len(self.b), len(self.e), len(self.e["k"]), len(self.twice[1]), len(self.equal)
        return sizes, self.q.n, len(self.others), self.others[1].t * x


class Held(nn.Module):
    named: Pair

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.ones(2))
        self.linear = nn.Linear(2, 2)
        self.items, self.pair, self.by_name = [self.w], (1, self.linear.bias), {"w": self.w}
        self.named, self.by_tensor = Pair(1, self.w), {self.w: 3}
        self.box, self.doubled = Box(1, self.w), Doubled(self.w)
        self.alias = torch.zeros(2)

    @torch.jit.export
    def tie(self):
        self.alias = self.w

    def forward(self, x):
        x = x * self.items[0] * self.by_name["w"] + self.pair[1] + self.named.t * self.alias
        return x * self.by_tensor[self.w] + self.box.t * self.doubled.t + self.doubled.offset


class Leaves(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Parameter(torch.ones(2))
        self.b = nn.Parameter(self.a.data)
        self.own = [self.a.detach().requires_grad_()]

    def forward(self, x):
        return (self.a + 5 * self.b + 7 * self.own[0]) * x


class Sparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.eye(2).to_sparse())

    def forward(self, x):
        return torch.sparse.mm(self.w, x[:, None])


class Resets(nn.Module):
    anything: Any

    def __init__(self):
        super().__init__()
        self.h0 = nn.Parameter(torch.ones(2))
        self.register_buffer("seen", torch.zeros(2))
        self.h, self.anything = torch.zeros(2), 1

    def forward(self, x):
        result = self.h * x + self.seen
        self.h, self.seen, self.anything = self.h0, self.h0.contiguous(), self.h0
        return result


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = [0], [0]
        self.t, self.u = torch.zeros(2), torch.zeros(2)

    @torch.jit.export
    def __getstate__(self):
        return self.a, self.t, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[list[int], Tensor, bool]):
        self.a, self.t, self.training = state
        self.b, self.u = self.a, self.t

    def forward(self, x):
        self.a.append(1)
        self.t.add_(1)
        return self.u * x * len(self.b)


class HoldsAny(nn.Module):
    anything: Any

    def __init__(self):
        super().__init__()
        self.anything = ([1], {"a": [X]}, Box(1, X), 1j, torch.device("cpu"))

    def forward(self, x):
        return x


class FrozenObject(nn.Module):
    def __init__(self):
        super().__init__()
        self.box, self.linear = Box(2, torch.ones(2)), nn.Linear(2, 2)
        self.cache = [torch.zeros(2, 2)]

    def forward(self, x):
        self.box.n += 1
        return self.linear(x) * self.box.t + self.box.n + self.cache[-1][0].add_(x)


def scripted(module):
    module = torch.jit.script(module)
    if hasattr(module, "tie"):
        module.tie()
    return module


def views():
    whole = torch.zeros(3, 2)
    return Chain(Add(whole[1]), Add(whole), Add(whole[1:], is_buffer=True))


def nested_twice():
    count = torch.jit.script(Count())
    return Chain(Chain(count), count, Chain(nn.ReLU(), count))


MODELS = {
    "small tensor": lambda: Chain(*map(Add, [torch.zeros(2)] * 2)),
    "large tensor": lambda: Chain(*map(Add, [torch.zeros(40)] * 2)),
    "equal tensors": lambda: Chain(Add(torch.zeros(2)), Add(torch.zeros(2))),
    "buffer": lambda: Chain(*map(Add, [torch.zeros(2)] * 3, [False, True, True])),
    "views": views,
    "module": nested_twice,
    "module set through other name": SetsThroughOtherName,
    "module used as layer once": UsedAsLayerOnce,
    "containers": Containers,
    "held parameters": Held,
    "leaves": Leaves,
    "sparse": Sparse,
    "given a parameter": Resets,
    "setstate": lambda: Chain(*[torch.jit.script(Restored())] * 2),
    "any": HoldsAny,
    "frozen": lambda: torch.jit.freeze(torch.jit.script(FrozenObject().eval())),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(name):
        path = tmp_path_factory.getbasetemp() / f"identity {name}.pt"
        if not path.exists():
            scripted(MODELS[name]()).save(path)
        return path

    return save


def behaviour(module):
    """The results of two calls, and the gradients and the state after them."""
    results = [copy.copy(module(X.clone())) for _ in range(2)]
    if trains := getattr(results[-1], "requires_grad", False):
        module(X.clone()).sum().backward()
    named = module.named_parameters(remove_duplicate=False)
    gradients = {key: x.grad.to_dense() for key, x in named if x.grad is not None}
    return results, trains, gradients, {k: x.to_dense() for k, x in module.state_dict().items()}


def folder(source, tmp_path):
    modelconv.convert(source, tmp_path / "out", to="python")
    return runpy.run_path(str(tmp_path / "out/model.py"))


def torchscript(source, tmp_path):
    modelconv.convert(source, tmp_path / "out.ts")
    return torch.jit.load(tmp_path / "out.ts")


ROUTES = {
    "jit.load": lambda source, _: modelconv.jit.load(source),
    "folder": lambda *given: folder(*given)["load"](),
    "torchscript": torchscript,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", [name for name in MODELS if name != "frozen"])
def test_an_output_behaves_as_the_file(name, route, saved, tmp_path):
    found = behaviour(ROUTES[route](saved(name), tmp_path))
    cases.assert_same(found, behaviour(torch.jit.load(saved(name))))


@pytest.mark.parametrize(
    "again",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.double().float()],
    ids=["deepcopy", "pickle", "to"],
)
@pytest.mark.parametrize(
    "name", ["small tensor", "buffer", "module", "containers", "held parameters", "leaves"]
)
def test_a_copied_or_moved_module_behaves_as_the_file(name, again, saved):
    found = behaviour(again(modelconv.jit.load(saved(name))))
    cases.assert_same(found, behaviour(torch.jit.load(saved(name))))


@pytest.mark.parametrize("name", ["large tensor", "module", "containers", "held parameters"])
def test_the_generated_class_ties_its_own_members(name, saved, tmp_path):
    module = type(folder(saved(name), tmp_path)["load"]())()
    module.load_state_dict(torch.load(tmp_path / "out/weights.pt"))
    cases.assert_same(behaviour(module), behaviour(torch.jit.load(saved(name))))


def test_held_parameters_follow_new_weights(saved):
    def result(module):
        state = {key: value + 1 for key, value in module.state_dict().items()}
        module.double().load_state_dict(state)
        return module(X.double()).detach()

    source = saved("held parameters")
    cases.assert_same(result(modelconv.load(source)), result(torch.jit.load(source)))


def test_a_parameter_that_only_a_list_holds_gets_its_gradient_after_a_cast(saved):
    module = modelconv.load(saved("leaves")).double()
    module(X.double()).sum().backward()
    assert module.own[0].grad.tolist() == [7, -14]


@pytest.mark.parametrize("route", ["jit.load", "load", "torchscript"])
def test_a_frozen_file_keeps_its_object_and_writes_to_its_constants(route, saved, tmp_path):
    source = saved("frozen")
    module = modelconv.load(source) if route == "load" else ROUTES[route](source, tmp_path)
    reference = torch.jit.load(source)
    cases.assert_same([module(X), module(X)], [reference(X), reference(X)])
    assert module(X).requires_grad is (route != "jit.load")


def test_export_takes_a_parameter_in_a_list(saved, tmp_path):
    modelconv.convert(saved("leaves"), tmp_path / "out.pt2", example_inputs=(X,))
    result = torch.export.load(tmp_path / "out.pt2").module()(X)
    cases.assert_same(result, torch.jit.load(saved("leaves"))(X).detach())


def test_a_shared_module_is_one_object(saved):
    module = modelconv.load(io.BytesIO(saved("module").read_bytes()))
    assert module.steps[0].steps[0] is module.steps[1] is module.steps[2].steps[1]


class TwoScales(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.a = self.b = torch.jit.script(step)

    def forward(self, x):
        fine = self.a(torch.quantize_per_tensor(x, 0.1, 30, torch.quint8))
        coarse = self.b(torch.quantize_per_tensor(x, 0.7, 30, torch.quint8))
        return fine.dequantize(), coarse.dequantize()


class CountingClamp(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 0

    def forward(self, x):
        self.n += 1
        return torch.clamp(x, -0.5, 0.5)


def test_a_shared_module_that_needs_two_forms_is_parted_only_if_it_has_no_state(tmp_path):
    torch.jit.script(TwoScales(nn.Hardtanh(-0.5, 0.5))).save(tmp_path / "plain.pt")
    expected = torch.jit.load(tmp_path / "plain.pt")(X)
    cases.assert_same(modelconv.load(tmp_path / "plain.pt")(X), expected)
    torch.jit.script(TwoScales(CountingClamp())).save(tmp_path / "counting.pt")
    with pytest.raises(modelconv.ModelConvError, match="a shared module"):
        modelconv.load(tmp_path / "counting.pt")
