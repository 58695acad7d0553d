"""Gives `return` and `while` their usual form, once the variables have their names."""

from __future__ import annotations

from collections import Counter
from functools import partial

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.simplify.branches import are_identical, boolean, simplify
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Function, If, Statement, Var


def straighten(function: Function, effects: Effects) -> Function:
    body = simplify(function.body, effects)
    body = syntax.rebuild(body, partial(_test_in_place, walk.reads(body)))
    return function.having(syntax.rebuild(_return_early(body), _return_value))


def _return_early(block: Block) -> Block:
    """Return from the branches of a last `if`, where they only set what is returned."""
    match block[-2:]:
        case [If(condition, body, orelse), tree.Return(Var() as result) as last] if all(
            syntax.leaves(x) or result.name in walk.assignments(x[-1:]) for x in (body, orelse)
        ):
            body, orelse = (
                x if syntax.leaves(x) else _return_early((*x, last)) for x in (body, orelse)
            )
            return (*block[:-2], If(condition, body, ()), *orelse)
        case [
            tree.Unpack(targets, tree.MethodCall() as call),
            tree.Return(tree.MakeTuple(items) as whole),
        ]:
            if items == targets and call.type == whole.type:
                return (*block[:-2], tree.Return(call))
    return block


def _return_value(done: list[Statement], last: Statement) -> Block | None:
    """One `return`, where the statement before only works out its value."""
    match done[-1:], last:
        case [Assign(target, value)], tree.Return(Var() as result) if target.name == result.name:
            done.pop()
            return _return_value(done, tree.Return(value)) or (tree.Return(value),)
        case [If(condition, [tree.Return(first)], [])], tree.Return(second):
            if found := boolean(condition, first, second):
                done.pop()
                return _return_value(done, tree.Return(found)) or (tree.Return(found),)
    return None


def _test_in_place(uses: Counter[str], done: list[Statement], loop: Statement) -> Block | None:
    """`while condition`, for a flag that is set to it before the loop and after each round."""
    match done[-1:], loop:
        case [Assign(flag, condition) as start], tree.While(Var() as tested, [*body, last]):
            is_last = syntax.CONTINUE not in walk.statements(tuple(body))
            if flag == tested and are_identical(start, last) and uses[flag.name] == 1 and is_last:
                done.pop()
                return (tree.While(condition, tuple(body)),)
    return None
