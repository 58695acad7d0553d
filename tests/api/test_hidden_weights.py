"""Weights that lie outside the state_dict are converted, or refused by their cause."""

import pytest
import torch
from torch.nn import functional

import modelconv
from modelconv.errors import UnsupportedError
from tests import cases

FOLDER = cases.SAMPLES / "hidden-weights"


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("frozen_trace", "c0 c1 c2 c3 c4 c5"),
        ("optimized_for_mobile_trace", "c0.weight c0.bias c1.weight c1.bias c2.weight c2.bias"),
    ],
)
def test_frozen_weights_give_the_recorded_result(name, keys, tmp_path):
    case = cases.load(f"hidden-weights/1.12.1/{name}")
    modelconv.convert(case.source, tmp_path / "new.pt")
    assert modelconv.verify(case.source, tmp_path / "new.pt", constants=True).tensors == 6
    state = torch.load(tmp_path / "new.pt", weights_only=True)
    assert list(state) == [f"CONSTANTS.{key}" for key in keys.split()]
    weights = list(state.values())
    x = functional.conv2d(*case.calls[0].args, *weights[:2], padding=1).relu()
    x = functional.conv2d(functional.max_pool2d(x, 2), *weights[2:4], padding=1, groups=4)
    x = functional.linear(x.clamp(0, 6).flatten(1), *weights[4:]).clamp(-0.2, 0.2)
    case.check_result(x, case.calls[0].result)


def test_packed_quantized_layers_give_weights_and_biases():
    state = modelconv.load_state_dict(FOLDER / "1.12.1/static_for_mobile.pt", dequantize=True)
    assert [tensor.dim() for tensor in state.values()] == [4, 1, 4, 1, 2, 1]
    assert {tensor.dtype for tensor in state.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("optimized_for_inference", "optimize_for_inference, which leaves weights out"),
    ],
)
def test_weights_that_cannot_be_had_are_refused(name, cause):
    with pytest.raises(UnsupportedError, match=cause):
        modelconv.load_state_dict(FOLDER / f"{name}.pt")


def test_scales_in_the_code_are_not_dropped_silently(tmp_path):
    source = FOLDER / "1.2.0/early_linear.pt"
    with pytest.raises(UnsupportedError, match=r"scales .* '0\.weight', '2\.weight' are in the"):
        modelconv.convert(source, tmp_path / "new.pt", dequantize=True)
    [warning] = modelconv.convert(source, tmp_path / "new.pt").warnings
    assert "are in the code, and not in the output" in warning
