"""Drops the helper that shrinks a pooling kernel to its input, where the kernel surely fits."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TypeGuard

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.plan import Plan
from modelconv.script.evaluate.shapes.values import RULES, Misfit, Shaped
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Var
from modelconv.script.ir.types import Kind, required
from modelconv.script.operators.records import record

FITTED_KERNEL = "fitted_kernel"
_WINDOWED = re.compile(r"(?:conv|max_pool|avg_pool)([123])d")
# The sizes of a tensor's last axes, as far back as they are known.
Sizes = tuple[int, ...]


def drop_needless_fitting(plan: Plan, function: Function, effects: Effects) -> Function:
    if effects.shapes_change or FITTED_KERNEL not in plan.program.helpers:
        return function
    counts = walk.assignments(function.body)
    known: dict[str, Sizes] = {}

    def sizes(expr: Expr) -> Sizes:
        if isinstance(expr, Var):
            return known.get(expr.name, ())
        return _result(plan, expr, sizes(walk.children(expr)[0])) if _has_input(expr) else ()

    def unfitted(expr: Expr) -> Expr:
        if not isinstance(expr, tree.HelperCall) or expr.name != FITTED_KERNEL:
            return expr
        tensor, axes, kernel, _, dilation = expr.operands
        count = syntax.constant(axes)
        if not isinstance(count, int) or len(found := sizes(tensor)[-count:]) < count:
            return expr
        lengths = syntax.per_axis(syntax.constant(kernel), count)
        is_dense = syntax.per_axis(syntax.constant(dilation), count) == (1,) * count
        fits = lengths and all(length <= size for length, size in zip(lengths, found, strict=True))
        return kernel if fits and is_dense else expr

    body = []
    for statement in function.body:
        (statement,) = walk.rewrite_block((statement,), unfitted)
        if isinstance(statement, tree.Assign) and counts[statement.target.name] == 1:
            known[statement.target.name] = sizes(statement.value)
        body.append(statement)
    return replace(function, body=tuple(body))


def _has_input(expr: Expr) -> TypeGuard[Call]:
    return isinstance(expr, Call) and syntax.is_tensor(expr) and bool(walk.children(expr))


def _result(plan: Plan, call: Call, given: Sizes) -> Sizes:
    name = syntax.operator(call)
    if record(name.removesuffix("_")).has_rank("shape", "normalized"):
        return given
    if name in ("view", "reshape") and isinstance(shape := call.operands[1], tree.MakeList):
        last: Sizes = ()
        for size in map(syntax.constant, reversed(shape.items)):
            if not isinstance(size, int) or size < 0:
                break
            last = (size, *last)
        return last
    windowed = _WINDOWED.fullmatch(name)
    return _after_windows(plan, call, given, int(windowed[1])) if windowed else ()


def _after_windows(plan: Plan, call: Call, given: Sizes, count: int) -> Sizes:
    """By the evaluator's rule for the operator, on one channel."""
    names = (x.name for x in call.schema.arguments if required(x.type).kind is not Kind.TENSOR)
    operands: dict[str, object] = {name: syntax.value(call, name) for name in names}
    if syntax.UNKNOWN in operands.values() or len(given) < count:
        return ()
    if weight := plan.weight(call.get("weight")):
        operands |= {"weight": Shaped((1, 1, *weight.shape[2:])), "groups": 1}
    rule, x = RULES[call.short_name], Shaped((1, 1, *given[-count:]))
    try:
        result = rule(x, operands | {"op": call.short_name})
    except (Misfit, ArithmeticError, LookupError, TypeError, ValueError):
        return ()
    return result.shape[2:] if isinstance(result, Shaped) else ()
