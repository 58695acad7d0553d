import re
import subprocess
import sys

import pytest

import modelconv
from modelconv import script
from modelconv.model import Module, Source
from modelconv.script.inputs.description import Description
from tests import cases
from tests.runtime.models import forward, layer, weights

END = 2**63 - 1
LINEAR = "torch.addmm(self.fc.bias, {}, torch.t(self.fc.weight), beta=1, alpha=1)"
CONV = "torch.conv2d({}, self.conv.weight, None, [1, 1], [0, 0], [1, 1], 2)"
LAYERS = {"fc": layer(weight=(3, 5), bias=(3,)), "conv": layer(weight=(4, 3, 1, 1))}


def described(*lines, signature="x: Tensor", **members):
    members.setdefault("submodules", LAYERS)
    return Description(script.upgrade(forward(signature, *lines, **members))).lines()


@pytest.mark.parametrize(
    ("result", "shape"),
    [
        (LINEAR.format("x"), "float32[?, 5]"),
        (CONV.format("x"), "float32[?, 6, ?, ?]"),
        (CONV.format("torch.permute(x, [0, 3, 1, 2])"), "float32[?, ?, ?, 6]"),
        (CONV.format("torch.unsqueeze(x, 0)"), "float32[6, ?, ?]"),
        (CONV.format("torch.max_pool2d(x, [2, 2])"), "float32[?, 6, ?, ?]"),
        (LINEAR.format("torch.t(x)"), "float32[5, ?]"),
        (LINEAR.format("torch.select(x, 1, 0)"), "float32[?, ?, 5]"),
        (LINEAR.format("torch.relu(torch.mul(x, 2.))"), "float32[?, 5]"),
        (LINEAR.format("torch.to(x, 6)"), "Tensor[?, 5]"),
        (LINEAR.format(f"torch.slice(x, 1, 2, {END}, 1)"), "float32[?, 7]"),
        (LINEAR.format("torch.slice(x, 1, 1, -3, 1)"), "float32[?, 9]"),
        (LINEAR.format("torch.slice(x, 1, 0, 5, 1)"), "float32[?, ?]"),
        ("torch.embedding(self.fc.weight, x)", "int64[?, ?]"),
    ],
)
def test_the_sizes_that_the_layers_fix(result, shape):
    assert described(f"return {result}")[0] == f"x: {shape}"


def test_the_layers_that_an_input_reaches_are_named():
    assert described(f"return {LINEAR.format('torch.slice(x, 1, 0, -8, 1)')}") == [
        "x: float32[?, 13]",
        "  goes into fc, a linear layer of width 5",
    ]


def test_an_input_must_fit_both_sides_of_a_branch_on_values():
    branches = ["if bool(torch.sum(x)):", f"  y = {LINEAR.format('x')}", "else:"]
    assert described(*branches, "  y = x", "return y")[0] == "x: Tensor[?, 5]"


@pytest.mark.parametrize("call", ["t_(x)", "nonzero(x)"])
def test_an_input_that_was_not_followed_to_the_end_is_not_offered(call):
    model = forward("x: Tensor", f"return {LINEAR.format(f'torch.{call}')}", submodules=LAYERS)
    found = Description(script.upgrade(model))
    assert found.working_inputs() is None
    assert f"fits up to `{call.removesuffix('(x)')}`" in found.remark()
    assert found.lines() == ["x: Tensor"]


def test_the_length_that_a_spectrum_needs_is_found():
    model = forward("x: Tensor", "return torch.stft(x, 512, 128, 512, None, False, True)")
    [text] = Description(script.upgrade(model)).working_inputs()
    assert int(text.partition(":")[0].split(",")[-1]) >= 512


def test_calls_of_submodules_are_followed():
    code = "def forward(self, y: Tensor) -> Tensor:\n  return torch.mm(y, self.weight)\n"
    inner = Module(parameters=weights(weight=(7, 2)), code=Source("code/inner.py", lambda: code))
    lines = described("return (self.inner).forward(x, )", submodules={"inner": inner})
    assert lines[:2] == ["x: float32[?, 7]", "  goes into inner, a linear layer of width 7"]


def test_containers_and_plain_parameters():
    signature = "pair: Tuple[Tensor, int], table: Dict[str, Tensor], scale: float=2."
    image = CONV.format("table['a']")
    lines = described(
        "x, n = pair",
        f"return torch.mul(torch.sum({LINEAR.format('x')}), {image})",
        signature=signature,
    )
    assert [line for line in lines if not line.startswith("    ")] == [
        "pair: Tuple[Tensor, int]",
        "  pair[0]: float32[?, 5]",
        "table: Dict[str, Tensor]",
        "  table['a']: float32[?, 6, ?, ?]",
        "scale: float (may be left out)",
    ]


def test_names_from_the_file_cannot_act_on_the_terminal():
    lines = described(
        'return torch.mm(x, getattr(self, "a\x1b[2J").weight)',
        submodules={"a\x1b[2J": layer(weight=(2, 2))},
    )
    assert "goes into a\\x1b[2J," in lines[1]


def test_inspect_and_the_error_for_a_wrong_input_tell_the_same(tmp_path):
    source = cases.load("models/1.0.0/net_residual").source
    lines = modelconv.inspect(source).inputs
    assert re.fullmatch(r"\w+: float32\[\?, 3, \?, \?\]", lines[0])
    with pytest.raises(modelconv.ModelConvError, match="2 are given") as error:
        modelconv.convert(source, tmp_path / "new.pt2", inputs=["9", "9"])
    assert all(line in error.value.advice for line in lines)
    assert not any(tmp_path.iterdir())


def test_describing_imports_no_torch():
    code = "import sys, modelconv.script.inputs.description; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
