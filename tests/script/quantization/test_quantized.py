"""Quantized models give the recorded weights and answers, in every output."""

import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import modelconv
from modelconv.runtime.values import tensors
from tests import cases
from tests.script.quantization.test_frozen import loss_falls

STATIC = "quantized/2.15.0/static_per_channel_trace"
pytestmark = pytest.mark.filterwarnings("ignore:with --dequantize", "ignore:its dynamic quant")


@cases.each("quantized")
def test_each_weight_is_under_the_name_of_its_layer(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "new.pt")
    written = torch.load(tmp_path / "new.pt", weights_only=True)
    floats = modelconv.load_state_dict(case.source, dequantize=True)
    case.check_state(written)
    assert not any(x.is_quantized or x.dtype is torch.uint8 for x in floats.values())
    for key, values in case.packed.items():
        cases.assert_same(written[key].dequantize(), values, key, exact=True)
        cases.assert_same(floats[key], values, key, tolerance=1e-6)
    assert modelconv.verify(case.source, tmp_path / "new.pt")


@cases.each("quantized", where=lambda case: case.facts.get("packed"))
def test_safetensors_has_integers_beside_their_scales(case, tmp_path):
    load_file = pytest.importorskip("safetensors.torch").load_file
    modelconv.convert(case.source, tmp_path / "new.safetensors")
    state = load_file(tmp_path / "new.safetensors")
    for key, values in case.packed.items():
        scale, zero_point = state.get(f"{key}_scale", 1), state.get(f"{key}_zero_point", 0)
        found = ((state[key].float() - zero_point) * scale).float()
        cases.assert_same(found, values, key, tolerance=1e-6)
    assert modelconv.verify(case.source, tmp_path / "new.safetensors")


def test_weights_convert_without_torch(tmp_path):
    sources = [str(case.source) for case in cases.find("quantized", "hidden-weights")]
    program = (
        "import sys, modelconv\n"
        "for source in sys.argv[2:]:\n"
        "    modelconv.convert(source, sys.argv[1], force=True, dequantize=True)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "new.pt", *sources], check=True)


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


def test_the_weights_of_generated_code_stay_small():
    state = modelconv.load(cases.load(STATIC).source).state_dict()
    assert {state[f"{name}.weight"].dtype for name in ("conv", "depthwise", "fc")} == {torch.int8}
    half = modelconv.load(cases.load("quantized/1.9.1/dynamic_half_trace").source)
    assert half.state_dict()["0.weight"].dtype is torch.float16


@cases.each("quantized")
def test_the_float_network_is_close_to_the_quantized_one(case):
    model, call = modelconv.load(case.source, dequantize=True), case.calls[0]
    for got, want in zip(tensors(model(*call.args)), tensors(call.result), strict=True):
        assert (got - want).norm() < 0.3 * want.norm()


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        (STATIC, {"conv": nn.Conv2d, "depthwise": nn.Conv2d, "fc": nn.Linear}),
        ("quantized/1.4.0/static_per_channel_script", {"conv": nn.Conv2d, "fc": nn.Linear}),
        (
            "quantized/1.12.1/static_other_layers_trace",
            {"3": nn.ConvTranspose1d, "6": nn.LayerNorm},
        ),
        ("quantized/2.15.0/dynamic_gru_script", {"rnn": nn.GRU, "fc": nn.Linear}),
        ("quantized/1.4.0/dynamic_lstm_trace", {"rnn": nn.LSTM, "fc": nn.Linear}),
        ("quantized/1.2.0/early_linear", {"0": nn.Linear, "2": nn.Linear}),
        ("hidden-weights/1.12.1/static_for_mobile", {"conv1": nn.Conv2d, "linear1": nn.Linear}),
    ],
)
def test_the_float_network_has_real_layers_and_trains(name, layers):
    case = cases.load(name)
    model = modelconv.load(case.source, dequantize=True)
    assert {x: isinstance(model.get_submodule(x), layers[x]) for x in layers} == dict.fromkeys(
        layers, True
    )
    model.load_state_dict(modelconv.load_state_dict(case.source, dequantize=True), strict=False)
    assert loss_falls(model, *case.calls[0].args)


def test_that_its_answers_differ_is_said_and_measured(tmp_path):
    case = cases.load(STATIC)
    report = modelconv.convert(case.source, tmp_path / "new", to="python", dequantize=True)
    assert "the answers differ" in report.warnings[0]
    arguments = case.calls[0].args
    found = modelconv.verify(
        case.source, tmp_path / "new", dequantize=True, example_inputs=arguments
    )
    assert found
    told = float(re.search(r"by up to ([\d.e-]+)", found.warnings[0])[1])
    real = modelconv.load(case.source, dequantize=True)(*arguments) - case.calls[0].result
    assert told == pytest.approx(real.abs().max().item(), abs=case.facts["tolerance"])


@pytest.mark.parametrize("to", ["state-dict", "safetensors", "python"])
def test_verify_reminds_of_a_forgotten_dequantize(to, tmp_path):
    source, path = cases.load(STATIC).source, tmp_path / "new"
    modelconv.convert(source, path, to=to, dequantize=True)
    report = modelconv.verify(source, path)
    assert not report.ok
    assert any("--dequantize, give that option" in warning for warning in report.warnings)
    assert modelconv.verify(source, path, dequantize=True).warnings == ()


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
