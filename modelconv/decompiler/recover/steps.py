"""Gives a module that only holds weights a `forward`, if one helper's calls are all their use.

Those are the quantized layers of a frozen model, whose root has all the code.
"""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.plan import Node, Plan
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Expr, Function, HelperCall, Var


def hand_down(plan: Plan) -> None:
    for owner in plan.nodes.values() if plan.program.rounds else ():
        for name, old in list(owner.methods.items()):
            steps = _steps(plan, owner, old)

            def called(expr: Expr, steps: dict[Expr, Node] = steps) -> Expr:
                if not isinstance(expr, HelperCall) or expr not in steps:
                    return expr
                module = syntax.module(steps[expr].path)
                return tree.MethodCall(module, "forward", expr.operands[:1], expr.type)

            new = old.having(walk.rewrite_block(old.body, called))
            if steps and are_alike(plan, old, new, opened=set(steps.values())):
                owner.methods[name] = new
            else:
                for node in steps.values():
                    node.methods.clear()


def _steps(plan: Plan, owner: Node, function: Function) -> dict[Expr, Node]:
    """The calls that take an input, literals and one submodule's tensors. That gets their code."""
    steps: dict[Expr, Node] = {}
    for call in walk.all_expressions(function.body):
        if not isinstance(call, HelperCall) or not call.operands:
            continue
        first, *rest = call.operands
        members = [syntax.member_of(x) for x in rest if syntax.constant(x) is syntax.UNKNOWN]
        paths = {member and member[0] for member in members}
        node = plan.nodes.get(paths.pop() or ()) if len(paths) == 1 else None
        if not node or node is owner or not node.path or not syntax.is_tensor(first):
            continue
        if not (node.methods or node.layer or node.children or node.original):
            x = Var("x", first.type)
            body = (tree.Return(replace(call, operands=(x, *rest))),)
            node.methods["forward"] = Function("forward", (tree.Parameter(x),), call.type, body)
            steps[call] = node
    return steps
