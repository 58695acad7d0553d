"""Gives `x[i] = 0` and `x[i] += y` back. The compiler made a copy from a tensor of each."""

from __future__ import annotations

import math
from collections import Counter

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.model import DType
from modelconv.script.analysis.effects import Effect
from modelconv.script.evaluate.plain import as_float32
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement, Var
from modelconv.script.operators import build

_BY_TENSORS = ("index", "index_put_")


def restore(function: Function, effects: Effects) -> Function:
    if not any(syntax.calls(x, "copy_", "index_put_") for x in walk.calls(function.body)):
        return function
    stores = _Stores(function, effects)
    body = syntax.replace_statements(function.body, stores.of)
    return function.having(walk.rewrite_block(body, stores.with_own_indices, leaves=False))


class _Stores:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._effects = effects
        self._uses, self._counts = walk.reads(function.body), syntax.definitions(function)
        assignments = (x for x in walk.statements(function.body) if isinstance(x, Assign))
        self._values: dict[Expr, Expr] = {
            x.target: x.value for x in assignments if self._counts[x.target.name] == 1
        }
        subscripts = (x for x in walk.calls(function.body) if syntax.calls(x, *_BY_TENSORS))
        lists = Counter(var for x in subscripts if isinstance(var := x.get("indices"), Var))
        # `x[mask] += y` reads one list twice, which no subscript can.
        self._shared: dict[Expr | None, Expr] = {
            var: made
            for var, count in lists.items()
            if isinstance(made := self._values.get(var), tree.MakeList)
            if 1 < count == self._uses[var.name] and self._is_fixed(made)
        }

    def with_own_indices(self, expr: Expr) -> Expr:
        if syntax.calls(expr, *_BY_TENSORS) and (made := self._shared.get(expr.get("indices"))):
            return expr.giving(indices=made)
        return expr

    def of(self, statement: Statement) -> Block | None:
        if isinstance(statement, Assign) and statement.target in self._shared:
            return ()
        if not isinstance(statement, tree.Evaluate) or not syntax.calls(statement.value, "copy_"):
            return None
        target, value, *_ = walk.children(statement.value)
        made = self._values.get(value, value)
        if syntax.updates(made) and self._are_one_view(walk.children(made)[0], target):
            return ()
        call = self._of_a_number(target, value)
        return (tree.Evaluate(call),) if call else None

    def _is_fixed(self, expr: Expr) -> bool:
        """Whether it has the same value wherever it is evaluated."""
        is_constant = self._effects.of(expr) is Effect.NONE
        return is_constant and all(self._counts[x.name] == 1 for x in walk.variables(expr))

    def _are_one_view(self, left: Expr, right: Expr) -> bool:
        whole = view = self._values.get(left, left)
        while syntax.calls(whole, *syntax.INDEXING):
            whole = walk.children(whole)[0]
        is_named = isinstance(whole, Var | tree.GetAttr)
        return is_named and view == self._values.get(right, right) and self._is_fixed(view)

    def _unshared(self, expr: Expr) -> Expr:
        """What makes the value, if nothing else reads it."""
        is_single = isinstance(expr, Var) and self._uses[expr.name] == 1
        return self._values.get(expr, expr) if is_single else expr

    def _of_a_number(self, target: Expr, value: Expr) -> Call | None:
        made = self._unshared(value)
        if syntax.calls(made, "to") and syntax.only_gives(made, "self", "dtype"):
            made = self._unshared(made["self"]) if _has_dtype_of(made, target) else made
        if not syntax.calls(made, "tensor") or not syntax.only_gives(made, "t", "dtype", "device"):
            return None
        if not self._is_fixed(number := walk.children(made)[0]):
            return None
        is_exact = number.type in (types.INT, types.BOOL) or _fits_any_float(
            syntax.constant(number)
        )
        if is_exact and _has_dtype_of(made, target):
            return build.today("fill_", target, number)
        if number.type != types.FLOAT or syntax.value(made, "dtype") != DType.float32.code:
            return None
        if is_exact:
            return build.today("fill_", target, number)
        # It went through float32, which a plain number would not.
        return build.today("copy_", target, made.giving(device=tree.Const("cpu", types.DEVICE)))


def _has_dtype_of(call: Call, tensor: Expr) -> bool:
    dtype = call.get("dtype")
    return syntax.calls(dtype, "prim::dtype") and dtype.operands[0] == tensor


def _fits_any_float(number: object) -> bool:
    """Whether float32 holds it exactly, and it overflows no float16."""
    if not isinstance(number, float):
        return False
    return math.isinf(number) or (abs(number) < 2**15 and as_float32(number) == number)
