"""Gives dtypes and layouts their types back. TorchScript holds them as ints.

Places whose values meet form a class. It changes type if all that it ever holds is a dtype or
the literal code of one, and all that is done with it is to compare it and to use it as one.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Const, Expr, Function, Statement, Var
from modelconv.script.ir.types import ENUMS, INT, Kind, Type, required

# The place of every int that is computed, or that callers and attributes see.
_PLAIN = "plain"
_CARRIERS = frozenset({tree.Cast, tree.FunctionCall})
_OPEN = (Kind.ANY, Kind.UNION, Kind.NUMBER)
_COMPARISONS = ("eq", "ne", "__contains__", "__is__", "__isnot__")


def restore(plan: Plan) -> None:
    names = {"cast" if type(x) is tree.Cast else syntax.operator(x) for x in plan.operations()}
    enums = (x for x in plan.expressions() if required(x.type).kind in ENUMS)
    if "format" not in names and not (names & {"cast", "str"} and any(enums)):
        return
    classes = _Classes(plan)
    for function in plan.functions():
        classes.retyped(function)
    classes.decide()
    plan.change(classes.retyped)


class _Classes:
    """It goes over the code twice: to join the places, and then to change their types."""

    def __init__(self, plan: Plan) -> None:
        self._library = dict(plan.library)
        self._parents: dict[Hashable, Hashable] = {}
        # The codes and the kinds that each place is seen to hold.
        self._seen: list[tuple[Hashable, object]] = []
        self._kinds: dict[Hashable, Type] = {}
        # Places without a name, which must be the same both times over a function.
        self._fresh: Iterator[Hashable] = iter(())
        # Of the function at hand: what its variables belong to, and its result's place and type.
        self._scope: Hashable = _PLAIN
        self._result: Hashable = _PLAIN
        self._returns = types.NONE

    def decide(self) -> None:
        seen: dict[Hashable, set[object]] = {}
        for place, what in self._seen:
            seen.setdefault(self._root(place), set()).add(what)
        seen.pop(self._root(_PLAIN), None)
        for root, (kind, codes) in itertools.product(seen, syntax.ENUM_NAMES.items()):
            if kind in seen[root] and seen[root] <= {kind, *codes}:
                self._kinds[root] = Type(kind)

    def _root(self, place: Hashable) -> Hashable:
        while (parent := self._parents.get(place, place)) != place:
            self._parents[place] = self._parents.get(parent, parent)
            place = parent
        return place

    def _meet(self, first: Hashable, second: Hashable, kind: Type) -> Type:
        """Join two places of this type, and give the type that they have from now on."""
        if not kind.args and kind.kind is not Kind.INT:
            return kind
        if kind == INT:
            self._parents[self._root(first)] = self._root(second)
            return self._kinds.get(self._root(first), kind)
        if not kind.holds(Kind.INT) or first == second == _PLAIN:
            return kind
        if kind.name or kind.kind not in (Kind.OPTIONAL, Kind.LIST, Kind.TUPLE):
            return kind
        parts = (
            self._meet(_part(first, kind, n), _part(second, kind, n), x)
            for n, x in enumerate(kind.args)
        )
        return replace(kind, args=tuple(parts))

    def retyped(self, function: Function) -> Function:
        is_free = self._library.get(function.name) is function
        self._scope = function.name if is_free else id(function)
        self._fresh = ((id(function), n) for n in itertools.count())
        self._returns = function.returns
        self._result = (self._scope, "") if is_free else _PLAIN
        parameters = []
        for x in function.parameters:
            place = (self._scope, x.variable.name) if is_free else _PLAIN
            parameters.append(
                tree.Parameter(
                    self._variable(x.variable, place), x.default and self._value(x.default, place)
                )
            )
        returns = self._meet(self._result, self._result, function.returns)
        return Function(
            function.name,
            tuple(parameters),
            returns,
            syntax.rebuild(function.body, self._statement),
        )

    def _variable(self, variable: Var, place: Hashable) -> Var:
        kind = self._meet((self._scope, variable.name), place, variable.type)
        return variable if kind is variable.type else Var(variable.name, kind)

    def _statement(self, _: object, statement: Statement) -> Block:
        place = next(self._fresh)
        if type(statement) is Assign:
            if _is_only_on_tensors(statement):
                return (statement,)
            target = self._variable(statement.target, place)
            value = self._given(statement.value, place, statement.target.type)
            is_same = target is statement.target and value is statement.value
            return (statement if is_same else Assign(target, value),)
        match statement:
            case tree.Unpack(targets, value) if (
                value.type.kind is Kind.TUPLE and not value.type.name
            ):
                targets = tuple(self._variable(x, (place, n)) for n, x in enumerate(targets))
                return (tree.Unpack(targets, self._value(value, place)),)
            case tree.Return(value):
                return (replace(statement, value=self._given(value, self._result, self._returns)),)
            case tree.Raise(message):
                return (replace(statement, message=self._message(message)),)
        for target in walk.targets(statement):
            self._variable(target, _PLAIN)
        return (walk.map_expressions(statement, lambda x: self._value(x, _PLAIN)),)

    def _given(self, expr: Expr, place: Hashable, kind: Type) -> Expr:
        """A value for a place of this type. As an Any or a Union it must stay an int."""
        is_open = kind.holds(*_OPEN) or expr.type.holds(*_OPEN)
        if is_open:
            self._meet(place, _PLAIN, kind)
        return self._value(expr, _PLAIN if is_open else place)

    def _value(self, expr: Expr, place: Hashable) -> Expr:
        if type(expr) is Var:
            return self._variable(expr, place)
        if place == _PLAIN and not isinstance(expr, tree.Compound):
            return expr
        kind = self._meet(place, place, expr.type)
        match expr:
            case Call() if not syntax.calls(expr, "__getitem__", "warn", *_COMPARISONS):
                pass
            case Const() | tree.Uninitialized():
                self._seen += (
                    [(place, expr.value)] if isinstance(expr, Const) and expr.type == INT else []
                )
                return expr if kind is expr.type else replace(expr, type=kind)
            case tree.Cast(inner) if (
                required(inner.type).kind in ENUMS and required(expr.type) == INT
            ):
                self._seen.append((place, required(inner.type).kind))
                inner = self._value(inner, _PLAIN)
                return inner if kind != expr.type else replace(expr, value=inner)
            case tree.Cast(inner) if (
                required(expr.type).kind in ENUMS and required(inner.type) == INT
            ):
                self._seen.append((own := next(self._fresh), required(expr.type).kind))
                return replace(expr, value=self._value(inner, own))
            case tree.Cast(inner) if required(inner.type) in (required(expr.type), types.NONE):
                return tree.Cast(self._value(inner, place), kind)
            case tree.MakeList(items) | tree.MakeTuple(items) if not kind.name:
                kinds = expr.type.args * (len(items) if kind.kind is Kind.LIST else 1)
                given = (
                    self._given(x, _part(place, kind, n), kinds[n]) for n, x in enumerate(items)
                )
                is_same = walk.are_same(parts := tuple(given), items) and kind == expr.type
                return expr if is_same else type(expr)(parts, kind)
            case tree.FunctionCall(_, name, operands):
                pairs = zip(operands, self._library[name].parameters, strict=True)
                given = (self._given(x, (name, y.variable.name), y.variable.type) for x, y in pairs)
                return replace(
                    expr, operands=tuple(given), type=self._meet(place, (name, ""), expr.type)
                )
            case Call(schema, [items, index]) if (
                items
                and index
                and syntax.calls(expr, "__getitem__")
                and items.type.kind is Kind.LIST
            ):
                return Call(schema, (self._value(items, place), self._value(index, _PLAIN)), kind)
            case Call() if syntax.calls(expr, *_COMPARISONS) and all(
                map(_holds_only_ints, walk.children(expr))
            ):
                own = next(self._fresh)
                return walk.map_children(expr, lambda x: self._value(x, own))
            case Call() if syntax.calls(expr, "warn"):
                return walk.map_children(expr, self._message)
        self._meet(place, _PLAIN, expr.type)
        return walk.map_children(expr, lambda x: self._value(x, _PLAIN))

    def _message(self, expr: Expr) -> Expr:
        """The text of an error or a warning, whose values Python writes, as for its author."""
        if expr.type == types.STR and syntax.calls(expr, "format", "add", "str"):
            return walk.map_children(expr, self._message)
        new = self._value(expr, next(self._fresh) if _holds_only_ints(expr) else _PLAIN)
        is_plain = new.type in (types.STR, INT)
        return new if is_plain else syntax.make_call("python::name", types.STR, of=new)


def _is_only_on_tensors(statement: Assign) -> bool:
    kinds = map(type, walk.operations(statement.value))
    variables = (statement.target, *walk.variables(statement.value))
    return all(map(syntax.is_tensor, variables)) and _CARRIERS.isdisjoint(kinds)


def _holds_only_ints(expr: Expr) -> bool:
    return types.innermost(required(expr.type)) in (INT, types.NONE)


def _part(place: Hashable, kind: Type, index: int) -> Hashable:
    """The items of a list have the list's place, and those of a tuple each their own."""
    return (place, index) if kind.kind is Kind.TUPLE and place != _PLAIN else place
