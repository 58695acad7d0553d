"""Undoes what the script compiler made of `and`, `or`, `return`, `break` and `continue`."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Expr, If, Statement, Var


def negation(condition: Expr) -> Expr:
    if syntax.calls(condition, "__not__"):
        return walk.children(condition)[0]
    return syntax.make_call("aten::__not__", types.BOOL, self=condition)


def _logical(word: str, left: Expr, right: Expr) -> Expr:
    return syntax.make_call(f"python::{word}", types.BOOL, left=left, right=right)


def simplify(block: Block, effects: Effects) -> Block:
    def add(done: list[Statement], statement: Statement) -> Block | None:
        if done and type(done[-1]) is not Assign and syntax.leaves((done[-1],)):
            return ()
        if not isinstance(statement, If):
            return None
        if done and (threaded := _thread(done[-1], statement)) is not None:
            done.pop()
            statement = threaded
        return _simplify_if(statement, effects)

    return syntax.rebuild(block, add)


def _simplify_if(statement: If, effects: Effects) -> Block:
    condition, body, orelse = statement.condition, statement.body, statement.orelse
    if isinstance(condition, tree.Const):
        return body if condition.value else orelse
    shared: Block = ()
    while body and orelse and are_identical(body[-1], orelse[-1]):
        shared, body, orelse = (body[-1], *shared), body[:-1], orelse[:-1]
    if not body and not orelse:
        return (tree.Evaluate(condition), *shared) if effects.writes(condition) else shared
    if not body:
        condition, body, orelse = negation(condition), orelse, ()
    match body, orelse:
        case [If(inner, inner_body, [])], []:
            return (If(_logical("and", condition, inner), tuple(inner_body), ()), *shared)
        case [*_], [If(second, same, rest)] if body == same and all(map(are_identical, body, same)):
            return (If(_logical("or", condition, second), body, rest), *shared)
        case [Assign(target, yes)], [Assign(other, no)] if target == other:
            if (value := boolean(condition, yes, no)) is not None:
                return (Assign(target, value), *shared)
    if condition is statement.condition and not shared:
        return (statement,)
    return (If(condition, body, orelse), *shared)


def are_identical(left: Statement, right: Statement) -> bool:
    # Equality alone takes 0.0 for -0.0.
    def literals(statement: Statement) -> list[str]:
        found = walk.all_expressions((statement,))
        return [repr(expr.value) for expr in found if isinstance(expr, tree.Const)]

    return left == right and literals(left) == literals(right)


def boolean(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    """`yes if condition else no`, where `and` and `or` can say it."""
    if not yes.type == no.type == types.BOOL or tree.Uninitialized in (type(yes), type(no)):
        return None
    # Release 1.0 repeats the condition where later ones write True or False.
    is_flag = isinstance(condition, Var)
    match (
        True if is_flag and yes == condition else syntax.constant(yes),
        False if is_flag and no == condition else syntax.constant(no),
    ):
        case True, False:
            return condition
        case False, True:
            return negation(condition)
        case True, _:
            return _logical("or", condition, no)
        case _, False:
            return _logical("and", condition, yes)
    return None


def _thread(first: Statement, second: If) -> If | None:
    """One `if` for two, where the branch taken in the first decides the second."""
    flag, yes, no = _on_flag(second)
    if not isinstance(first, If) or not isinstance(flag, Var):
        return None
    tested, *branches = _on_flag(first)
    known = (True, False) if tested == flag else (syntax.UNKNOWN,) * 2
    values = [_last_value(block, flag, start) for block, start in zip(branches, known, strict=True)]
    if values == [True, False]:
        return If(tested, branches[0] + yes, branches[1] + no)
    if values == [False, True]:
        return If(tested, branches[0] + no, branches[1] + yes)
    return None


def _on_flag(statement: If) -> tuple[Expr, Block, Block]:
    """The condition without a `not`, and the blocks for true and for false."""
    if syntax.calls(statement.condition, "__not__"):
        return negation(statement.condition), statement.orelse, statement.body
    return statement.condition, statement.body, statement.orelse


def _last_value(block: Block, variable: Var, at_start: object) -> object:
    for statement in reversed(block):
        if isinstance(statement, Assign) and statement.target.name == variable.name:
            return syntax.constant(statement.value)
        if variable.name in walk.assigned((statement,)):
            return syntax.UNKNOWN
    return at_start
