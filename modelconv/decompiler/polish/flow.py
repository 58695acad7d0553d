"""Gives `return` and `while` their usual form, once the variables have their names."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from modelconv.decompiler.effects import Effects
from modelconv.decompiler.simplify.branches import are_identical, simplify
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Function, If, Statement, Var


def straighten(function: Function, effects: Effects) -> Function:
    body = simplify(function.body, effects)
    return replace(function, body=_return_early(_test_in_place(body, walk.reads(body))))


def _return_early(block: Block) -> Block:
    """Return from the branches of a last `if`, where they only set what is returned."""
    match block[-2:]:
        case [If(condition, body, orelse), tree.Return(Var() as result) as last] if all(
            branch and result.name in walk.assignments(branch[-1:]) for branch in (body, orelse)
        ):
            body, orelse = (_return_early((*branch, last)) for branch in (body, orelse))
            return (*block[:-2], If(condition, body, ()), *orelse)
        case [Assign(target, value), tree.Return(Var() as result)] if target.name == result.name:
            return (*block[:-2], tree.Return(value))
        case [
            tree.Unpack(targets, tree.MethodCall() as call),
            tree.Return(tree.MakeTuple(items) as whole),
        ]:
            if items == targets and call.type == whole.type:
                return (*block[:-2], tree.Return(call))
    return block


def _test_in_place(block: Block, uses: Counter[str]) -> Block:
    """`while condition`, for a flag that is set to it before the loop and after each round."""
    done: list[Statement] = []
    for statement in block:
        statement = walk.map_blocks(statement, lambda inner: _test_in_place(inner, uses))
        match done[-1:], statement:
            case [Assign(flag, condition) as start], tree.While(Var() as tested, [*body, last]):
                if flag == tested and are_identical(start, last) and uses[flag.name] == 1:
                    done[-1] = tree.While(condition, tuple(body))
                    continue
        done.append(statement)
    return tuple(done)
