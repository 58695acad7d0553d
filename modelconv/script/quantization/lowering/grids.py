"""What is known of a value that held quantized tensors, and now holds their floats."""

from __future__ import annotations

from functools import reduce
from typing import TypeAlias

from modelconv.frozen import frozen
from modelconv.model import RANGES, DType
from modelconv.script.ir.types import Kind, Type


@frozen
class Grid:
    """The values that a quantized tensor could take. With no scale, only the run can tell them."""

    dtype: DType = DType.quint8
    scale: float | None = None
    zero_point: int = 0

    def times(self, factor: float) -> Grid:
        """After `mul_scalar`, which changed the scale and kept or mirrored the integers."""
        assert self.scale is not None
        if factor == 0:
            return Grid(self.dtype, 1.0, 0)
        zero_point = self.zero_point if factor > 0 else sum(RANGES[self.dtype]) - self.zero_point
        return Grid(self.dtype, self.scale * abs(factor), zero_point)

    def plus(self, steps: int) -> Grid:
        """After `add_scalar`, which moved the zero point, and stretched the grid to hold it."""
        assert self.scale is not None
        low, high = RANGES[self.dtype]
        moved = self.zero_point - steps
        stretch = (max(high, moved) - min(low, moved)) / (high - low)
        return Grid(self.dtype, self.scale * stretch, min(max(moved, low), high))


@frozen
class Unchanged:
    """A tensor that is what it was in the old model: floats, or a quantized one from outside."""


UNCHANGED = Unchanged()
# A tuple has one for each item, and any other container one for all. None: it holds no tensor.
State: TypeAlias = "Grid | Unchanged | tuple[State, ...] | None"


def unchanged(kind: Type) -> State:
    """The state of a value of this type in which nothing was rounded."""
    holds_tensors = kind.kind in (Kind.TENSOR, Kind.ANY) or any(map(unchanged, kind.args))
    return UNCHANGED if holds_tensors else None


def join(left: State, right: State) -> State:
    if left is None or right is None or left == right:
        return right if left is None else left
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        return tuple(map(join, left, right))
    grids = [x for x in (merged(left), merged(right)) if isinstance(x, Grid)]
    return Grid(grids[0].dtype) if grids else UNCHANGED


def merged(state: State) -> State:
    """One state for all the items of a tuple."""
    return reduce(join, map(merged, state), None) if isinstance(state, tuple) else state


def is_rounded(state: State) -> bool:
    return isinstance(merged(state), Grid)
