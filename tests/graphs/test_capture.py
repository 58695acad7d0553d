"""Each model is exported once, and then gives the old release's answers to all its calls."""

import pytest

import modelconv
from modelconv.runtime.values import spell, tensors
from modelconv.verification.converted import open_converted
from tests import cases


@pytest.mark.parametrize("to", ["export", "onnx"])
@cases.each("graphs")
def test_the_recorded_calls_are_replayed(case, to, tmp_path):
    if to == "onnx":
        pytest.importorskip("onnxscript")
    shapes = {str([*map(spell, tensors(call.args))]) for call in case.calls}
    inputs = {"example_inputs": case.calls[0].args, "dynamic": len(shapes) > 1}
    modelconv.convert(case.source, tmp_path / "new", to=to, **inputs)
    run = open_converted(tmp_path / "new", to).fresh()[1]
    for index, call in enumerate(case.calls):
        expected = tensors(call.result) if to == "onnx" else call.result
        case.check_result(run(*call.args), expected, f"call {index}")
