"""`verify --against`."""

import hashlib
import json
import subprocess
import sys
import venv

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import modelconv
from modelconv.cli import main
from modelconv.errors import OptionError
from tests import cases

TRACE = cases.load("callers/1.12.1/convnet_trace")
# Each release writes its own file.
MAKER = """
import sys, torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()
torch.jit.trace(net, torch.ones(1, 3, 8, 8)).save(sys.argv[1])
print(torch.__version__)
"""

needs_jit_load = pytest.mark.skipif(
    torch.__version__ >= "2.16", reason="this torch has no torch.jit.load to ask"
)


def edit(folder, old, new):
    code = (folder / "model.py").read_text()
    assert old in code
    (folder / "model.py").write_text(code.replace(old, new))


@pytest.mark.parametrize("python", cases.OLD_PYTHONS)
def test_an_old_release_passes_a_true_conversion_and_fails_a_changed_relu(python, tmp_path):
    old, new = tmp_path / "old.pt", tmp_path / "new"
    release = subprocess.check_output([python, "-c", MAKER, old], text=True).strip()
    modelconv.convert(old, new, to="python")
    assert release.startswith(modelconv.inspect(old).release_to_ask) or release[:3] >= "1.5"
    report = modelconv.verify(old, new, inputs=["1,3,64,64"], against=python)
    assert report.ok and report.against_torch_version == release and not report.warnings
    assert report.outputs[0].largest_difference < 1e-5

    edit(new, "nn.ReLU()", "nn.LeakyReLU(0.1)")
    report = modelconv.verify(old, new, inputs=["1,3,64,64"], against=python)
    assert not report.ok and report.outputs[0].largest_difference > 1e-3
    # A trace of 1.3 or earlier has no code in its submodules.
    shows_it = torch.torch_version.TorchVersion(release) >= "1.4"
    assert report.first_differing_module == ("2" if shows_it else None)


@pytest.fixture
def folder(tmp_path):
    modelconv.convert(TRACE.source, tmp_path / "new", to="python")
    return tmp_path / "new"


def verify(*arguments):
    return CliRunner().invoke(main, ["verify", *map(str, arguments)], catch_exceptions=False)


@needs_jit_load
def test_tidied_code_passes_and_the_record_says_what_was_compared(folder, tmp_path):
    with (folder / "model.py").open("a") as file:
        file.write("\n\nold_load = load\n\n\ndef load():\n    return nn.Sequential(old_load())\n")
    np.save(tmp_path / "x.npy", TRACE.calls[0].args[0].numpy())
    options = ("--against", sys.executable, "--input", tmp_path / "x.npy", "--json")
    result = verify(TRACE.source, folder, *options)
    record = json.loads(result.stdout)
    assert result.exit_code == 0 and record["ok"] and "unchecked" in result.stderr
    assert record["source_sha256"] == hashlib.sha256(TRACE.source.read_bytes()).hexdigest()
    assert len(record["converted_sha256"]) == 64 and record["tolerance"] == 1e-4
    assert record["torch_version"] == record["against_torch_version"] == torch.__version__
    assert record["arguments"] == [f"input: float32{list(TRACE.calls[0].args[0].shape)}"]
    assert [output["agrees"] for output in record["outputs"]] == [True]


@needs_jit_load
def test_changed_code_fails_and_is_located_on_an_input_that_was_found(folder):
    edit(folder, "nn.ReLU()", "nn.Tanh()")
    result = verify(TRACE.source, folder, "--against", sys.executable)
    assert result.exit_code == 1 and "largest difference" in result.stdout
    assert "The first submodule that differs: 2\n" in result.stdout


@needs_jit_load
def test_a_weight_that_changed_under_its_key_fails_though_the_answers_agree(folder):
    weights = torch.load(folder / "weights.pt")
    key = next(iter(weights))
    weights[key].view(torch.int32).view(-1)[0] += 1
    torch.save(weights, folder / "weights.pt")
    report = modelconv.verify(TRACE.source, folder, against=sys.executable)
    assert report.differences == (f"tensor '{key}' has other values",)


def test_a_missing_interpreter(folder):
    with pytest.raises(OptionError, match=r"(?s)there is no interpreter.*torch==1\.12\.\*"):
        modelconv.verify(TRACE.source, folder, against=folder / "python")


def test_an_interpreter_without_torch(folder, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(OptionError, match="has no working torch"):
        modelconv.verify(TRACE.source, folder, against=tmp_path / "bare")


def test_an_interpreter_that_cannot_open_the_file(tmp_path):
    modelconv.convert(cases.SAMPLES / "old.pb", tmp_path / "new", to="python")
    with pytest.raises(OptionError, match=r"(?s)cannot open the file.*torch==1\.1\.\*"):
        modelconv.verify(cases.SAMPLES / "old.pb", tmp_path / "new", against=sys.executable)
