"""The device of the tensors that a method makes, which follows the weights."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.syntax import ModulePath
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function
from modelconv.script.operators import build


def asked_for_device(expr: Expr | None) -> tuple[ModulePath, str] | None:
    """The member whose device this is."""
    return syntax.member_of(walk.children(expr)[0]) if syntax.calls(expr, "prim::device") else None


def _first_weight(node: Node) -> Expr | None:
    for inner in node.walk():
        for name in inner.tensors:
            return tree.GetAttr(syntax.module(inner.path), name, types.TENSOR)
    return None


def moved_into(node: Node, function: Function) -> Function:
    """Make moved code take its device from its new module's weights, or else its input."""

    def own(expr: Expr) -> Expr:
        member = asked_for_device(expr)
        if member is None or member[0][: len(node.path)] == node.path:
            return expr
        return build.today("prim::device", _first_weight(node) or function.parameters[0].variable)

    return function.having(walk.rewrite_block(function.body, own, leaves=False))


def follow_inputs(plan: Plan) -> None:
    """Drop the device of `zeros_like` and the like, in a trace that was all on the CPU."""
    tensors = [tensor for node in plan.nodes.values() for tensor in node.tensors.values()]
    if not plan.is_traced or any((x.saved_device or x.device) != "cpu" for x in tensors):
        return

    def follow(expr: Expr) -> Expr:
        if isinstance(expr, Call) and asked_for_device(expr.get("device")):
            return expr.giving(device=None) if expr.short_name.endswith("_like") else expr
        return expr

    if any(map(asked_for_device, plan.operations())):
        plan.rewrite_expressions(follow)
