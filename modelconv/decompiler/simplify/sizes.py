"""The last sizes of tensors, as far as the code shows them, and what they make needless."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import cast

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.plan import Plan
from modelconv.script.evaluate.shapes.values import RULES, Misfit, Shaped
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind, required
from modelconv.script.operators.records import record

FITTED_KERNEL = "fitted_kernel"
_WINDOWED = re.compile(r"(?:conv|max_pool|avg_pool)([123])d")
# The axis of each operator's weight that gives the last size of its result.
_WIDTH_AXES = {"embedding": 1, "layer_norm": -1, "linear": 0}
# The sizes of a tensor's last axes, as far back as they are known.
Sizes = tuple[int, ...]


class Known:
    """Learns the sizes of each variable that is assigned once, from the statements in order."""

    def __init__(self, function: Function, effects: Effects) -> None:
        self._effects, self._counts = effects, syntax.definitions(function)
        self._variables: dict[str, Sizes] = {}

    def note(self, statement: Statement) -> None:
        if isinstance(statement, tree.Assign) and self._counts[statement.target.name] == 1:
            self._variables[statement.target.name] = self.of(statement.value)

    def of(self, expr: Expr) -> Sizes:
        plan = self._effects.plan
        if self._effects.shapes_change:
            return ()
        if isinstance(expr, Var):
            return self._variables.get(expr.name, ())
        if tensor := plan.weight(expr):
            return tensor.shape
        operands = walk.children(expr)
        if not (isinstance(expr, Call) and syntax.is_tensor(expr) and operands):
            return ()
        name = syntax.operator(expr).removesuffix("_")
        if name in _WIDTH_AXES and (shape := self.of(expr.get("weight") or syntax.NONE)):
            return (shape[_WIDTH_AXES[name]],) if shape[1:] or name == "layer_norm" else ()
        if name in ("view", "reshape") and isinstance(operands[1], tree.MakeList):
            sizes = map(syntax.constant, reversed(operands[1].items))
            last = takewhile(lambda size: isinstance(size, int) and size >= 0, sizes)
            return cast(Sizes, tuple(last)[::-1])
        if name in ("add", "div", "mul", "sub", "true_divide"):
            widest = max(max(self.of(operand)[-1:] for operand in operands), (1,))
            return widest if widest != (1,) else ()
        if windowed := _WINDOWED.fullmatch(name):
            return _after_windows(plan, expr, self.of(operands[0]), int(windowed[1]))
        return self.of(operands[0]) if record(name).has_rank("shape", "normalized") else ()


def drop_needless_fitting(function: Function, effects: Effects) -> Function:
    """Drop the helper that shrinks a pooling kernel to its input, where the kernel surely fits."""
    helpers = (x.name for x in walk.all_operations(function.body) if type(x) is tree.HelperCall)
    if FITTED_KERNEL not in helpers:
        return function
    known = Known(function, effects)

    def unfitted(expr: Expr) -> Expr:
        if not isinstance(expr, tree.HelperCall) or expr.name != FITTED_KERNEL:
            return expr
        tensor, axes, kernel, _, dilation = expr.operands
        count = syntax.constant(axes)
        if not isinstance(count, int) or len(found := known.of(tensor)[-count:]) < count:
            return expr
        lengths = syntax.per_axis(syntax.constant(kernel), count)
        is_dense = syntax.per_axis(syntax.constant(dilation), count) == (1,) * count
        fits = lengths and all(length <= size for length, size in zip(lengths, found, strict=True))
        return kernel if fits and is_dense else expr

    body: list[Statement] = []
    for statement in function.body:
        body += walk.rewrite_block((statement,), unfitted, tree.HelperCall)
        known.note(body[-1])
    return function.having(tuple(body))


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
