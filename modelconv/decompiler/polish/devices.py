"""Gives a variable to a weight's device that a method asks for."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Expr, Function


def ask_once(function: Function, effects: Effects) -> Function:
    def is_asked(expr: Expr) -> bool:
        return syntax.calls(expr, "prim::device") and bool(effects.plan.weight(expr.operands[0]))

    asked = dict.fromkeys(filter(is_asked, walk.all_expressions(function.body)))
    if not asked or effects.shapes_change:
        return function
    names = {x: effects.plan.temporary(x.type, "device") for x in asked}
    body = walk.rewrite_block(function.body, lambda x: names[x] if is_asked(x) else x)
    return function.having((*(tree.Assign(names[x], x) for x in asked), *body))
