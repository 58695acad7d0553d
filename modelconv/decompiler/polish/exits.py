"""Puts back `return`, `break` and `continue`, which the script compiler turned into flags.

The flags are followed through the branches. Where their values lead from the end of a branch
straight to an exit, that branch takes the exit itself. The others then agree on the flags, whose
tests fold away.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.polish import iteration
from modelconv.decompiler.polish.nesting import nest
from modelconv.decompiler.simplify.branches import negation
from modelconv.decompiler.simplify.settling import settled
from modelconv.decompiler.syntax import BREAK, CONTINUE, JUMPS
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Const, Expr, Function, If, Statement, Var

_MAX_ROUNDS = 6
# How many statements a way to an exit may pass.
_REACH = 80
_AND, _OR = ("python::and", "__and__"), ("python::or", "__or__")
# Each variable that has a value: a literal, a placeholder, the variable that it copies, or itself.
_Values = dict[str, Expr]


class _Rest(NamedTuple):
    """What follows a place: the rest of its block, and then what follows that block."""

    block: Block
    start: int = 0
    # The loop or the `with` whose body it is.
    of: Statement | None = None
    outer: _Rest | None = None


def restore(function: Function, effects: Effects) -> Function:
    for _ in range(_MAX_ROUNDS if any(map(walk.blocks, function.body)) else 0):
        before, function = function, iteration.restore(function, effects)
        given: _Values = {x.variable.name: x.variable for x in function.parameters}
        body, _ = _follow(_Rest(function.body), given)
        if (body := syntax.rebuild(body, _as_guard)) == before.body:
            return before
        function = nest(settled(effects.plan, function.having(body), effects), effects)
    return function


def _as_guard(_: object, statement: Statement) -> Block | None:
    """Drop the `else` after a branch that leaves."""
    if not isinstance(statement, If) or not statement.orelse:
        return None
    condition, body, orelse = statement.condition, statement.body, statement.orelse
    is_long = len(walk.statements(body)) > 2 * len(walk.statements(orelse)) + 6
    if syntax.leaves(orelse) and is_long:
        return If(negation(condition), orelse, ()), *body
    return (If(condition, body, ()), *orelse) if syntax.leaves(body) else None


def _follow(here: _Rest, values: _Values) -> tuple[Block, _Values | None]:
    """The block with what is known put in, and what is known at its end, if that is reached."""
    done: list[Statement] = []
    for index, statement in enumerate(here.block):
        rest = here._replace(start=index + 1)
        match statement := _with_literals(statement, values):
            case Assign(target, value) if _are_one(_resolved(value, values), target):
                continue
            case If(condition, body, orelse):
                sides = ((body, True), (orelse, False))
                ends = [_branch(x, _given(condition, holds, values), rest) for x, holds in sides]
                done.append(If(condition, ends[0][0], ends[1][0]))
                if not (reached := [end for _, end in ends if end is not None]):
                    return tuple(done), None
                values = _joined(*reached)
                continue
            case tree.For() | tree.While() | tree.With():
                changing = _changed_in(statement, values)
                _forget(values, changing)
                inner, _ = _follow(_Rest(statement.body, 0, statement, rest), dict(values))
                statement = replace(statement, body=inner)
            case tree.Return() if statement == BREAK:
                done += _way_out(rest._replace(start=index), values) or [statement]
                return tuple(done), None
            case tree.Return() | tree.Raise():
                return (*done, statement), None
            case _:
                _assign(statement, values)
        done.append(statement)
    return tuple(done), values


def _branch(block: Block, values: _Values | None, rest: _Rest) -> tuple[Block, _Values | None]:
    if values is None:
        return (), None
    block, end = _follow(_Rest(block, outer=rest), values)
    way = None if end is None else _way_out(rest, end)
    return ((*block, *way), None) if way else (block, end)


def _way_out(rest: _Rest | None, values: _Values) -> Block | None:
    """The copies on the way to an exit and that exit, if known flags lead there."""
    values, done = dict(values), list[Statement]()
    # What to do if no `return` is reached.
    way: Block | None = None
    has_decided = has_skipped = has_left = False
    for _ in range(_REACH):
        if rest is None:
            break
        if rest.start == len(rest.block):
            if rest.of is not None:
                is_round = has_skipped and not (has_left or isinstance(rest.of, tree.With))
                return (*done, CONTINUE) if is_round else way
            rest = rest.outer
            continue
        old, rest = rest.block[rest.start], rest._replace(start=rest.start + 1)
        match statement := walk.map_expressions(old, lambda x: _resolved(x, values)):
            case If(Const(holds), body, orelse):
                has_decided = True
                has_skipped |= not all(map(_is_trivial, walk.statements(orelse if holds else body)))
                rest = _Rest(body if holds else orelse, outer=rest)
            case Assign(_, value) if _is_atom(value):
                has_decided |= _is_logic(walk.expressions(old)[0])
                _assign(statement, values)
                done.append(statement)
            case tree.Return() if statement in JUMPS and not has_left:
                way = (*done, statement) if has_decided else None
                while rest and rest.of is None:
                    rest = rest.outer
                if statement == CONTINUE or not rest or isinstance(rest.of, tree.With):
                    break
                rest, has_decided, has_left = rest.outer, False, True
            case tree.Return(value) if has_decided and statement not in JUMPS:
                return (*done, statement) if all(map(_is_atom, syntax.parts(value))) else way
            case _:
                break
    return way


def _is_atom(expr: Expr) -> bool:
    return isinstance(expr, Var | Const | tree.Uninitialized)


def _is_logic(expr: Expr) -> bool:
    return expr.type == types.BOOL and syntax.calls(expr, "__not__", *_AND, *_OR)


def _is_trivial(statement: Statement) -> bool:
    is_simple = isinstance(statement, Assign | If) or statement in JUMPS
    return is_simple and all(
        _is_atom(x) or _is_logic(x) for x in walk.all_expressions((statement,))
    )


def _resolved(expr: Expr, values: _Values) -> Expr:
    """With what is known of its flags and copies."""
    if isinstance(expr, Var):
        return values.get(expr.name, expr)
    if not _is_logic(expr):
        return expr
    expr = walk.map_children(expr, lambda x: _flag(x, values))
    match operands := walk.children(expr):
        case [Const(value)]:
            return Const(not value, types.BOOL)
        case [Const(value) as known, other] | [other, Const(value) as known]:
            if bool(value) == syntax.calls(expr, *_AND):
                return other
            is_skipped = known is operands[0] and syntax.operator(expr).startswith("python::")
            return known if is_skipped or _is_atom(other) else expr
    return expr


def _flag(expr: Expr, values: _Values) -> Expr:
    found = _resolved(expr, values)
    return expr if isinstance(found, tree.Uninitialized) else found


def _with_literals(statement: Statement, values: _Values) -> Statement:
    """With the source of each copy, and the literals that it tests, copies or returns."""

    def source(expr: Expr) -> Expr:
        found = values.get(expr.name) if isinstance(expr, Var) else None
        return Var(found.name, expr.type) if isinstance(found, Var) else expr

    def known(expr: Expr) -> Expr:
        found = _flag(expr, values) if isinstance(statement, Assign | If | tree.Return) else expr
        return walk.rewrite(
            expr if isinstance(found, Var) and isinstance(expr, Var) else found, source
        )

    # The test of a loop is made again after its variables have changed.
    return (
        statement if isinstance(statement, tree.While) else walk.map_expressions(statement, known)
    )


def _given(condition: Expr, holds: bool, values: _Values) -> _Values | None:
    """What is known where the condition has this value. None if it cannot have it."""
    if isinstance(condition, Const):
        return dict(values) if bool(condition.value) == holds else None
    if syntax.calls(condition, "__not__"):
        return _given(negation(condition), not holds, values)
    if not (isinstance(condition, Var) and condition.type == types.BOOL):
        return dict(values)
    flag, known = _flag(condition, values), Const(holds, types.BOOL)
    return {name: known if _are_one(value, flag) else value for name, value in values.items()}


def _assign(statement: Statement, values: _Values) -> None:
    value = _resolved(statement.value, values) if isinstance(statement, Assign) else None
    _forget(values, targets := walk.targets(statement))
    if value and _is_atom(value) and not _are_one(value, targets[0]):
        values[targets[0].name] = value


def _forget(values: _Values, variables: Iterable[Var]) -> None:
    for variable in variables:
        for name, value in values.items() if variable.name in values else ():
            if _are_one(value, variable):
                values[name] = Var(name, value.type)
        values[variable.name] = variable


def _changed_in(statement: Statement, values: _Values) -> list[Var]:
    """The variables that it may give another value than they have."""
    return [
        target
        for inner in walk.statements((statement,))
        for target in walk.targets(inner)
        if not (isinstance(inner, Assign) and _is_literal(inner.value, values.get(target.name)))
    ]


def _are_one(left: Expr | None, right: Expr) -> bool:
    """Whether they are one variable, be it known to hold no None in one of them."""
    return isinstance(left, Var) and isinstance(right, Var) and left.name == right.name


def _is_literal(value: Expr, other: Expr | None) -> bool:
    return isinstance(value, Const) and value == other and repr(value) == repr(other)


def _joined(first: _Values, second: _Values | None = None) -> _Values:
    if second is None:
        return first
    joined: _Values = {}
    for name in first.keys() & second.keys():
        left, right = first[name], second[name]
        left, right = (right, left) if isinstance(left, tree.Uninitialized) else (left, right)
        # A placeholder is never read, so it may as well be the other branch's literal.
        is_free = isinstance(right, tree.Uninitialized) and not isinstance(left, Var)
        is_same = left is right or _is_literal(left, right) or _are_one(left, right)
        joined[name] = left if is_free or is_same else Var(name, left.type)
    return joined
