"""What a dry run computes with, and the table of the operators that it knows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from modelconv.frozen import changing, frozen
from modelconv.model import FLOATING_DTYPES, DType, Tensor
from modelconv.script.operators import per_rank

# A size in the code, by its value, its operator and its place in a list of sizes.
Key: TypeAlias = tuple[int, str, int]
# The values to use in place of such sizes.
Repairs: TypeAlias = Mapping[Key, int]


class Unknown:
    """Any use of it is a TypeError, which makes the result unknown too."""

    def __bool__(self) -> NoReturn:
        raise TypeError("unknown")


UNKNOWN = Unknown()


class Written(int):
    """A number as it stands in the code. Arithmetic makes a plain int of it."""


class Literal(int):
    """A size that the code spells out. It stays one in the shapes that take it over."""

    key: Key
    # The module and the line.
    path: tuple[str, ...]
    line: int


class Inferred(int):
    """The -1 of a view that starts with a literal, whose fault a wrong size may be."""

    after: Literal


@changing
class Demands:
    """What the code asks of the elements of one input."""

    # What it is taken to be until something is asked.
    usual: DType
    dtype: DType | None = None
    # Its values are indices into so many rows.
    rows: int | None = None
    # The layers that it goes into: the weight of each, and what that is in words.
    layers: dict[tuple[Tensor | None, str], None] = field(default_factory=dict)


@frozen
class Shaped:
    shape: tuple[int, ...]
    dtype: DType | None = None
    # Those of the input whose dtype it has.
    demands: Demands | None = field(default=None, compare=False)
    # The weight that it is, or is a view of.
    saved: Tensor | None = field(default=None, compare=False)
    # Its value, if it has no axes and that is known.
    number: float | None = field(default=None, compare=False)

    @property
    def assumed_dtype(self) -> DType | None:
        return (self.demands.dtype or self.demands.usual) if self.demands else self.dtype

    def sized(self, shape: Iterable[int]) -> Shaped:
        sizes = tuple(shape)
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise TypeError(sizes)
        return Shaped(sizes, self.dtype, self.demands, self.saved)

    def axis(self, dim: int, extra: int = 0) -> int:
        """`dim` counted from the front."""
        rank = len(self.shape) + extra
        if not -rank <= dim < rank:
            raise Misfit
        return dim % rank

    def resized(self, dim: int, *sizes: int) -> Shaped:
        """With these sizes, or none, in the place of one axis."""
        dim = self.axis(dim)
        return self.sized((*self.shape[:dim], *sizes, *self.shape[dim + 1 :]))

    def demand(self, dtype: DType | None, rows: int | None = None) -> None:
        if self.demands:
            self.demands.dtype = self.demands.dtype or dtype
            self.demands.rows = min(filter(None, (self.demands.rows, rows)), default=None)
        has = self.assumed_dtype
        if dtype and has and (has in FLOATING_DTYPES) != (dtype in FLOATING_DTYPES):
            raise Misfit(blames_dtype=True)

    def enters(self, weight: Shaped, layer: str) -> None:
        """Note that the tensor goes into a layer, and so needs the dtype of its weight."""
        if self.demands and weight.saved:
            self.demands.layers[weight.saved, layer] = None
        self.demand(weight.dtype if weight.dtype in FLOATING_DTYPES else None)


@dataclass(eq=False)
class Misfit(Exception):
    """The real run would fail here."""

    # Two numbers that had to be equal, if there are any.
    got: int = 0
    want: int = 0
    # Literals, each with a value that would fit.
    cures: Sequence[tuple[Literal, int]] = ()
    # How many sizes did fit in the same call.
    passed: int = 0
    blames_dtype: bool = False
    # The code raises by itself.
    is_raise: bool = False
    # The name of an argument that is a list or a dict, and a key that it needs.
    lacks: tuple[str, object] | None = None


def same(*pairs: tuple[int, int]) -> None:
    for passed, (got, want) in enumerate(pairs):
        if got - want:
            raise Misfit(got, want, [*_cures(got, want), *_cures(want, got)], passed + 1)


def _cures(size: int, wanted: int) -> list[tuple[Literal, int]]:
    if isinstance(size, Inferred) and wanted and size * size.after % wanted == 0:
        return [(size.after, size * size.after // wanted)]
    return [(size, wanted)] if isinstance(size, Literal) else []


def require(condition: bool) -> None:
    if not condition:
        raise Misfit


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    if len(shapes) == 1:
        return tuple(shapes[0])
    sizes, pairs = [], []
    for axis in range(-max(map(len, shapes)), 0):
        found = [shape[axis] for shape in shapes if len(shape) >= -axis]
        sizes.append(next((size for size in found if size != 1), found[0]))
        pairs += [(sizes[-1], sizes[-1] if size == 1 else size) for size in found]
    same(*pairs)
    return tuple(sizes)


# It takes the first operand, and all of them by name, with the operator's name as "op".
Operands: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[[Any, Operands], object]
RULES: dict[str, Rule] = {}


def gives(names: str) -> Callable[[Rule], Rule]:
    """Register what these operators give. In a name, # stands for 1, 2 and 3."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(per_rank(names).split(), rule))
        return rule

    return register
