"""The function being typed: its statements so far, and what each name stands for.

Each call is assigned to a variable of its own. Everything else is an atom, cheap to repeat and
never changing, and a name of the source simply stands for its atom. That is what removes aliases,
and lets conditions on constants be decided here.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import repeat
from operator import contains
from typing import Any

from modelconv.frozen import changing, frozen
from modelconv.script.frontend.typer.context import Context, Untypable, require_small
from modelconv.script.frontend.typer.presence import Presence, Present
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.names import Names
from modelconv.script.ir.tree import Const, Expr, Statement, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.overloads import coerce, fits

_LARGEST_ATOM = 200
_CALLS = (tree.Call, tree.HelperCall, tree.MethodCall)
_COMPUTED = (*_CALLS, tree.GetAttr, tree.MakeDict, tree.NewObject, tree.ToList)


class AtomLists(Enum):
    """Which list literals are atoms. The typer tries each choice in turn."""

    ALL = auto()
    # An empty list is mostly there to be filled.
    NOT_EMPTY = auto()
    NONE = auto()


class ListsAreWritten(Exception):
    """A list literal that was taken for an atom may be written to."""


@frozen
class Inlinable:
    definition: ast.FunctionDef
    captured: Bindings


@frozen
class Choice:
    """A module that the run selects: the first of the options whose condition holds."""

    options: tuple[tuple[Expr, Expr], ...]


# What a name can stand for that is no value.
Deferred = Inlinable | Choice


class Bindings(ChainMap[str, Expr | Deferred | None]):
    """A branch holds only what it binds itself. None hides a name that branches disagree on."""

    # ChainMap's own two are several times slower.
    def get(self, name: str, default: Any = None) -> Expr | Deferred | None:
        for bound in self.maps:
            if name in bound:
                return bound[name]
        return default  # type: ignore[no-any-return]

    def __contains__(self, name: object) -> bool:
        return any(map(contains, self.maps, repeat(name)))


@changing
class Branch:
    statements: list[Statement]
    bindings: Bindings
    present: Present = frozenset()

    @property
    def leaves(self) -> bool:
        return self.returns or any(isinstance(x, tree.Raise) for x in self.statements)

    @property
    def returns(self) -> bool:
        return always_returns(self.statements)


def always_returns(statements: Sequence[Statement]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, tree.If):
        return always_returns(last.body) and always_returns(last.orelse)
    return isinstance(last, tree.Return)


def holds_list(value: Expr) -> bool:
    return tree.MakeList in map(type, walk.operations(value))


class Scope:
    def __init__(self, context: Context, owner: Type | None, atom_lists: AtomLists) -> None:
        self.context = context
        self.owner = owner
        self.atom_lists = atom_lists
        self.names = Names()
        # What to call the variable for a name of the function at hand.
        self.wish: Callable[[str], str] = str
        self.bindings = Bindings()
        self.statements: list[Statement] = []
        self.inlining: list[ast.FunctionDef] = []
        self.presence = Presence()
        self.parameters: set[Expr] = set()
        # The variables that hold a list which no literal stands for elsewhere.
        self._new_lists: set[Expr | None] = set()
        self.line = 0

    def emit(self, statement: Statement) -> None:
        self.statements.append(statement)

    def variable(self, kind: Type, wish: str = "") -> Var:
        if kind.holds(Kind.MODULE):
            raise Untypable(wish or "a value", "which module it holds is known only at run time")
        return Var(self.names.fresh(wish), kind)

    def store(self, value: Expr, wish: str = "") -> Var:
        variable = self.variable(value.type, wish)
        self.emit(tree.Assign(variable, value, self.line))
        self.presence.define(variable, value)
        if isinstance(value, tree.MakeList) and not value.items:
            self._new_lists.add(variable)
        return variable

    def atom(self, value: Expr, wish: str = "") -> Expr:
        if isinstance(value, tree.GetAttr) and (
            value.type.kind is Kind.MODULE or not self.context.is_assigned(value.name)
        ):
            return value
        if not isinstance(value, _COMPUTED):
            return value
        if value.type == types.NONE:
            self.emit(tree.Evaluate(value, self.line))
            return Const(None, types.NONE)
        return self.store(value, wish)

    def named(self, value: Expr, name: str) -> Expr:
        """The atom that `name` can stand for, however often it is used."""
        value = self.atom(value, name)
        if isinstance(value, Var | Const):
            return value
        # Tuples of tuples can double in size with each line.
        require_small(value.type)
        large = len(walk.subexpressions(value)) > _LARGEST_ATOM
        is_empty = isinstance(value, tree.MakeList) and not value.items
        is_kept_apart = is_empty if self.atom_lists is AtomLists.NOT_EMPTY else holds_list(value)
        if large or (self.atom_lists is not AtomLists.ALL and is_kept_apart):
            return self.store(value, name)
        return value

    def list_is_written(self, value: Expr | None = None) -> None:
        if self.atom_lists is not AtomLists.NONE and value not in self._new_lists:
            raise ListsAreWritten

    def fit(self, value: Expr, wanted: Type, what: str) -> Expr:
        if not self.is_present(value, wanted):
            raise Untypable(what, f"it is {value.type}, where {wanted} is needed")
        return self.cast(value, wanted, what)

    def cast(self, value: Expr, wanted: Type, what: str) -> Expr:
        """As `fit`, but an Optional is taken on trust."""
        if not fits(value, wanted):
            if value.type in self.context.never_made:
                return tree.Uninitialized(wanted)
            raise Untypable(what, f"it is {value.type}, where {wanted} is needed")
        return coerce(value, wanted)

    def is_present(self, value: Expr, wanted: Type) -> bool:
        """False for what may be None, where `wanted` does not take that."""
        if value.type.kind not in (Kind.OPTIONAL, Kind.NONE) or value in self.presence.known:
            return True
        if wanted.kind in (Kind.OPTIONAL, Kind.NONE, Kind.VARIABLE, Kind.ANY):
            return True
        return self.context.has_undefined_tensors() and value not in self.parameters

    @contextmanager
    def branch(self, present: Present = frozenset()) -> Iterator[Branch]:
        outer = self.statements, self.bindings, self.presence.known
        self.presence.known |= present
        inner = Branch([], self.bindings.new_child())
        self.statements, self.bindings = inner.statements, inner.bindings
        try:
            yield inner
        finally:
            inner.present = self.presence.known
            self.statements, self.bindings, self.presence.known = outer

    def choose(self, condition: Expr, then: Callable[[], None], orelse: Callable[[], None]) -> None:
        """Type both branches of an `if`, or only the one that a constant selects."""
        if isinstance(condition, Const):
            return then() if condition.value else orelse()
        with self.branch(self.presence.proved_by(condition, True)) as yes:
            then()
        with self.branch(self.presence.proved_by(condition, False)) as no:
            orelse()
        staying = [branch.present for branch in (yes, no) if not branch.leaves]
        self.presence.known = frozenset.intersection(*staying or [self.presence.known])
        if yes.returns or no.returns:
            self.bindings.update((no if yes.returns else yes).bindings.maps[0])
        else:
            self._merge(condition, yes, no)
        self.emit(tree.If(condition, tuple(yes.statements), tuple(no.statements)))

    def _merge(self, condition: Expr, yes: Branch, no: Branch) -> None:
        for name in {**yes.bindings.maps[0], **no.bindings.maps[0]}:
            left, right = yes.bindings.get(name), no.bindings.get(name)
            self.bindings[name] = left if left is right else None
            if not left or not right or isinstance(left, Deferred) or isinstance(right, Deferred):
                continue
            if left == right and repr(left) == repr(right):  # 0.0 equals -0.0
                self.bindings[name] = left
            elif left in (condition, build.expression(True)) and right in (
                condition,
                build.expression(False),
            ):
                self.bindings[name] = condition
            elif left.type.kind is right.type.kind is Kind.MODULE:
                self.bindings[name] = Choice(((condition, left), (build.expression(True), right)))
            elif not (kind := types.join(left.type, right.type)).holds(Kind.MODULE):
                merged = self.bindings[name] = self.variable(kind, self.wish(name))
                yes.statements.append(tree.Assign(merged, coerce(left, kind)))
                no.statements.append(tree.Assign(merged, coerce(right, kind)))
                values = [(left, yes), (right, no)]
                self.presence.merge(merged, [(x, b.present) for x, b in values if not b.leaves])
