import pickle
import struct
from collections import OrderedDict

import pytest
import torch

from modelconv.model import Device, DType, Storage, Tensor
from modelconv.writers import pickler, state_dict


@pytest.fixture
def through_torch(tmp_path):
    def load(value):
        state_dict.save(value, tmp_path / "out.pt")
        return torch.load(tmp_path / "out.pt", weights_only=True)

    return load


def test_plain_values_survive(through_torch):
    edges = [
        sign * 2**bits + step for bits in (0, 8, 31, 63, 80) for sign in (1, -1) for step in (-1, 0)
    ]
    value = [
        edges,
        -0.0,
        float("inf"),
        True,
        None,
        "",
        "é\n\udc80",
        (),
        (1,),
        {2: [3]},
        OrderedDict(a=1),
    ]
    assert repr(through_torch(value)) == repr(value)


def test_a_device_survives(through_torch):
    assert through_torch(Device("cuda:1")) == torch.device("cuda:1")


def test_an_object_that_occurs_twice_is_written_once():
    value = []
    for _ in range(40):
        value = [value, value]
    loaded = pickle.loads(pickler.dump(value).data)
    assert loaded[0] is loaded[1]


def test_one_storage_seen_as_two_dtypes_gives_each_its_values(through_torch):
    storage = Storage.of("s", struct.pack("<f", 1.0))
    views = [Tensor(storage, dtype, (), ()) for dtype in (DType.float32, DType.int32)]
    assert [tensor.item() for tensor in through_torch(views)] == [1.0, 0x3F800000]


def test_bytes_after_the_last_whole_element_are_dropped(through_torch):
    storage = Storage("s", 5, lambda: iter([b"\1\0\2", b"\0\7"]))
    assert through_torch(Tensor(storage, DType.int16, (2,), (1,))).tolist() == [1, 2]


def test_records_go_under_the_chosen_folder():
    storage = Storage.of("s", b"ab")
    views = [Tensor(storage, DType.uint8, (), (), offset) for offset in (0, 1)]
    assert pickler.dump(views, "constants").records == {"constants/0": storage}


def test_a_class_name_cannot_smuggle_opcodes():
    with pytest.raises(ValueError, match="cannot name a global"):
        pickler.dump(pickler.Stateful("os\nsystem\n.X", None))
