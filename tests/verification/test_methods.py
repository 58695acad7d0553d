"""`verify --run`: it finds its own inputs, passes a sound conversion, and fails an edited one."""

import pytest
import torch

import modelconv
from modelconv.errors import NotRunError
from modelconv.runtime.examples import Question
from modelconv.verification.methods import compare_methods
from tests import cases
from tests.runtime.models import forward, holding, later, weights, write
from tests.script.upgrading import model_of

TWO_METHODS = """
    def {}(self, x: Tensor) -> Tensor:
      return torch.sin(x)
    def other(self, x: Tensor, {}) -> Tensor:
      return torch.cos(x)
"""
NORM = "return torch.batch_norm(x, None, None, self.mean, self.var, True, 0.25, 1e-05, False)"
# A model, an edit of its generated code, and the start of the difference that the edit makes.
FAULTS = {
    "small values": (
        forward("x: Tensor", "return torch.mul(torch.sin(x), 1e-05)"),
        *("sin", "cos", "the result differs"),
    ),
    "another size": (
        forward("x: Tensor", "return torch.squeeze(x)"),
        *("squeeze()", "squeeze(0)", "with "),
    ),
    "a later call": (
        holding("int", 0, "self.m = torch.add(self.m, 1)", "return torch.mul(x, self.m)"),
        *("return x * self.m", "return x * min(self.m, 2)", "the result of a third call"),
    ),
    "state that no result shows": (
        holding("Tensor", torch.zeros(2), "_0 = torch.add_(self.m, 7)", "return torch.neg(x)"),
        *("7", "8", "after the calls, m differs"),
    ),
    "running statistics": (
        forward("x: Tensor", NORM, buffers=weights(mean=(16,), var=(16,))),
        *("0.25", "0.5", "after the calls, mean differs"),
    ),
    "an argument": (
        forward("x: Tensor", "return torch.neg(torch.relu(x))"),
        *("relu(x)", "relu_(x)", "after the call, its argument x"),
    ),
    "a gradient": (
        forward("x: Tensor", "return torch.mul(x, torch.detach(x))"),
        *(".detach()", "", "the gradient of x differs"),
    ),
    "the other mode": (
        later("return torch.dropout(x, 0.5, self.training)", training=False),
        *("0.5", "0.25", "after train(), the result differs"),
    ),
    "another method": (
        model_of(TWO_METHODS.format("forward", "n: int")),
        *("cos", "tan", "in other, the result differs"),
    ),
    "no forward": (
        model_of(TWO_METHODS.format("first", "n: int")),
        *("cos", "tan", "in other, the result differs"),
    ),
}


def compared(model, path, to="python"):
    if not path.exists():
        write(model, path, to)
    return compare_methods(model, path, to, Question())


@pytest.mark.parametrize("name", FAULTS)
def test_an_edit_is_found(name, tmp_path):
    model, old, new, start = FAULTS[name]
    assert compared(model, tmp_path / "new").differences == []
    assert compared(model, tmp_path / "new.ts", "torchscript").differences == []
    code = tmp_path / "new" / "model.py"
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))
    assert compared(model, tmp_path / "new").differences[0].startswith(start)


def test_a_method_without_an_input_is_named_and_not_counted(tmp_path):
    found = compared(model_of(TWO_METHODS.format("forward", "d: Device")), tmp_path / "new")
    assert found.methods == ["forward"]
    assert [text.partition(":")[0] for text in found.warnings] == ["other was not run"]


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (forward("x: Tensor, d: Device", "return torch.neg(x)"), "no value can be made up for 'd'"),
        (forward("x: Tensor", "return torch.sqrt(torch.neg(torch.exp(x)))"), "gives NaN"),
    ],
)
def test_no_check_is_claimed_without_a_useful_input(model, why, tmp_path):
    with pytest.raises(NotRunError, match=why):
        compared(model, tmp_path / "new")


def test_some_nan_is_a_warning(tmp_path):
    model = forward("x: Tensor", "return torch.cat([x, torch.sqrt(torch.neg(torch.exp(x)))])")
    found = compared(model, tmp_path / "new")
    assert not found.differences and "gives NaN" in found.warnings[0]


@pytest.mark.parametrize("name", ["net_residual", "script_counter", "script_greedy_decoder"])
def test_a_sample_needs_one_flag(name, tmp_path):
    source = cases.load(f"models/1.2.0/{name}").source
    modelconv.convert(source, tmp_path / "new", to="python")
    report = modelconv.verify(source, tmp_path / "new", run=True)
    assert (report.ran, report.differences) == (True, ()) and report.arguments


def test_other_weights_are_reported_even_if_nothing_can_be_run(tmp_path):
    source, other = (cases.load(f"models/1.2.0/tensors_{x}").source for x in ("frozen", "views"))
    modelconv.convert(source, tmp_path / "new", to="python")
    with pytest.raises(NotRunError, match="no method to run"):
        modelconv.verify(source, tmp_path / "new", run=True)
    report = modelconv.verify(other, tmp_path / "new", run=True)
    assert not report.ok and not report.ran
