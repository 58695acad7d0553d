"""One use of each dependency, for the run at the lowest versions that pyproject.toml admits."""

import subprocess
import sys

import pytest
import torch

import modelconv
from modelconv.api.formats import FORMATS
from modelconv.model import DType, Model, Module, Storage, Tensor
from modelconv.writers.options import WriteOptions
from tests.migration.stores import ROOT, SAMPLES

NET = SAMPLES / "models/1.1.0/net_unet.pt"


def test_the_command_converts_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "modelconv", "convert", SAMPLES / "old.pb", tmp_path / "a.pt"]
    assert subprocess.run(command, capture_output=True, check=True, cwd=ROOT).stderr == b""
    assert modelconv.verify(SAMPLES / "old.pb", tmp_path / "a.pt").ok


@pytest.mark.parametrize("to", ["safetensors", "torchscript", "python", "export", "onnx"])
def test_each_format(to, tmp_path):
    if to == "onnx":
        pytest.importorskip("onnxscript")
    inputs = {"inputs": ["1,1,8,8"]} if to in ("export", "onnx") else {}
    output = tmp_path / ("out.pt2" if to == "export" else "out")
    modelconv.convert(NET, output, to=to, **inputs)
    assert modelconv.verify(NET, output, **inputs).ok


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_each_compression_of_pysyft(compression):
    assert modelconv.load_state_dict(SAMPLES / f"pysyft/v023_message_all_{compression}.pb")


def test_safetensors_reads_a_complex_tensor(tmp_path):
    from safetensors.torch import load_file

    data = torch.tensor([1 + 2j])
    tensor = Tensor(Storage.of("z", data.numpy().tobytes()), DType.complex64, (1,), (1,))
    model = Model(Module(buffers={"z": tensor}))
    FORMATS["safetensors"].write(model, tmp_path / "out", WriteOptions())
    assert torch.equal(load_file(tmp_path / "out")["z"], data)
