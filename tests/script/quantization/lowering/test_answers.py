"""Quantized models give the recorded answers, in every output."""

import re

import pytest
import torch

import modelconv
from tests import cases

STATIC = "quantized/2.15.0/static_per_channel_trace"
pytestmark = pytest.mark.filterwarnings("ignore:with --dequantize", "ignore:its dynamic quant")


@cases.each("quantized")
def test_python_gives_the_old_answers_with_ordinary_tensors(case, tmp_path):
    case.check_module(modelconv.load(case.source))
    report = modelconv.convert(case.source, tmp_path / "new", to="python")
    assert all("depended on the CPU" in warning for warning in report.warnings)
    code = (tmp_path / "new" / "model.py").read_text()
    assert not re.search(r"torch\.(qu?int|quantize_per|ops\.quantized|ao\b)", code)
    assert modelconv.verify(case.source, tmp_path / "new")


@cases.each("quantized", "hidden-weights")
def test_torchscript_gives_the_old_answers(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "new.ts")
    case.check_calls(torch.jit._serialization.load(str(tmp_path / "new.ts")))


@pytest.mark.parametrize("to", ["export", "onnx"])
@pytest.mark.parametrize("name", [STATIC, "quantized/1.4.0/dynamic_lstm_trace"])
def test_graphs_give_the_old_answers(name, to, tmp_path):
    case, path = cases.load(name), tmp_path / "new.pt2"
    runtime = pytest.importorskip("onnxruntime") if to == "onnx" else None
    (x,), result = case.calls[0].args, case.calls[0].result
    modelconv.convert(case.source, path, to=to, example_inputs=(x,))
    if runtime:
        session = runtime.InferenceSession(path)
        got = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])
    else:
        got = torch.export.load(path).module()(x)
    case.check_result(got, result)
