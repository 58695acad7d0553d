"""`script`, `trace` and their kin. What is expected is what torch 2.13 does."""

import copy
import enum
import inspect
import pickle

import pytest
import torch
from torch import nn

import modelconv

pytestmark = [pytest.mark.usefixtures("installed"), pytest.mark.filterwarnings("ignore")]
X = torch.ones(2, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(3, 3), nn.Dropout(1.0)
        self.scale = torch.jit.Attribute(2.0, float)
        self.seen = []
        self.step = self.dropped

    def dropped(self, x):
        return self.drop(x)

    def save(self, path):
        path.write_text("no TorchScript")

    def forward(self, x):
        self.seen.append(len(x))
        return self.step(self.linear(x)) * self.scale


def test_a_scripted_module_shares_its_tensors_and_nothing_else():
    net = Net()
    scripted = torch.jit.script(net).eval()
    assert scripted.linear.weight is net.linear.weight and scripted.scale == 2.0
    assert torch.equal(scripted(X), net.linear(X) * 2)
    assert net.drop.training and (net.seen, scripted.seen) == ([], [2])
    assert isinstance(scripted.linear, torch.jit.ScriptModule)
    assert not isinstance(net, torch.jit.ScriptModule)
    assert scripted.original_name == "Net" and torch.jit.script(scripted) is scripted


def test_a_module_is_asked_what_to_script():
    class Shy(nn.Module):
        def __prepare_scriptable__(self):
            return nn.ReLU()

    assert torch.jit.script(nn.Sequential(Shy()))(-X).sum() == 0


def test_a_scripted_function_takes_no_self():
    class Holder:
        @torch.jit.script
        def twice(x, by: int = 2):
            """Doc."""
            return x * by

    assert Holder().twice(3) == 6 and Holder.twice.__doc__ == "Doc."
    assert list(inspect.signature(Holder.twice).parameters) == ["x", "by"]


def test_a_scripted_function_gets_the_types_that_it_declares():
    @torch.jit.script
    def filled(shape: list[int], value: float, dtype: int):
        return torch.full(shape + [1], value), X.to(dtype)  # noqa: RUF005

    for value in (2, torch.tensor(2)):
        full, cast = filled(X.shape, value=value, dtype=torch.int8)
        torch.testing.assert_close(full, torch.full((2, 3, 1), 2.0))
        assert cast.dtype is torch.int8
    assert torch.compile(filled, backend="eager", fullgraph=True)([2], 1.0, torch.int8)


@pytest.mark.parametrize("value", [type("Pair", (), {}), enum.Enum("Colour", "RED"), [1], {"a": 1}])
def test_classes_and_containers_stay_as_they_are(value):
    assert torch.jit.script(value) is value and torch.jit.interface(value) is value


def test_a_subclass_of_script_module_runs_as_python():
    class Cell(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.inner, self.sizes = nn.Linear(3, 3), torch.jit.Attribute([1], list[int])

        @torch.jit.script_method
        def forward(self, x):
            return self.inner(x) + self.sizes[0]

    cell = Cell()
    assert torch.equal(copy.deepcopy(cell)(X), cell.inner(X) + 1)
    assert isinstance(cell, torch.jit.ScriptModule) and torch.jit.script(cell) is cell
    assert torch.equal(torch.export.export(cell, (X,)).module()(X), cell(X))
    with pytest.raises(RuntimeError, match="state_dict"):
        cell.save_to_buffer()
    with pytest.raises(RuntimeError, match="Write it as a method"):
        cell.define("def other(self): pass")


@pytest.mark.parametrize(
    "trace",
    [
        lambda net: torch.jit.trace(net, X, check_trace=False, strict=False),
        lambda net: torch.jit.trace(net.forward, example_kwarg_inputs={"x": X}),
        lambda net: torch.jit.trace_module(net, {"forward": X, "dropped": X}),
    ],
)
def test_a_trace_keeps_its_mode(trace):
    net = Net().eval()
    traced = trace(net).train()
    net.train()
    for each in (traced, copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))):
        assert each.training and isinstance(each, torch.jit.ScriptModule)
        assert torch.equal(each(X), net.linear(X) * 2) and torch.equal(each.dropped(X), X)
    assert list(traced.state_dict()) == list(net.state_dict())
    assert traced.double()(X.double()).dtype is torch.float64


def test_a_frozen_module_needs_no_gradients_and_keeps_its_mode():
    scripted = torch.jit.script(Net())
    with pytest.raises(RuntimeError, match="eval"):
        torch.jit.freeze(scripted)
    for frozen in (torch.jit.optimize_for_inference(scripted), torch.jit.freeze(scripted)):
        assert torch.equal(frozen.train()(X), scripted.linear(X) * 2)
        assert not frozen(X).requires_grad and scripted(X).requires_grad


def test_a_preserved_attribute_can_be_set():
    frozen = torch.jit.freeze(torch.jit.script(Net().eval()), ["scale"])
    frozen.scale = 0.0
    assert not frozen(X).any()


def test_fork_and_wait():
    future = torch.jit.fork(torch.add, X, other=1)
    assert isinstance(future, torch.jit.Future) and torch.equal(torch.jit.wait(future), X + 1)


def test_the_fusion_strategy_is_given_back():
    before = torch.jit.set_fusion_strategy([("STATIC", 1)])
    assert torch.jit.set_fusion_strategy(before) == [("STATIC", 1)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.script(Net()),
        lambda: torch.jit.trace(Net(), X),
        lambda: torch.jit.trace(torch.relu, X),
        lambda: torch.jit.trace(vars(net := Net()).update(save=[4, 6]) or net, X),
    ],
)
def test_what_never_was_torchscript_is_not_saved(make, tmp_path):
    made = make()
    for save in (made.save, lambda path: torch.jit.save(made, path)):
        with pytest.raises(modelconv.ModelConvError, match=r"state_dict.*torch\.export"):
            save(tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())
