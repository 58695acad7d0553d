"""torchvision's operators, which only the code that calls them imports."""

import sys

import pytest

import modelconv
from modelconv.decompiler.emit.support import preamble
from modelconv.errors import CodeError
from tests import cases


@cases.each("torchvision")
def test_it_gives_the_old_answers(case):
    pytest.importorskip("torchvision")
    case.check_calls(modelconv.load(case.source))


@cases.each("torchvision")
def test_it_calls_the_public_functions(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "model", to="python")
    text = (tmp_path / "model" / "model.py").read_text()
    assert "\nimport torchvision\n" in text
    for name in ("nms",) if "nms" in case.name else ("roi_align", "deform_conv2d"):
        assert f"torchvision.ops.{name}(" in text


@pytest.mark.parametrize(
    ("body", "is_imported"),
    [
        ("y = torch.ops.torchvision.roi_pool.default(x)", True),
        ("y = 'torch.ops.torchvision.nms'", False),
        ("y = self.torchvision(x)", False),
    ],
)
def test_only_a_call_imports_it(body, is_imported):
    assert ("import torchvision" in preamble(body, {}, {}, {})) == is_imported


def test_load_says_that_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    for name in [name for name in sys.modules if name.startswith("modelconv_model_")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(CodeError, match="torchvision, which is not installed"):
        modelconv.load(cases.find("torchvision")[0].source)
