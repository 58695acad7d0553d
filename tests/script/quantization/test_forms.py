"""Quantized weights as plain integers and as floats."""

import re

import pytest
import torch
from torch import nn

import modelconv
from modelconv.runtime.values import tensors
from tests import cases
from tests.script.quantization.models import loss_falls

STATIC = "quantized/2.15.0/static_per_channel_trace"
pytestmark = pytest.mark.filterwarnings("ignore:with --dequantize", "ignore:its dynamic quant")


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
