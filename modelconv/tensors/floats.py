"""Quantized and 16-bit tensors as float32 ones, with the values that torch gives them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from modelconv import memory_log
from modelconv.model import (
    HALF_DTYPES,
    Device,
    DType,
    Model,
    Quantization,
    Storage,
    Tensor,
    contiguous_strides,
)
from modelconv.tensors.changing import with_changed_tensors
from modelconv.tensors.packing import pack, whole_elements
from modelconv.tensors.plain import INTEGERS, plain_parts

_PIECE_ELEMENTS = 1 << 18
_LARGEST_HALF = 65504


class Dequantizer:
    """Makes float32 tensors. With one scale it converts whole storages, so views stay views."""

    def __init__(self) -> None:
        self._floats = cache(_floats)

    def __call__(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor.quantization, Quantization):
            return _computed(tensor, DType.float32, lambda: _by_channel(tensor))
        storage = self._floats(tensor.storage, tensor.dtype, tensor.quantization)
        return replace(tensor, storage=storage, dtype=DType.float32, quantization=None)


def in_float32(model: Model) -> Model:
    """The model without float16 and bfloat16. Whole storages are converted, so views stay views."""
    storages = cache(_widened)

    def widened(part: Tensor | Device) -> Tensor | Device:
        if isinstance(part, Device) or part.dtype not in HALF_DTYPES:
            return part
        return replace(part, storage=storages(part.storage, part.dtype), dtype=DType.float32)

    return replace(with_changed_tensors(model, widened), is_widened=True)


def _widened(storage: Storage, dtype: DType) -> Storage:
    def pieces() -> Iterator[bytes]:
        for chunk in whole_elements(storage):
            bits = np.frombuffer(chunk, "<u2", len(chunk) // 2)
            # A bfloat16 is the upper half of a float32.
            is_upper = dtype is DType.bfloat16
            yield (
                bits.astype("<u4") << 16 if is_upper else bits.view("<f2").astype("<f4")
            ).tobytes()

    operation = f"widen {storage.name}"
    return Storage(
        storage.name, storage.nbytes // 2 * 4, lambda: memory_log.pieces(operation, pieces())
    )


def as_half(tensor: Tensor) -> Tensor:
    """The tensor as float16. Large values saturate, as they did when fbgemm packed them."""
    return _computed(
        tensor, DType.float16, lambda: _array(tensor).clip(-_LARGEST_HALF, _LARGEST_HALF)
    )


def _by_channel(tensor: Tensor) -> Any:
    integers, scales, zero_points = map(_array, plain_parts(tensor).values())
    return (integers.astype("<f4") - zero_points.astype("<f4")) * scales


def _computed(like: Tensor, dtype: DType, compute: Callable[[], Any]) -> Tensor:
    """A new tensor, whose values are computed whole when they are first read."""

    def chunks() -> Iterator[bytes]:
        with np.errstate(all="ignore"):
            data = compute().astype(dtype.name).tobytes()
        yield data

    storage = Storage(like.storage.name, like.numel * dtype.itemsize, chunks)
    return Tensor(storage, dtype, like.shape, contiguous_strides(like.shape), device=like.device)


def _array(tensor: Tensor) -> Any:
    data = bytearray(tensor.nbytes)
    for _, position, piece in pack({"": tensor}):
        data[position : position + len(piece)] = piece
    return np.frombuffer(data, tensor.dtype.name).reshape(tensor.shape)


def _floats(storage: Storage, dtype: DType, quantization: Quantization) -> Storage:
    def pieces() -> Iterator[memoryview]:
        for chunk in whole_elements(storage):
            integers = np.frombuffer(chunk, INTEGERS[dtype].name, len(chunk) // dtype.itemsize)
            for start in range(0, len(integers), _PIECE_ELEMENTS):
                wide = integers[start : start + _PIECE_ELEMENTS].astype(np.int64)
                values = (wide - quantization.zero_point).astype("<f4")
                with np.errstate(all="ignore"):
                    values *= np.float32(quantization.scale)
                yield values.data.cast("B")

    nbytes = storage.nbytes // dtype.itemsize * DType.float32.itemsize
    operation = f"dequantize {storage.name}"
    return Storage(storage.name, nbytes, lambda: memory_log.pieces(operation, pieces()))
