import re
import subprocess
import sys

import pytest
import torch

import modelconv
from modelconv import script
from modelconv.model import Module, Source
from modelconv.readers import open_model
from modelconv.script.clues import find_clues
from modelconv.script.clues.description import describe
from tests import cases
from tests.runtime.models import forward, layer, weights

END = 2**63 - 1
LINEAR = "torch.addmm(self.fc.bias, {}, torch.t(self.fc.weight), beta=1, alpha=1)"
MATMUL = "torch.matmul({}, torch.t(self.fc.weight))"
CONV = "torch.conv2d({}, self.conv.weight, None, [1, 1], [0, 0], [1, 1], 2)"
LAYERS = {"fc": layer(weight=(3, 5), bias=(3,)), "conv": layer(weight=(4, 3, 1, 1))}


def described(*lines, signature="x: Tensor", **members):
    members.setdefault("submodules", LAYERS)
    return describe(script.upgrade(forward(signature, *lines, **members)))


@pytest.mark.parametrize(
    ("result", "shape"),
    [
        (LINEAR.format("x"), "float32[?, 5]"),
        (MATMUL.format("x"), "float32[..., 5]"),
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
        # These say nothing of the size of the whole.
        (LINEAR.format("torch.slice(x, 1, 0, 5, 1)"), "float32[?, ?]"),
        (LINEAR.format(f"torch.slice(x, 1, -5, {END}, 1)"), "float32[?, ?]"),
        (LINEAR.format(f"torch.slice(x, 1, 0, {END}, 2)"), "float32[?, ?]"),
        (LINEAR.format("torch.view(x, [-1, 5])"), "float32[...]"),
        (LINEAR.format("torch.cat([x, x], 1)"), "float32[?, ?]"),
        (LINEAR.format("torch.repeat(x, [1, 5])"), "Tensor[...]"),
        ("torch.embedding(self.fc.weight, x)", "int64[...]"),
    ],
)
def test_the_first_layer_shows_through(result, shape):
    assert described(f"return {result}")[0] == f"x: {shape}"


def test_slices_and_views_are_listed_with_what_stays_unknown():
    assert described(
        f"a = torch.view(torch.slice(x, 1, -8, {END}, 1), [torch.size(x, 0), 2, 4])",
        f"b = {LINEAR.format('torch.slice(x, 1, 0, -8, 1)')}",
        "return torch.add(torch.sum(a), torch.sum(b))",
    ) == [
        "x: float32[?, 13]",
        "  x[:, -8:].view(x.size(0), 2, 4) is taken",
        "  x[:, :-8] goes into fc, a linear layer of width 5",
        "  unknown: the size of axis 0",
    ]


def test_only_what_holds_in_both_branches_is_known():
    branches = ["if bool(torch.sum(x)):", f"  y = {LINEAR.format('x')}", "else:"]
    assert described(*branches, f"  y = {MATMUL.format('x')}", "return y")[0].endswith("[..., 5]")
    assert described(*branches, "  y = x", "return y")[0].endswith("[...]")


def test_a_change_of_shape_in_place_ends_the_trail():
    assert described("y = torch.t_(x)", f"return {LINEAR.format('x')}")[0] == "x: Tensor[...]"


def test_calls_of_submodules_are_followed():
    code = "def forward(self, y: Tensor) -> Tensor:\n  return torch.mm(y, self.weight)\n"
    inner = Module(parameters=weights(weight=(7, 2)), code=Source("code/inner.py", lambda: code))
    lines = described("return (self.inner).forward(x, )", submodules={"inner": inner})
    assert lines[:2] == ["x: float32[?, 7]", "  x goes into inner, a linear layer of width 7"]


def test_containers_and_plain_parameters():
    signature = "pair: Tuple[Tensor, int], table: Dict[str, Tensor], scale: float=2."
    lines = described(
        "x, n = pair",
        f"return torch.mul({LINEAR.format('x')}, {CONV.format('table[' + repr('a') + ']')})",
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


@cases.each("models", where=lambda case: case.traced)
def test_what_is_known_fits_the_recorded_arguments(case):
    with open_model(case.source) as model:
        program = script.upgrade(model)
    method = program.modules[()].methods["forward"]
    clues = find_clues(program, method)
    for parameter, argument in zip(method.parameters, case.calls[0].args, strict=True):
        known = clues.known[parameter.variable.name]
        pairs = zip(known.shapes[argument.dim()], argument.shape, strict=True)
        assert all(size in (None, actual) for size, actual in pairs)
        assert known.dtype is None or getattr(torch, known.dtype.name) == argument.dtype
        assert known.rows is None or argument.max() < known.rows


def test_inspect_and_the_error_for_a_wrong_input_tell_the_same(tmp_path):
    source = cases.load("models/1.0.0/net_residual").source
    lines = modelconv.inspect(source).inputs
    assert re.fullmatch(r"\w+: float32\[\?, 3, \?, \?\]", lines[0])
    with pytest.raises(modelconv.ModelConvError, match="2 are given") as error:
        modelconv.convert(source, tmp_path / "new.pt2", inputs=["9", "9"])
    assert "--input ?,3,?,?:float32" in error.value.advice
    assert all(line in error.value.advice for line in lines)
    assert not any(tmp_path.iterdir())


def test_describing_imports_no_torch():
    code = "import sys, modelconv.script.clues.description; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
