"""A tensor as a .npy file (the serializer NUMPY). Its header is matched, never evaluated."""

import math
import re

from modelconv import limits
from modelconv.errors import UnsafeError, UnsupportedError
from modelconv.model import QUANTIZED_DTYPES, DType, Storage, Tensor, contiguous_strides
from modelconv.readers.damage import OR_SALVAGE, damaged

# numpy's codes, as "<f4": the byte order where it matters, the kind and the size.
_DTYPES = {
    f"{'<' if dtype.itemsize > 1 else '|'}{dtype.name[0]}{dtype.itemsize}": dtype
    for dtype in set(DType) - {DType.bfloat16, *QUANTIZED_DTYPES}
}
_START = re.compile(rb"\x93NUMPY(?:\x01\x00(..)|[\x02\x03]\x00(....))", re.DOTALL)
_HEADER = re.compile(
    rb"\{'descr': '([!-&(-~]{1,32})', 'fortran_order': (True|False),"
    rb" 'shape': \(((?:\d{1,20}L?(?:, ?|(?=\))))*)\),? ?\} *\n"
)
_LONGEST_HEADER = 10_000


def read_npy(data: bytes, what: str) -> Tensor:
    start = _START.match(data)
    length = int.from_bytes(start[1] or start[2], "little") if start else 0
    end = start.end() + length if start and length <= _LONGEST_HEADER else 0
    header = _HEADER.fullmatch(data, end - length, end) if 0 < end <= len(data) else None
    if header is None:
        raise damaged(f"{what} has a broken .npy header")
    dtype = _dtype(header[1].decode(), what)
    shape = tuple(map(int, re.findall(rb"\d+", header[3])))
    limits.require(len(shape), limits.MAX_RANK, f"the rank of {what}")
    values, needed = memoryview(data)[end:], math.prod(shape) * dtype.itemsize
    if len(values) != needed:
        raise damaged(f"{what} has {len(values):,} bytes, and its dims need {needed:,}")
    by_column = header[2] == b"True"
    strides = contiguous_strides(shape[::-1])[::-1] if by_column else contiguous_strides(shape)
    return Tensor(Storage.of(what, values), dtype, shape, strides)


def _dtype(description: str, what: str) -> DType:
    if description[1:2] == "O":
        raise UnsafeError(
            f"{what} is a .npy file of pickled Python objects",
            "Nothing was run. Unless you trust this file, do not open it with PySyft.",
        )
    if description not in _DTYPES:
        raise UnsupportedError(f"{what} has an unsupported dtype (.npy {description})", OR_SALVAGE)
    return _DTYPES[description]
