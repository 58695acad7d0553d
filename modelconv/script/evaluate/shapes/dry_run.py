"""Steps through the code with shapes for tensors, until it ends or two sizes do not fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from modelconv import limits, model
from modelconv.model import DType
from modelconv.script.evaluate.machine import Machine, OutOfBudgetError, RaisedError, Scope
from modelconv.script.evaluate.shapes import dtypes, numbers, views
from modelconv.script.evaluate.shapes.values import (
    RULES,
    UNKNOWN,
    Literal,
    Misfit,
    Repairs,
    Rule,
    Shaped,
    Written,
    same,
)
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Program, Statement
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators.records import record

_BUDGET = 150_000
# The arguments in which a trace writes down the sizes of its example.
SIZE_ARGUMENTS = frozenset(("size", "shape", "sizes", "end", "output_size", "repeats", "length"))
_CANNOT_TELL = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# It runs on the CPU, without gradients, on dense tensors.
_SETTINGS: dict[str, object] = {
    **dict.fromkeys(("is_grad_enabled", "is_autocast_enabled", "is_autocast_cpu_enabled"), False),
    **dict.fromkeys(("is_cuda", "is_nested", "is_sparse", "is_sparse_csr", "is_quantized"), False),
    **dict.fromkeys(("device", "type"), "cpu"),
    **dict.fromkeys(("requires_grad", "has_torch_function"), False),
    "layout": 0,
}


class _Lost(Exception):
    """What follows cannot be told."""


@cache
def _rule(name: str) -> Rule | None:
    name = name if name.endswith("__") else name.removesuffix("_")
    by_rank = {
        ("shape",): views.unchanged,
        ("shape", "broadcast"): views.elementwise,
        ("reduced",): views.reduced,
    }
    known = (rule for words, rule in by_rank.items() if record(name).has_rank(*words))
    return RULES.get(name) or next(known, None)


class DryRun(Machine):
    """One call of the root's `forward`. A branch on an unknown value goes the way of `guess`."""

    def __init__(
        self, program: Program, arguments: list[object], repairs: Repairs, guess: bool = False
    ) -> None:
        super().__init__(program, _BUDGET)
        # How many statements it has come.
        self.steps = 0
        self.misfit: Misfit | None = None
        self.guessed = False
        # The first thing that it could not follow, in words.
        self.obstacle = ""
        self._repairs, self._guess = repairs, guess
        self._compared = (0, 0)
        self._line = 0
        try:
            self.call_method(self.module(()), "forward", arguments)
        except Misfit as misfit:
            # Its frames would keep this run, and so the whole program, until a collection.
            self.misfit, misfit.__context__ = misfit.with_traceback(None), None
        except RaisedError:
            self.misfit = Misfit(*self._compared, is_raise=True)
        except (OutOfBudgetError, RecursionError):
            self._meet("code that runs too long")
        except (_Lost, *_CANNOT_TELL):
            self._meet("a value that only a real run can tell")

    def _meet(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def tensor(self, saved: model.Tensor) -> Shaped:
        return Shaped(saved.shape, saved.dtype, saved=saved)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, Shaped)

    def knows(self, value: object) -> bool:
        return value is not UNKNOWN

    def statement(self, statement: Statement, scope: Scope) -> tuple[Any] | None:
        self.steps += 1
        if self.selves[-1]:
            self._line = getattr(statement, "line", 0) or self._line
        return Machine.statement(self, statement, scope)

    def holds(self, condition: Any, statement: tree.If | tree.While) -> bool:
        if condition is not UNKNOWN:
            return bool(condition)
        if isinstance(statement, tree.While):
            raise _Lost
        raises = [bool(x) and isinstance(x[-1], tree.Raise) for x in walk.blocks(statement)]
        # Our helpers branch on dtypes and strides, and give the same shapes either way.
        if any(raises) or self.selves[-1] is None:
            return raises[1]
        self.guessed = True
        return self._guess

    def item(self, whole: Any, index: int, kind: Type) -> Any:
        return UNKNOWN if whole is UNKNOWN else whole[index]

    def items(self, whole: Any, targets: Sequence[tree.Var]) -> Sequence[Any]:
        if whole is UNKNOWN:
            return [UNKNOWN] * len(targets)
        if len(whole) < len(targets):
            self._compared = len(whole), len(targets)
            self._lacks(whole, len(whole))
        return super().items(whole, targets)

    def to_list(self, tensor: Any) -> Any:
        return UNKNOWN

    def value(self, expr: tree.Expr, scope: Scope) -> Any:
        if type(expr) is tree.Var:
            return scope[expr.name]
        if type(expr) is tree.Const:
            return self.constant(expr)
        found = Machine.value(self, expr, scope)
        if type(expr) is tree.TensorConstant and not found.shape:  # These are no weights.
            return replace(found, number=(found.saved.numbers() or [None])[0])
        return found

    def has_type(self, value: Any, kind: Type) -> Any:
        return UNKNOWN if value is UNKNOWN else super().has_type(value, kind)

    def constant(self, const: tree.Const) -> Any:
        is_own_number = type(const.value) is int and self.selves[-1]
        return Written(const.value) if is_own_number else Machine.constant(self, const)  # type: ignore[arg-type]

    def compute(self, call: Call, operands: list[Any]) -> Any:
        if call.short_name in _COMPARISONS and all(isinstance(x, int) for x in operands):
            self._compared = (int(operands[0]), int(operands[1]))
        try:
            return Machine.compute(self, call, operands)
        except RaisedError:
            self._lacks(operands[0], operands[-1])
            raise

    def _lacks(self, container: object, key: object) -> None:
        """Tell the search that an argument needs another item."""
        if name := getattr(container, "argument", ""):
            raise Misfit(lacks=(name, key))

    def operator(self, call: Call, operands: list[Any]) -> object:
        name = call.short_name or call.schema.name
        if name in _SETTINGS and call.type.kind is not Kind.TENSOR:
            return _SETTINGS[name]
        written = call.written
        changes_container = written and any(x.type.kind is not Kind.TENSOR for x in written)
        named = self._named(call, operands)
        try:
            if (rule := _rule(name)) is None or changes_container:
                raise LookupError(name)
            result = rule(operands[0], named)
        except _CANNOT_TELL:
            result = UNKNOWN
            if call.type.holds(Kind.TENSOR) or changes_container:
                self._meet(f"`{name}`")
        if changes_container or record(call.schema.name).effect == "reshapes" or _is_absurd(result):
            self._meet(f"`{name}`")
            raise _Lost
        if not isinstance(result, Shaped):
            return result
        result = numbers.with_number(dtypes.with_dtype(result, named), operands[0], named)
        if written[:1] == call.operands[:1]:
            same(*zip(result.shape[::-1], (*operands[0].shape[::-1], 0), strict=False))
        if call.type.kind is not Kind.TUPLE:
            return result
        # The indices that come with values have their shape.
        return result, *[Shaped(result.shape, DType.int64)] * (len(call.type.args) - 1)

    def _named(self, call: Call, operands: list[Any]) -> dict[str, Any]:
        named = dict(zip(call.schema.positions, operands, strict=False))
        named["op"] = call.schema.short_name.removesuffix("_")
        for name in SIZE_ARGUMENTS.intersection(named):
            if isinstance(value := named[name], list):
                named[name] = [self._size(size, call, index) for index, size in enumerate(value)]
            else:
                named[name] = self._size(value, call, 0)
        return named

    def _size(self, size: Any, call: Call, index: int) -> Any:
        if not isinstance(size, Written) or size < 1:
            return size
        path = next(x.type.names for x in reversed(self.selves) if x and x.type.kind is Kind.MODULE)
        key = (int(size), call.short_name, index)
        literal = Literal(self._repairs.get(key, size))
        literal.key, literal.path, literal.line = key, path, self._line
        return literal


def _is_absurd(value: object) -> bool:
    if type(value) is not Shaped or not value.shape:
        return False
    return len(value.shape) > limits.MAX_RANK or max(value.shape) >= 2**63
