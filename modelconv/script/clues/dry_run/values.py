"""What a dry run computes with, and the table of the operators that it knows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

from modelconv.model import DType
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


@dataclass
class Demands:
    """What the code asks of the elements of one input."""

    dtype: DType | None = None
    rows: int | None = None


@dataclass(frozen=True)
class Shaped:
    shape: tuple[int, ...]
    # That of a saved tensor.
    dtype: DType | None = None
    # Those of the input whose dtype it has.
    demands: Demands | None = field(default=None, compare=False)

    def sized(self, shape: Iterable[int]) -> Shaped:
        sizes = tuple(shape)
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise TypeError(sizes)
        return Shaped(sizes, self.dtype, self.demands)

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


class Misfit(Exception):
    """The real run would fail here. If two numbers had to be equal, they are `got` and `want`."""

    def __init__(
        self, got: int = 0, want: int = 0, cures: Sequence[tuple[Literal, int]] = ()
    ) -> None:
        self.got, self.want = got, want
        # Literals, each with a value that would fit.
        self.cures = cures
        # How many sizes did fit in the same call.
        self.passed = 0


def same(*pairs: tuple[int, int]) -> None:
    for passed, (got, want) in enumerate(pairs):
        if got - want:
            misfit = Misfit(got, want, [*_cures(got, want), *_cures(want, got)])
            misfit.passed = passed + 1
            raise misfit


def _cures(size: int, wanted: int) -> list[tuple[Literal, int]]:
    if isinstance(size, Inferred) and wanted and size * size.after % wanted == 0:
        return [(size.after, size * size.after // wanted)]
    return [(size, wanted)] if isinstance(size, Literal) else []


def require(condition: bool) -> None:
    if not condition:
        raise Misfit


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    sizes, pairs = [], []
    for axis in range(-max(map(len, shapes)), 0):
        found = [shape[axis] for shape in shapes if len(shape) >= -axis]
        sizes.append(next((size for size in found if size != 1), found[0]))
        pairs += [(sizes[-1], sizes[-1] if size == 1 else size) for size in found]
    same(*pairs)
    return tuple(sizes)


# It takes the first operand, and all of them by name, with the operator's name as "op".
Rule: TypeAlias = Callable[[Any, Mapping[str, Any]], object]
RULES: dict[str, Rule] = {}


def gives(names: str) -> Callable[[Rule], Rule]:
    """Register what these operators give. In a name, # stands for 1, 2 and 3."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(per_rank(names).split(), rule))
        return rule

    return register
