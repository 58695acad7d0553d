"""What commit c3084d5 wrote, which every later release must open. Never regenerate it.

The pickles are of samples that it loaded with `load` or `jit.load`, on torch 2.13.
"""

import pickle
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import modelconv
from modelconv.errors import OutputError
from tests import cases

STORED = Path(__file__).parent / "data/second-release"
PICKLED = [
    "models/1.2.0/net_constants",
    "models/1.2.0/attributes_tensor_list",
    "modern/1.12.1/classes",
    "modern/1.12.1/enums",
    "modern/1.13.1/class_state",
    "callers/1.12.1/containers",
    "callers/1.12.1/convnet_trace",
]
CASE = cases.load("models/1.2.0/attributes_tensor_list")


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pkl").read_bytes())


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_module_gives_the_recorded_answers(name):
    module = unpickled(name.rpartition("/")[2])
    again = pickle.loads(pickle.dumps(module))
    cases.load(name).check_module(module)
    cases.load(name).check_module(again)


def test_pickled_containers_that_are_not_torchs_still_answer():
    """Each of its three steps adds 1."""
    module = unpickled("awkward_containers")
    assert module(torch.zeros(1)).item() == 3
    assert (module.table.keys(), len(module.chain)) == (["_a", "b"], 1)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "attributes_tensor_list", tmp_path / "model")


def test_the_folder_runs_and_verifies(folder):
    CASE.check_module(runpy.run_path(str(folder / "model.py"))["load"]())
    assert modelconv.verify(CASE.source, folder).ok


def test_the_folder_is_known_as_ours_by_its_digests(folder):
    (folder / "train.py").write_text("mine")
    with pytest.raises(OutputError, match=r"train\.py"):
        modelconv.convert(CASE.source, folder, to="python", force=True)
    (folder / "train.py").unlink()
    other = cases.load("models/1.2.0/net_constants")
    modelconv.convert(other.source, folder, to="python", force=True)
    assert modelconv.verify(other.source, folder).ok
    assert not (folder / "constants.pt").exists()
