"""No operator that only one kind of device has reaches an output."""

import re
from pathlib import Path

import torch
import torchgen

from modelconv.script.helpers.devices import float64_device
from modelconv.script.operators.records import record_lines
from modelconv.script.rules import gpu
from modelconv.script.rules.engine import all_rules
from tests.decompiler.snippets import build, forward


def on_one_device():
    """The overloads that torch's own table gives a kernel on the CPU or on CUDA, but not both."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    for entry in re.sub("#.*", "", table.read_text()).split("\n- func: ")[1:]:
        keys = " ".join(re.findall(r"^    (.*):", entry.partition("dispatch:")[2], re.MULTILINE))
        is_shared = re.search("Composite|structured_delegate|ufunc", entry)
        if not is_shared and ("CPU" in keys) != ("CUDA" in keys):
            yield entry.partition("(")[0]


def test_every_operator_of_one_device_is_restated():
    rules = (rule for rule in all_rules() if rule.rewrite.__module__ == gpu.__name__)
    restated = {name for rule in rules for name in rule.operators}
    found = {x: f"aten::{x.partition('.')[0]}" for x in on_one_device()}
    assert "cudnn_convolution_relu" in found
    left = {x for x, name in found.items() if name in record_lines() and name not in restated}
    # Quantized kernels have a pass of their own. The usual narrow_copy runs anywhere.
    assert {name for name in left if "quantize" not in name} == {"narrow_copy.out"}


def test_waiting_for_a_gpu_and_pinning_need_none():
    body = """
        ops.cuda.synchronize()
        ops.cuda.synchronize(ops.prim.device(x))
        return torch.mul(torch.pin_memory(x), 2)
    """
    assert build(forward(body, release="1.12"))(torch.ones(2)).tolist() == [2, 2]


def test_helpers_make_float64_only_where_the_device_has_it():
    assert float64_device(torch.device("mps")) == torch.device("cpu")
    assert float64_device(torch.device("cuda", 1)) == torch.device("cuda", 1)
    folder = Path(gpu.__file__).parents[1] / "helpers"
    lines = (line for file in folder.glob("*.py") for line in file.read_text().splitlines())
    making = [line for line in lines if re.search(r"(?<!== )torch\.float64|\.double\(", line)]
    assert making and all("float64_device(" in line for line in making)
