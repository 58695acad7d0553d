import random

import numpy as np
import pytest

from modelconv import limits
from modelconv.errors import DamagedError, LimitError
from modelconv.model import DType, Storage, Tensor
from modelconv.tensors.packing import check_expansion, pack

DTYPES = [DType.uint8, DType.float16, DType.int32, DType.float64, DType.complex128]


def in_chunks(data, size, passes=None):
    def chunks():
        if passes is not None:
            passes.append(size)
        return (data[start : start + size] for start in range(0, len(data), size))

    return Storage("tensors/0", len(data), chunks)


def packed(tensors):
    result = {key: bytearray() for key in tensors}
    for key, position, piece in pack(tensors):
        assert position == len(result[key])
        result[key] += piece
    return result


@pytest.mark.parametrize("seed", range(20))
def test_any_view_is_packed_as_numpy_packs_it_however_the_storage_is_cut(seed):
    rng = random.Random(seed)
    data = rng.randbytes(16 * 700)
    storage = in_chunks(data, rng.choice([7, 16, 50, 333, 20_000]))
    tensors, expected = {}, {}
    for key in map(str, range(25)):
        dtype = rng.choice(DTYPES)
        shape = tuple(rng.choice([0, 1, 2, 2, 3, 3, 5, 5]) for _ in range(rng.randrange(5)))
        strides = tuple(rng.choice([0, 1, 1, 2, 3, 5, 15, 40]) for _ in shape)
        offset = rng.randrange(50)
        tensors[key] = Tensor(storage, dtype, shape, strides, offset)
        size = dtype.itemsize
        view = np.ndarray(shape, f"V{size}", data, offset * size, [s * size for s in strides])
        expected[key] = view.tobytes()
    assert packed(tensors) == expected


def test_a_storage_is_read_once_for_all_its_views():
    passes = []
    storage = in_chunks(bytes(range(200)), 32, passes)
    columns = {str(i): Tensor(storage, DType.uint8, (2,), (100,), i) for i in range(100)}
    assert packed(columns) == {str(i): bytes([i, 100 + i]) for i in range(100)}
    assert len(passes) == 1


def test_damage_after_the_last_view_is_still_found():
    def chunks():
        yield bytes(32)
        raise DamagedError("bad CRC")

    with pytest.raises(DamagedError, match="bad CRC"):
        packed({"w": Tensor(Storage("s", 32, chunks), DType.uint8, (1,), (1,))})


def test_a_short_storage_is_damage():
    storage = Storage("tensors/3", 64, lambda: iter([bytes(32)]))
    with pytest.raises(DamagedError, match="tensors/3"):
        packed({"w": Tensor(storage, DType.uint8, (64,), (1,))})


def test_the_expansion_limit_counts_all_views_together():
    view = Tensor(Storage.of("s", b"x"), DType.uint8, (limits.MAX_EXPANDED_BYTES,), (0,))
    check_expansion({"a": view})
    with pytest.raises(LimitError, match="'b' repeats"):
        check_expansion({"a": view, "b": view})
