import io
from collections import OrderedDict

import pytest
import torch

import modelconv
from modelconv import errors
from tests import cases
from tests.api.archives import sample, with_flipped_bit


@cases.each("models", "packagings", "cpp")
def test_it_gives_the_recorded_weights(case):
    state = modelconv.load_state_dict(case.source)
    assert isinstance(state, OrderedDict)
    case.check_state(state)
    assert not any(tensor.requires_grad for tensor in state.values())


def test_a_file_object_is_read_and_left_open():
    case = sample("net_gru")
    file = io.BytesIO(case.source.read_bytes())
    case.check_state(modelconv.load_state_dict(file))
    assert not file.closed


def test_it_loads_into_todays_layer():
    case = sample("extra_files")
    layer = torch.nn.Linear(*reversed(case.state["weight"].shape))
    layer.load_state_dict(modelconv.load_state_dict(case.source))
    case.check_calls(layer)


def test_map_location_moves_the_tensors():
    state = modelconv.load_state_dict(sample("net_gru").source, map_location="meta")
    assert {tensor.device.type for tensor in state.values()} == {"meta"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_keeping_an_absent_device_is_refused():
    source = cases.load("packagings/traced_on_gpu").source
    with pytest.raises(errors.OptionError, match="'cuda:1' cannot be used"):
        modelconv.load_state_dict(source, map_location="keep")


def test_damage_is_raised(tmp_path):
    source = with_flipped_bit(sample("net_gru").source, tmp_path / "old.pt", "tensors/1")
    with pytest.raises(errors.DamagedError, match=r"old\.pt: .*tensors/1"):
        modelconv.load_state_dict(source)


def test_a_shared_storage_is_allocated_once():
    log = io.StringIO()
    state = modelconv.load_state_dict(sample("tree_tied_weights").source, memory_log=log)
    assert log.getvalue().count("MemoryLogTensorAllocation") == len(state) - 1
