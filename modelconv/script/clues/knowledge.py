"""What is known of one input tensor, and how a value computed from it relates to it.

The code never states a rank, so every rank is tried side by side until a use rules it out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from modelconv.model import DType, Tensor

# An input that may still have this rank may have any higher one too.
MOST_AXES = 8

Sizes: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Knowledge:
    # Each possible rank, with the sizes that it implies.
    shapes: Mapping[int, Sizes] = field(
        default_factory=lambda: {rank: (None,) * rank for rank in range(MOST_AXES + 1)}
    )
    dtype: DType | None = None
    # Its values are indices into so many rows.
    rows: int | None = None

    def either(self, other: Knowledge) -> Knowledge:
        """What holds after one branch or the other."""
        shapes = {**self.shapes, **other.shapes}
        for rank in self.shapes.keys() & other.shapes.keys():
            pairs = zip(self.shapes[rank], other.shapes[rank], strict=True)
            shapes[rank] = tuple(a if a == b else None for a, b in pairs)
        dtypes = {self.dtype, other.dtype} - {None}
        # These two choose example values, which should suit both branches.
        rows = min(filter(None, (self.rows, other.rows)), default=None)
        return Knowledge(shapes, dtypes.pop() if len(dtypes) == 1 else None, rows)

    def size(self, axis: int) -> int | None:
        """The size of an axis, from either end, if every possible rank agrees on it."""
        sizes = {s[axis] if -len(s) <= axis < len(s) else None for s in self.shapes.values()}
        return sizes.pop() if len(sizes) == 1 else None


@dataclass(frozen=True)
class Axis:
    """An axis of the input, less the elements that slices have cut off."""

    index: int
    cut: int = 0


Layout: TypeAlias = list[Axis | None]


@dataclass(frozen=True)
class Origin:
    """An input, and for each of its ranks where the axes of a later value come from."""

    name: str
    layouts: Mapping[int, Layout] = field(
        default_factory=lambda: {
            rank: [Axis(index) for index in range(rank)] for rank in range(MOST_AXES + 1)
        }
    )
    same_dtype: bool = True
    same_values: bool = True

    def rearranged(self, change: Callable[[Layout], object]) -> Origin:
        """After `change`, which edits a layout and raises IndexError where it cannot apply."""
        layouts = {}
        for rank, before in self.layouts.items():
            layout = list(before)
            try:
                change(layout)
            except IndexError:
                continue
            layouts[rank] = layout
        return replace(self, layouts=layouts)

    def shapes(self, known: Knowledge, sizes: Mapping[int, int]) -> dict[int, Sizes]:
        """The input's shapes that remain if the later value has these sizes, by axis."""
        shapes = {}
        for rank in known.shapes.keys() & self.layouts.keys():
            layout, shape = self.layouts[rank], list(known.shapes[rank])
            for position, size in sizes.items():
                if not -len(layout) <= position < len(layout):
                    break
                if axis := layout[position]:
                    if shape[axis.index] not in (None, size + axis.cut):
                        break
                    shape[axis.index] = size + axis.cut
            else:
                shapes[rank] = tuple(shape)
        return shapes


@dataclass(frozen=True)
class Part:
    """A tensor that is made from inputs, and its spelling, such as `x[:, 1:]`."""

    text: str
    origins: tuple[Origin, ...] = field(compare=False)


@dataclass(frozen=True)
class Weight:
    """A saved tensor, named after its layer."""

    layer: str
    tensor: Tensor
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[::-1] if self.transposed else self.tensor.shape


@dataclass
class Clues:
    """All that a walk through the code has found, by the name of each input tensor."""

    known: dict[str, Knowledge] = field(default_factory=dict)
    # Spellings of values, each with what is done with it, or with "" where nothing more is seen.
    uses: dict[str, dict[tuple[str, str], None]] = field(default_factory=dict)

    def input(self, name: str) -> Part:
        self.known.setdefault(name, Knowledge())
        return Part(name, (Origin(name),))

    def note(self, part: Part, use: str = "") -> None:
        for origin in part.origins:
            uses = self.uses.setdefault(origin.name, {})
            uses[part.text, use] = None

    def derive(self, part: Part, change: Callable[[Layout], object], text: str = "") -> Part:
        """The value after `change`. With a new `text`, it is noted in the place of `part`."""
        derived = Part(text or part.text, tuple(x.rearranged(change) for x in part.origins))
        self.require(derived)
        if text:
            for origin in part.origins:
                self.uses.get(origin.name, {}).pop((part.text, ""), None)
            self.note(derived)
        return derived

    def require(
        self,
        part: Part,
        sizes: Mapping[int, int] | None = None,
        dtype: DType | None = None,
        rows: int | None = None,
    ) -> None:
        for origin in part.origins:
            known = self.known.get(origin.name, Knowledge())
            limits = (known.rows, rows if origin.same_values else None)
            self.known[origin.name] = Knowledge(
                origin.shapes(known, sizes or {}),
                known.dtype or (dtype if origin.same_dtype else None),
                min(filter(None, limits), default=None),
            )
