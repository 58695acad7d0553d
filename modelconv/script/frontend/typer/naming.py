"""Tells the digits that an author put in a name, as in `x1`, from those that saving added."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from string import digits

from modelconv.script.frontend.parser import spelled

# How 1.0 numbered a name.
_NUMBERED = re.compile(r"\D+_\d+")


class SavedNames:
    """A name's first value is saved under that name, and each later one with a number added."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        self._definition = definition

    @cached_property
    def _all(self) -> set[str]:
        return {*(x.arg for x in self._definition.args.args), *assigned(self._definition.body)}

    def wish(self, name: str) -> str:
        """The name for a variable. It ends in `_` where its last digits are the author's."""
        name = spelled(name)
        word = name.rstrip(digits)
        if word == name or name[0] == "_" or word in self._all:
            return name
        # Up to 1.2, `self` has no annotation.
        if _NUMBERED.fullmatch(name) and not all(x.annotation for x in self._definition.args.args):
            return name
        # `a10` is the second value of `a1`, unless it follows an `a9`.
        starts = (name[:end] for end in range(len(word) + 1, len(name)))
        is_counted = f"{word}9" in self._all
        return next((x for x in starts if x in self._all and not is_counted), name) + "_"


def assigned(body: list[ast.stmt]) -> Iterator[str]:
    for statement in body:
        if type(statement) is ast.Assign:
            yield from (name for target in statement.targets for name in _names(target))
            continue
        match statement:
            case ast.AnnAssign(target) | ast.AugAssign(target) | ast.For(target):
                yield from _names(target)
            case ast.With([ast.withitem(_, ast.expr() as target)]):
                yield from _names(target)
        for block in ("body", "orelse"):
            yield from assigned(getattr(statement, block, []))


def _names(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    for part in target.elts if isinstance(target, ast.Tuple) else ():
        yield from _names(part)
