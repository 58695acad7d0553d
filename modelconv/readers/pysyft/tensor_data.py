"""TensorData: a tensor as a list of protobuf numbers (the serializer ALL)."""

import math
import struct
from collections.abc import Iterator
from functools import partial

from modelconv import limits
from modelconv._protos.syft_torch_pb2 import TensorData
from modelconv.errors import UnsupportedError
from modelconv.model import (
    FLOATING_DTYPES,
    NUMBER_FORMATS,
    QUANTIZED_DTYPES,
    DType,
    Quantization,
    Storage,
    Tensor,
    contiguous_strides,
)
from modelconv.readers.damage import OR_SALVAGE, damaged
from modelconv.tensors.plain import INTEGERS

_VALUES_AT_ONCE = 1 << 16
_CONTENTS = "contents_"


def read_tensor_data(message: TensorData, what: str) -> Tensor:
    field = _CONTENTS + message.dtype
    if field not in TensorData.DESCRIPTOR.fields_by_name:
        raise UnsupportedError(
            f"{what} has an unsupported dtype ({message.dtype[:40] or 'none'})", OR_SALVAGE
        )
    dtype = DType[message.dtype]
    limits.require(len(message.shape.dims), limits.MAX_RANK, f"the rank of {what}")
    shape, count = tuple(message.shape.dims), len(getattr(message, field))
    if min(shape, default=0) < 0:
        raise damaged(f"{what} has negative dims: {list(shape)}")
    if count != math.prod(shape):
        raise damaged(f"{what} has {count:,} {dtype.name} values for the dims {list(shape)}")
    if message.is_quantized != (dtype in QUANTIZED_DTYPES):
        raise damaged(f"{what} is {dtype.name}, which its flag is_quantized contradicts")
    chunks = _floats if dtype in FLOATING_DTYPES else _integers
    return Tensor(
        Storage(what, count * dtype.itemsize, partial(chunks, message, dtype, what)),
        dtype,
        shape,
        contiguous_strides(shape),
        quantization=Quantization(message.scale, message.zero_point)
        if message.is_quantized
        else None,
    )


def _integers(message: TensorData, dtype: DType, what: str) -> Iterator[bytes | memoryview]:
    values = getattr(message, _CONTENTS + dtype.name)
    code = "?" if dtype is DType.bool else NUMBER_FORMATS[INTEGERS.get(dtype, dtype)]
    for start in range(0, len(values), _VALUES_AT_ONCE):
        part = values[start : start + _VALUES_AT_ONCE]
        try:
            piece = struct.pack(f"<{len(part)}{code}", *part)
        except struct.error as error:
            raise damaged(f"{what} has a value that {dtype.name} cannot hold") from error
        yield piece


def _floats(message: TensorData, dtype: DType, _what: str) -> Iterator[bytes | memoryview]:
    packed = _packed_floats(message, dtype)
    if dtype in (DType.float32, DType.float64):
        yield packed
        return
    for start in range(0, len(packed), 4 * _VALUES_AT_ONCE):
        yield _narrowed(packed[start : start + 4 * _VALUES_AT_ONCE], dtype)


def _packed_floats(message: TensorData, dtype: DType) -> memoryview:
    """Packed floats are a little-endian array on the wire.

    Taking them from there needs no Python float for each, and keeps every bit of a NaN.
    """
    field = _CONTENTS + dtype.name
    alone = TensorData()
    alone.CopyFrom(message)
    alone.DiscardUnknownFields()
    for other, _ in alone.ListFields():
        if other.name != field:
            alone.ClearField(other.name)
    wire = memoryview(alone.SerializeToString())
    nbytes = len(getattr(message, field)) * (8 if dtype == DType.float64 else 4)
    return wire[len(wire) - nbytes :]


def _narrowed(packed: memoryview, dtype: DType) -> bytes:
    """Round float32 to 16 bits as torch does. For what PySyft itself wrote, this is exact."""
    import numpy as np

    wide = np.frombuffer(packed, "<f4")
    with np.errstate(all="ignore"):
        if dtype == DType.float16:
            return wide.astype("<f2").tobytes()
        bits = wide.view("<u4")
        high = bits >> 16
        nearest_even = (bits + 0x7FFF + (high & 1)) >> 16
        still_nan = np.where(high & 0x7F, high, high | 0x40)
        return bytes(np.where(np.isnan(wide), still_nan, nearest_even).astype("<u2"))
