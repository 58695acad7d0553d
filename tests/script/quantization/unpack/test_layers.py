"""Packed weights become members of their layers."""

import subprocess
import sys

import torch

import modelconv
from tests import cases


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


def test_weights_convert_without_torch(tmp_path):
    sources = [str(case.source) for case in cases.find("quantized", "hidden-weights")]
    program = (
        "import sys, modelconv\n"
        "for source in sys.argv[2:]:\n"
        "    modelconv.convert(source, sys.argv[1], force=True, dequantize=True)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "new.pt", *sources], check=True)
