"""The table of what each operator shows of a tensor that comes from an input.

An operand is a Part, a Weight, a literal, a `Spelled` number, a list of these, or None where
nothing is known. An operator that is not listed ends the trail, which is always safe.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from modelconv.script.clues.knowledge import Clues, Layout, Part
from modelconv.script.operators import per_rank

Operands: TypeAlias = Mapping[str, Any]
Use: TypeAlias = Callable[[Clues, Part, Operands], object]

LONGEST_TEXT = 100

# By operator, the argument that is followed and what to do with it.
USES: dict[str, list[tuple[str, Use]]] = {}


@dataclass(frozen=True)
class Spelled:
    """A number known only by its spelling, such as `x.size(0)`."""

    text: str


@dataclass(frozen=True)
class Each:
    """A list of unknown length whose items are all alike."""

    item: object


def spell(value: object) -> str:
    if isinstance(value, Spelled | Part):
        return value.text if len(value.text) < LONGEST_TEXT else "?"
    if isinstance(value, list):
        return ", ".join(map(spell, value))
    return str(value) if isinstance(value, int) else "?"


def use(names: str, argument: str = "") -> Callable[[Use], Use]:
    """Register a use of `argument`, by default the first. In a name, # stands for 1, 2 and 3."""

    def register(follow: Use) -> Use:
        for name in per_rank(names).split():
            USES.setdefault(name, []).append((argument, follow))
        return follow

    return register


def of_rank(clues: Clues, part: Part, rank: int) -> Part:
    def check(layout: Layout) -> None:
        if len(layout) != rank:
            raise IndexError

    return clues.derive(part, check)


def changed(part: Part, **flags: Any) -> Part:
    return replace(part, origins=tuple(replace(origin, **flags) for origin in part.origins))
