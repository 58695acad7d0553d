"""Variable names that are safe to print and unique in their function."""

from __future__ import annotations

import keyword
import re

from modelconv.script.ir import walk
from modelconv.script.ir.tree import Function

# What saved code means something else by.
_RESERVED = frozenset(
    "self torch ops CONSTANTS annotate uninitialized unchecked_cast getattr range print int float"
    " bool str number inf nan Tensor Device List Tuple Dict Optional".split()
) | frozenset(keyword.kwlist)
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")


class Names:
    def __init__(self) -> None:
        self._taken = set(_RESERVED)
        self._next: dict[str, int] = {}

    @classmethod
    def of(cls, function: Function) -> Names:
        names = cls()
        names._taken.update(parameter.variable.name for parameter in function.parameters)
        for statement in walk.statements(function.body):
            names._taken.update(target.name for target in walk.targets(statement))
        return names

    def fresh(self, wish: str = "") -> str:
        """`wish` or a name like it; a temporary's name if it is no plain name."""
        stem = wish if wish and _PLAIN.fullmatch(wish) else ""
        name = stem or "_0"
        while name in self._taken:
            self._next[stem] = self._next.get(stem, 0) + 1
            name = f"{stem}_{self._next[stem]}"
        self._taken.add(name)
        return name
