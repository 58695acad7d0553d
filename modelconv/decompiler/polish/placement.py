"""The device and the dtype of the tensors that a method makes, which follow the weights."""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.polish.effects import Effects
from modelconv.decompiler.polish.idioms import weight
from modelconv.decompiler.syntax import ModulePath
from modelconv.model import FLOATING_DTYPES
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function
from modelconv.script.ir.types import Kind, required
from modelconv.script.operators import build


def asked_for_device(expr: Expr | None) -> tuple[ModulePath, str] | None:
    """The member whose device this is."""
    return syntax.member_of(walk.children(expr)[0]) if syntax.calls(expr, "prim::device") else None


def _first_weight(node: Node, floating: bool = False) -> Expr | None:
    for inner in node.walk():
        for name, tensor in inner.tensors.items():
            if tensor.dtype in FLOATING_DTYPES or not floating:
                return tree.GetAttr(syntax.module(inner.path), name, types.TENSOR)
    return None


def _rewritten(function: Function, change: walk.Rewrite) -> Function:
    return replace(function, body=walk.rewrite_block(function.body, change))


def moved_into(node: Node, function: Function) -> Function:
    """Code that is cut out of a trace asks its new module for the device, or else its input."""

    def own(expr: Expr) -> Expr:
        member = asked_for_device(expr)
        if member is None or member[0][: len(node.path)] == node.path:
            return expr
        return build.today("prim::device", _first_weight(node) or function.parameters[0].variable)

    return _rewritten(function, own)


def follow_weights(plan: Plan) -> None:
    """Where a trace names the one floating dtype of all its weights, write the weights' dtype.

    That changes nothing until the model is cast. A script's dtypes are its author's choice.
    """
    tensors = [tensor for node in plan.nodes.values() for tensor in node.tensors.values()]
    dtypes = {tensor.dtype for tensor in tensors} & FLOATING_DTYPES
    if len(dtypes) != 1 or not _is_traced(plan):
        return
    code = dtypes.pop().code
    on_cpu = all((tensor.saved_device or tensor.device) == "cpu" for tensor in tensors)

    def follow(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        if on_cpu and expr.short_name.endswith("_like") and asked_for_device(expr.get("device")):
            expr = expr.giving(device=None)
        dtype = expr.get("dtype")
        is_baked = (
            dtype and required(dtype.type).kind is Kind.DTYPE and syntax.constant(dtype) == code
        )
        # A view under another dtype reads the same bytes.
        if is_baked and expr.short_name != "view" and (first := _first_weight(node, floating=True)):
            return expr.giving(dtype=build.today("prim::dtype", first))
        return expr

    for node in plan.nodes.values():
        for name, function in node.methods.items():
            found = walk.all_expressions(function.body)
            if any(isinstance(expr, Call) and expr.get("dtype") for expr in found):
                node.methods[name] = _rewritten(function, follow)
    plan.forget()


def _is_traced(plan: Plan) -> bool:
    if any(node.finals for node in plan.nodes.values()) or plan.members_set():
        return False
    return not any(walk.blocks(each) for function in plan.functions() for each in function.body)


def ask_once(plan: Plan, function: Function, effects: Effects) -> Function:
    """Give a variable to a weight's device or dtype that is asked for."""

    def is_asked(expr: Expr) -> bool:
        if not syntax.calls(expr, "prim::device", "prim::dtype"):
            return False
        return weight(plan, walk.children(expr)[0]) is not None and not effects.shapes_change

    asked = dict.fromkeys(filter(is_asked, walk.all_expressions(function.body)))
    names = {x: plan.temporary(x.type, syntax.operator(x).removeprefix("prim::")) for x in asked}
    if not names:
        return function
    function = _rewritten(function, lambda x: names.get(x, x) if is_asked(x) else x)
    asking = (tree.Assign(variable, expr) for expr, variable in names.items())
    return replace(function, body=(*asking, *function.body))
