"""Arithmetic on sizes, which a trace does on 0-dim tensors, as arithmetic on plain numbers.

Plain numbers are faster, read better, and stay symbolic under `torch.export`.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace

from modelconv.model import DTYPE_OF_CODE, DType, Release
from modelconv.script import build, tree, walk
from modelconv.script.build import today
from modelconv.script.facts.operators import short_name
from modelconv.script.site import Site
from modelconv.script.tree import Call, Expr, Function, Statement
from modelconv.script.typer.fold import fold
from modelconv.script.types import Kind

_WIDTHS = (DType.int64, DType.float32, DType.float64)
_ARITHMETIC = ("add", "sub", "mul", "div")
_CONVERSIONS = {"Int": "Int", "IntImplicit": "Int", "Float": "Float", "FloatImplicit": "Float"}
# No tensor is as long as this along one axis in practice, and float32 holds all ints up to it.
_FLOAT32_INTS = 2**24


@dataclass(frozen=True)
class _Number:
    """The value of a 0-dim tensor: an int for int64, and otherwise a float or an int."""

    value: Expr
    dtype: DType
    natural: bool = False  # never negative
    from_size: bool = False


def lower_sizes(site: Site) -> Function:
    return site.rewritten(_Sizes(site).statement)


class _Sizes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._numbers: dict[str, _Number] = {}

    def statement(self, statement: Statement) -> Statement:
        if not isinstance(statement, tree.Assign) or not isinstance(statement.value, Call):
            return statement
        call = statement.value
        if self._site.aliases.is_fixed(statement.target) and (number := self._result(call)):
            self._numbers[statement.target.name] = replace(number, value=self._atom(number.value))
            return statement
        return walk.map_expressions(statement, lambda _: self._use(call) or call)

    def _atom(self, value: Expr) -> Expr:
        return value if isinstance(value, tree.Var | tree.Const) else self._site.bind(value)

    def _number(self, operand: Expr | None) -> _Number | None:
        if isinstance(operand, tree.Var):
            return self._numbers.get(operand.name)
        value = self._site.upgrade.constant_number(operand)
        dtype = operand and operand.type.facts.dtype
        if value is None or dtype not in _WIDTHS:
            return None
        return _Number(build.expression(value), dtype, value >= 0)

    def _use(self, call: Call) -> Expr | None:
        """A call that takes such a tensor, with the number in its place."""
        name = short_name(call)
        if name in _CONVERSIONS and (number := self._number(call.operands[0])):
            return fold(today(_CONVERSIONS[name], number.value))
        other = call.get("other")
        if name in _ARITHMETIC and isinstance(other, tree.Var) and not call.get("out"):
            facts, number = call["self"].type.facts, self._number(other)
            if number and (facts.has_dims or (facts.floating and number.dtype is DType.int64)):
                scale = {"alpha": call["alpha"]} if call.get("alpha") else {}
                return replace(build.old(name, call["self"], number.value, **scale), type=call.type)
        return None

    def _result(self, call: Call) -> _Number | None:
        name = short_name(call)
        first = call.operands[0] if call.operands else None
        if name == "NumToTensor" and first and self._site.aliases.is_fixed(first):
            source = self._site.definition(first)
            is_size = source is not None and short_name(source) in ("size", "numel", "dim")
            return _Number(first, DType.int64, True, True) if is_size else None
        if call.type.kind is not Kind.TENSOR or call.get("out"):
            return None
        if not (number := self._number(first)):
            return None
        if name in ("detach", "clone", "contiguous"):
            return number
        if name == "to" or name.startswith("_cast_"):
            dtype = DTYPE_OF_CODE.get(code) if (code := _int(call.get("dtype"))) else None
            return self._cast(number, dtype or call.type.facts.dtype)
        if name in ("floor", "ceil") and number.dtype is not DType.int64:
            is_int = number.value.type.kind is Kind.INT
            return number if is_int else replace(number, value=today(name, number.value))
        if name == "trunc" and number.dtype is not DType.int64:
            return replace(number, value=fold(today("Int", number.value)))
        if name == "neg":
            return replace(number, value=today("neg", number.value), natural=False)
        if name in _ARITHMETIC and (call.get("alpha") is None or build.literal(call["alpha"]) == 1):
            return self._arithmetic(name, number, call["other"])
        return None

    def _cast(self, number: _Number, dtype: DType | None) -> _Number | None:
        if dtype not in _WIDTHS:
            return None
        value = number.value
        if dtype is DType.int64:
            value = fold(today("Int", value))
        elif dtype is DType.float32 and number.dtype is not dtype:
            if isinstance(value, tree.Const):
                return _literal_float32(number)
            if number.dtype is DType.float64:
                value = self._rounded(value)
            elif not number.from_size:
                value = self._rounded(today("Float", value))
        return _Number(value, dtype, number.natural, number.from_size)

    def _rounded(self, value: Expr) -> Expr:
        return self._site.helper("round_to_float32", fold(today("Float", value)))

    def _arithmetic(self, name: str, left: _Number, other: Expr) -> _Number | None:
        right = self._number(other)
        if right is None:
            return None
        dtype = max(left.dtype, right.dtype, key=_WIDTHS.index)
        if isinstance(other, tree.TensorConstant):  # it ran as a number, and so did not decide
            promoted = self._site.release >= Release.V1_3 and right.dtype is not DType.int64
            dtype = DType.float32 if promoted and left.dtype is DType.int64 else left.dtype
        a, b = self._cast(left, dtype), self._cast(right, dtype)
        if a is None or b is None:
            return None
        natural = a.natural and b.natural and name != "sub"
        if dtype is not DType.int64:
            if name == "div" and not build.literal(b.value):
                return None  # a tensor gave inf for a divisor of 0, where a number raises
            operands = [a.value, b.value]
            if name == "div":
                operands = [fold(today("Float", operand)) for operand in operands]
            value: Expr = today(name, *operands)
            if dtype is DType.float32 and not _is_exact(name, a, b):
                value = self._rounded(value)
            return _Number(value, dtype, natural)
        if name != "div":
            return _Number(fold(today(name, a.value, b.value)), dtype, natural)
        self._site.note("integer_division", "integer division kept")
        if natural:
            return _Number(today("floordiv", a.value, b.value), dtype, natural)
        return _Number(self._site.helper("divide_ints", a.value, b.value), dtype)


def _int(value: Expr | None) -> int | None:
    found = build.literal(value)
    return found if isinstance(found, int) else None


def _literal_float32(number: _Number) -> _Number | None:
    value = build.literal(number.value)
    if not isinstance(value, int | float) or not abs(value) < _FLOAT32_INTS:
        return None
    rounded = struct.unpack("f", struct.pack("f", value))[0]
    return _Number(build.expression(rounded), DType.float32, number.natural)


def _is_exact(name: str, a: _Number, b: _Number) -> bool:
    """Whether float32 holds the result: a size, scaled by a factor such as 2, 0.5 or 1.5."""
    size, factor = (b, a) if name == "mul" and b.from_size else (a, b)
    value = build.literal(factor.value)
    if not size.from_size or not isinstance(value, int | float) or not 0 < value < 256:
        return False
    numerator, _ = float(value).as_integer_ratio()
    is_power_of_two = numerator & (numerator - 1) == 0
    return is_power_of_two if name == "div" else name == "mul" and numerator <= 16
