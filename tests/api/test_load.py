"""`modelconv.load`."""

import copy
import pickle
import traceback

import pytest
import torch

import modelconv
from tests import cases

RESIDUAL = cases.load("models/1.1.0/net_residual")


def test_it_is_a_plain_module_with_the_recorded_answers():
    with RESIDUAL.source.open("rb") as file:
        RESIDUAL.check_module(modelconv.load(file))


@pytest.mark.parametrize("name", ["net_tagger", "net_constants", "tree_tied_weights"])
def test_it_can_be_copied(name):
    case = cases.load(f"models/1.2.0/{name}")
    module = modelconv.load(case.source)
    case.check_module(copy.deepcopy(module))
    case.check_calls(pickle.loads(pickle.dumps(module)))


def test_it_tells_of_a_size_that_the_trace_fixed():
    with pytest.warns(UserWarning, match="the trace fixed the size"):
        modelconv.load(min((cases.SAMPLES / "fixed-sizes/1.2.0").glob("fixed_*.pt")))


def test_two_loads_share_nothing():
    case = cases.load("models/1.2.0/script_counter")
    first, second = modelconv.load(case.source), modelconv.load(case.source)
    case.check_module(first)
    case.check_module(second)


@pytest.mark.filterwarnings("error")
def test_tied_weights_are_one_parameter():
    module = modelconv.load(cases.load("models/1.2.0/tree_tied_weights").source)
    assert module.embed.weight is module.out.weight


def test_a_traceback_shows_the_generated_line():
    with pytest.raises(RuntimeError) as caught:
        modelconv.load(RESIDUAL.source)(torch.ones(1))
    assert "self.stem(" in "".join(traceback.format_exception(caught.value))


def test_the_random_generator_is_left_alone():
    state = torch.get_rng_state()
    modelconv.load(cases.load("models/1.2.0/net_tagger").source)
    assert torch.equal(torch.get_rng_state(), state)


def test_map_location_moves_the_constants_too():
    module = modelconv.load(cases.load("models/1.2.0/net_constants").source, map_location="meta")
    assert all(tensor.is_meta for tensor in (*module.parameters(), *module.buffers()))


def test_setstate_builds_the_weights():
    case = cases.load("models/1.2.0/attributes_getstate")
    case.check_state(modelconv.load_state_dict(case.source))
    case.check_module(copy.deepcopy(modelconv.load(case.source)))


def test_an_error_names_the_file(tmp_path):
    (tmp_path / "empty.pt").write_bytes(b"no model")
    with pytest.raises(modelconv.ModelConvError, match=r"empty\.pt"):
        modelconv.load(tmp_path / "empty.pt")
