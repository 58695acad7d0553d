"""A message has no checksum, but damage gives only a ModelConvError or a model."""

import random

import pytest

from modelconv._protos import syft_containers_pb2 as containers
from modelconv.errors import DamagedError, ModelConvError
from tests.readers.archives import contents, flipped, intact_weights, opened
from tests.readers.pysyft.messages import sample, weights

NAMES = [
    "state_mixed",
    "state_tensors_numpy",
    "parameter_torch_grad_one_element",
    "tensor_torch_qint8",
    "v023_plan_stateful_actions",
    "dataset",
    "v023_message_all_lz4",
    "v023_message_all_zstd",
    "v024_message_all_zlib",
]


def outcome(data, **options):
    try:
        return contents(data, **options)["state"]
    except ModelConvError:
        return None


def flips(data):
    choose = random.Random(0).randrange
    return (flipped(data, position, choose(8)) for position in range(len(data)))


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_message_gives_no_wrong_tensor(name):
    data = sample(name)
    truth = list(outcome(data).values())
    for size in range(len(data)):
        found = list((outcome(data[:size]) or {}).values())
        assert found == truth[: len(found)], size
        if name.startswith("state"):
            assert not found, size


@pytest.mark.parametrize("name", NAMES)
def test_flipped_bits_raise_nothing_else(name):
    outcomes = [outcome(data) for data in flips(sample(name))]
    assert None in outcomes


def test_no_flipped_bit_changes_a_script_message():
    truth = outcome(sample("script_module"))
    assert all(outcome(data) in (None, truth) for data in flips(sample("script_module")))


def test_a_state_cut_between_tensors_is_refused():
    state = containers.State.FromString(sample("state_params"))
    del state.tensors[3]
    with pytest.raises(DamagedError, match="3 of its 4 tensors"):
        weights(state)


def test_salvage_keeps_the_tensors_before_the_cut():
    data = sample("state_params")
    with opened(data) as model:
        truth = intact_weights(model)
    counts = []
    for size in range(data.index(b"float32"), len(data)):
        with opened(data[:size], salvage=True) as model:
            found = intact_weights(model)
        assert list(found) == list(truth)
        assert all(found[key] in (None, truth[key]) for key in truth)
        counts.append(sum(value is not None for value in found.values()))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}
