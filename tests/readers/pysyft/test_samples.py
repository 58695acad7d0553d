"""Real files of PySyft give what PySyft read back from them."""

import subprocess
import sys

import pytest

import modelconv
from modelconv.errors import ModelConvError, UnsupportedError
from modelconv.readers import open_model
from tests import cases
from tests.readers.archives import opened
from tests.readers.pysyft.messages import FILES, facts, sample, weights


@pytest.mark.filterwarnings("ignore:this Plan has actions")
@cases.each("pysyft")
def test_weights_are_those_that_pysyft_read(case):
    case.check_state(modelconv.load_state_dict(case.source))


@cases.each("pysyft", where=lambda case: "Module" not in case.facts["message"])
def test_labels_and_parameters_survive(case):
    with open_model(case.source) as model:
        tensors, parameters = dict(model.root.state()), model.root.parameters
    for key, entry in case.facts["state"].items():
        assert (key in parameters) == entry.get("parameter", False)
        if key in parameters:
            assert tensors[key].requires_grad == entry["requires_grad"]
        assert tensors[key].labels.get("tags", "") == ", ".join(entry.get("tags", []))
        assert tensors[key].labels.get("description") == entry.get("description")
        # PySyft gives a gradient a new id when it reads one.
        if "id" in entry and not key.endswith("_grad"):
            assert tensors[key].labels["id"] == str(entry["id"])


VALUES = [path for path in FILES if facts(path).get("value")]


@pytest.mark.parametrize("path", VALUES, ids=lambda path: path.stem)
def test_a_value_is_shown_and_not_converted(path):
    with open_model(path) as model:
        assert model.details["value"] == str(facts(path)["value"])
    with pytest.raises(UnsupportedError, match=f"{facts(path)['message']} holds no tensors"):
        modelconv.load_state_dict(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("state_empty", "holds no tensors"),
        ("size_empty", "holds no tensors"),
        ("v023_message_empty", "holds no tensors"),
    ],
)
def test_what_cannot_be_converted_is_named(name, cause):
    with pytest.raises(ModelConvError, match=cause):
        weights(sample(name))


def test_sparse_and_per_channel_tensors_stay_what_they_were():
    (sparse,) = weights(sample("tensor_torch_sparse")).values()
    assert sparse.is_sparse and sparse.shape == (3, 3)
    (quantized,) = weights(sample("tensor_torch_per_channel")).values()
    assert quantized.q_per_channel_scales().tolist() == pytest.approx([0.1, 0.05])


def test_a_tensor_written_twice_with_one_id_is_shared_again():
    first, second = weights(sample("state_shared")).values()
    assert first.data_ptr() == second.data_ptr()


def test_a_torch_save_stream_keeps_its_strides():
    assert weights(sample("tensor_torch_transposed"))["0"].t().is_contiguous()
    assert weights(sample("tensor_numpy_transposed"))["0"].t().is_contiguous()


def test_only_a_script_message_is_checksummed():
    for name, checksummed in {"script_module": True, "plan_module_script": False}.items():
        with opened(sample(name)) as model:
            assert model.checksummed is checksummed


def test_reading_imports_no_torch():
    script = (
        "import sys; from modelconv.readers import open_model\n"
        "for path in sys.argv[1:]:\n"
        "    with open_model(path) as model:\n"
        "        [tensor.storage.read() for _, tensor in model.root.state()]\n"
        "print(sorted({'torch', 'numpy', 'syft_proto'} & set(sys.modules)))"
    )
    names = ("state_tensors_numpy", "state_params_torch", "plan_module_script", "traced_module")
    paths = [str(path) for path in FILES if path.stem in names]
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "[]\n"
