"""Quantized tensors as float32 ones, with the values of torch's `dequantize`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from modelconv import memory_log
from modelconv.model import DType, Quantization, Storage, Tensor
from modelconv.writers.packing import whole_elements

_INTEGERS = {DType.qint8: "<i1", DType.quint8: "<u1", DType.qint32: "<i4"}
_PIECE_ELEMENTS = 1 << 18


def dequantized(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Whole storages are converted, as they stream, so views and sharing stay as they are."""
    floats = cache(_floats)
    return {
        key: replace(
            tensor,
            storage=floats(tensor.storage, tensor.dtype, tensor.quantization),
            dtype=DType.float32,
            quantization=None,
        )
        for key, tensor in tensors.items()
    }


def _floats(storage: Storage, dtype: DType, quantization: Quantization) -> Storage:
    def pieces() -> Iterator[memoryview]:
        for chunk in whole_elements(storage):
            integers = np.frombuffer(chunk, _INTEGERS[dtype], len(chunk) // dtype.itemsize)
            for start in range(0, len(integers), _PIECE_ELEMENTS):
                wide = integers[start : start + _PIECE_ELEMENTS].astype(np.int64)
                values = (wide - quantization.zero_point).astype("<f4")
                with np.errstate(all="ignore"):
                    values *= np.float32(quantization.scale)
                yield values.data.cast("B")

    nbytes = storage.nbytes // dtype.itemsize * DType.float32.itemsize
    operation = f"dequantize {storage.name}"
    return Storage(storage.name, nbytes, lambda: memory_log.pieces(operation, pieces()))
