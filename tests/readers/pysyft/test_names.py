"""--names-from."""

import pytest
import torch
from torch import nn

import modelconv
from modelconv.errors import ModelConvError, OptionError, UnsafeError
from tests import cases
from tests.cases import assert_same
from tests.readers.archives import opened
from tests.readers.pysyft.messages import file_of, sample, state_of, weights


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Linear(4, 5))


def save_safetensors(state, path):
    pytest.importorskip("safetensors.torch").save_file(state, path)


SAVERS = {
    "zip": torch.save,
    "stream": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "safetensors": save_safetensors,
}


@pytest.fixture
def names(tmp_path):
    return tmp_path / "names"


def warnings_of(message, names):
    with opened(file_of(message), names_from=names) as model:
        return " ".join(model.warnings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_tensors_get_the_keys_of_the_architecture(save, names):
    state = nn.Sequential(nn.Conv1d(2, 3, 1), nn.Linear(4, 5)).state_dict()
    save(state, names)
    found = weights(state_of(state.values()), names_from=names)
    assert list(found) == list(state)
    assert_same(found, state, exact=True)


def test_sorted_keys_with_distinct_shapes_need_no_guess(names):
    state = {"z.weight": torch.rand(2, 3), "z.bias": torch.rand(2), "a.weight": torch.rand(1, 2)}
    save_safetensors(state, names)
    assert list(weights(state_of(state.values()), names_from=names)) == list(state)
    assert not warnings_of(state_of(state.values()), names)


@pytest.mark.parametrize("save", [save_safetensors, torch.save])
def test_sorted_keys_with_equal_shapes_are_refused(save, names):
    state = nn.Sequential(nn.Linear(2, 3, bias=False), nn.LayerNorm(3)).state_dict()
    save(dict(sorted(state.items())), names)
    with pytest.raises(OptionError, match="which tensor has which key"):
        weights(state_of(state.values()), names_from=names)


def test_a_state_of_parameters_passes_over_the_running_statistics(names):
    torch.save(network().state_dict(), names)
    message = state_of(network().parameters())
    with opened(file_of(message), names_from=names) as model:
        assert list(dict(model.root.state())) == list(dict(network().named_parameters()))
    assert "3 running statistics" in warnings_of(message, names)


def test_a_named_plan_gives_the_recorded_results(names):
    case = cases.load("pysyft/plan_module_script")
    keys = ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]
    torch.save(dict(zip(keys, case.state.values(), strict=True)), names)
    module = modelconv.load(case.source, names_from=names)
    assert list(dict(module.named_parameters())) == keys
    case.check_calls(module)


ONE, TWO = torch.ones(1), torch.ones(2)


@pytest.mark.parametrize(
    ("saved", "error", "cause"),
    [
        ({"a": ONE}, OptionError, "holds 2 tensors, and .* has 1"),
        ({"a": TWO, "b": ONE}, OptionError, r"tensor 0 has the shape \[1\], and a in .* \[2\]"),
        ({"a": ONE, "a.b": TWO}, OptionError, "collides"),
        ({"a": ONE, "b..c": TWO}, OptionError, "empty part"),
        ({"epoch": 3, "model": {"a": ONE}}, OptionError, "'epoch' is no plain tensor"),
        ([ONE, TWO], OptionError, "no dict"),
        (nn.Linear(1, 1), UnsafeError, "Linear"),
    ],
)
def test_names_that_do_not_fit_are_refused(saved, error, cause, names):
    torch.save(saved, names)
    with pytest.raises(error, match=cause):
        weights(state_of([ONE, TWO]), names_from=names)


@pytest.mark.parametrize("content", [None, b"notes", b'\7\0\0\0\0\0\0\0{"a":1}'])
def test_a_file_without_names_is_refused_by_its_path(content, names):
    if content:
        names.write_bytes(content)
    with pytest.raises(ModelConvError, match=f"--names-from .*{names.name}: "):
        weights(sample("state_single"), names_from=names)


@pytest.mark.parametrize("name", ["pysyft/dataset.pb", "pysyft/script_module.pb", "old.pb"])
def test_tensors_with_names_are_not_renamed(name, names):
    torch.save({"a": ONE}, names)
    with pytest.raises(OptionError, match="have names already"):
        modelconv.load_state_dict(cases.SAMPLES / name, names_from=names)


def test_the_file_of_names_is_not_overwritten(names):
    torch.save({"a": ONE}, names)
    with pytest.raises(ModelConvError, match="input"):
        modelconv.convert(file_of(state_of([ONE])), names, names_from=names, force=True)
