"""Collects a strided view while its storage streams past, in memory of the view's own size."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from modelconv import memory_log
from modelconv.model import Tensor

_PIECE_ELEMENTS = 1 << 18


class Gather:
    def __init__(self, tensor: Tensor, end: int) -> None:
        """`end` is the position in the storage after the view's last byte."""
        self._offset = tensor.offset
        self._end = end
        itemsize = tensor.dtype.itemsize
        self._dtype = np.dtype(f"u{itemsize}" if itemsize <= 8 else f"V{itemsize}")
        axes = [axis for axis in zip(tensor.shape, tensor.strides, strict=True) if axis[0] > 1]
        self._shape = [size for size, _ in axes]
        # An axis of stride 0 is held once, and repeated on the way out.
        self._held_shape = [size if stride else 1 for size, stride in axes]
        self._strides = [stride for _, stride in axes]
        self._held: NDArray[Any] | None = None
        self._operation = f"gather from {tensor.storage.name}"
        self._logged = ExitStack()

    def take(self, position: int, chunk: memoryview) -> Iterator[tuple[int, memoryview]]:
        if self._held is None:
            self._held = np.empty(self._held_shape, self._dtype)
            self._logged.enter_context(memory_log.holding(self._operation, self._held.nbytes))
        itemsize = self._dtype.itemsize
        elements = np.frombuffer(chunk, self._dtype, len(chunk) // itemsize)
        order = sorted(range(len(self._strides)), key=self._strides.__getitem__, reverse=True)
        strides = [self._strides[axis] for axis in order]
        _copy(self._held.transpose(order), strides, self._offset - position // itemsize, elements)
        if position + len(chunk) >= self._end:
            whole, self._held = np.broadcast_to(self._held, self._shape), None
            flat = whole.reshape(-1) if whole.flags.c_contiguous else whole.flat
            for start in range(0, whole.size, _PIECE_ELEMENTS):
                yield start * itemsize, flat[start : start + _PIECE_ELEMENTS].view(np.uint8).data
            self._logged.close()


def _copy(target: NDArray[Any], strides: list[int], start: int, elements: NDArray[Any]) -> None:
    """Fill that part of `target` which lies in `elements`. Its first element is at `start`."""
    reaches = [(size - 1) * stride for size, stride in zip(target.shape, strides, strict=True)]
    count = len(elements)
    if start >= count or start + sum(reaches) < 0:
        return
    if start >= 0 and start + sum(reaches) < count:
        byte_strides = [stride * elements.itemsize for stride in strides]
        target[...] = as_strided(elements[start:], target.shape, byte_strides, writeable=False)
        return

    # Along the axis of the largest stride, most rows are wholly inside or wholly outside.
    step, row_reach = strides[0], sum(reaches[1:])

    def first_row_from(place: int) -> int:
        return min(max(-((start - place) // step), 0), len(target))

    touching = range(first_row_from(-row_reach), first_row_from(count))
    inside = range(first_row_from(0), max(first_row_from(0), first_row_from(count - row_reach)))
    if inside:
        _copy(target[inside.start : inside.stop], strides, start + inside.start * step, elements)
    for row in (*range(touching.start, inside.start), *range(inside.stop, touching.stop)):
        _copy(target[row, ...], strides[1:], start + row * step, elements)
