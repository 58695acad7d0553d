"""Arithmetic on sizes, which a trace does on 0-dim tensors, as arithmetic on plain numbers.

Plain numbers are faster, read better, and stay symbolic under `torch.export`.
"""

from __future__ import annotations

from dataclasses import replace

from modelconv.frozen import frozen
from modelconv.model import DTYPE_OF_CODE, DType
from modelconv.script.evaluate import plain
from modelconv.script.evaluate.fold import fold
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Statement
from modelconv.script.ir.types import Facts, Kind
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site

_WIDTHS = (DType.int64, DType.float32, DType.float64)
_ARITHMETIC = ("add", "sub", "mul", "div")
_WHOLE_DIVISIONS = ("floor_divide", "remainder")
_CONVERSIONS = ("Int", "IntImplicit", "Float", "FloatImplicit")
_AS_IT_IS = ("ScalarImplicit", "ImplicitTensorToNum")
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "Int"}
_FLOAT32_INTS = 2**24


@frozen
class _Number:
    """The value of a 0-dim tensor: an int for int64, and otherwise a float or an int."""

    value: Expr
    dtype: DType
    natural: bool = False  # never negative
    # The length of an axis, which is taken to be small enough for float32 to hold it exactly.
    is_size: bool = False
    # The value as an int and a power of two that divides it, where it is known to be exactly that.
    fraction: tuple[Expr, int] | None = None


def lower_sizes(site: Site) -> Function:
    names = [call.short_name for call in walk.calls(site.function.body)]
    nodes = map(type, walk.all_expressions(site.function.body))
    if "NumToTensor" not in names and tree.TensorConstant not in nodes:
        return site.function
    if (function := _without_writes(site)) is not site.function:
        site = Site(site.upgrade, function, site.owner)
    return site.rewritten(_Sizes(site).statement)


def _without_writes(site: Site) -> Function:
    """`n *= m` as `n * m`, where nothing else reads the size `n`."""
    sizes: set[int] = set()

    def is_whole(value: Expr | None) -> bool:
        facts = value.type.facts if value else Facts()
        return (facts.dtype, facts.rank) == (DType.int64, 0) or id(site.definition(value)) in sizes

    def change(statement: Statement) -> Statement:
        if not isinstance(statement, tree.Assign | tree.Evaluate):
            return statement
        if not isinstance(call := statement.value, Call):
            return statement
        name, other = call.short_name, call.get("other")
        if name == "NumToTensor" and call.type.facts.dtype is DType.int64:
            sizes.add(id(call))
        if not (sizes and other and is_whole(other)) or call.get("out"):
            return statement
        is_rounded = isinstance(build.literal(call.get("rounding_mode")), str)
        if name in ("add", "sub", "mul", *_WHOLE_DIVISIONS) or (name == "div" and is_rounded):
            sizes.update([id(call)] * is_whole(call.get("self")))
        if not name.endswith("_") or name[:-1] not in _ARITHMETIC:
            return statement
        if name == "div_" and not site.release.before("1.6"):
            return statement
        if id(site.aliases.sole_source(call["self"], call)) not in sizes:
            return statement
        sizes.add(id(call))
        return replace(statement, value=_restated(site, call, name[:-1], other))

    return site.rewritten(change)


def _restated(site: Site, call: Call, name: str, other: Expr) -> Expr:
    """The arithmetic `name` on the first operand of `call` and `other`, with its `alpha`."""
    scale = call.given("alpha")
    return replace(build.saved(site.release, name, call["self"], other, **scale), type=call.type)


class _Sizes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._numbers: dict[str, _Number] = {}

    def statement(self, statement: Statement) -> Statement:
        if not isinstance(statement, tree.Assign) or not isinstance(statement.value, Call):
            return statement
        call = statement.value
        is_number = call.short_name == "NumToTensor" or self._number(
            next(iter(call.operands), None)
        )
        if (
            is_number
            and self._site.aliases.is_fixed(statement.target)
            and (number := self._result(call))
        ):
            name = statement.target.name
            is_literal = isinstance(number.value, tree.Const)
            value = number.value if is_literal else self._site.bind(number.value, name)
            self._numbers[name] = replace(number, value=value)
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
        name = call.short_name
        if name in _CONVERSIONS and (number := self._number(call.operands[0])):
            is_int = name.startswith("Int")
            return _whole(number, "Int") if is_int else fold(today("Float", number.value))
        if name in _AS_IT_IS and (number := self._number(call.operands[0])):
            return number.value if number.dtype is DType.int64 else None
        other = call.get("other")
        is_plain = not call.get("out") and not call.get("rounding_mode")
        if name in _ARITHMETIC and isinstance(other, tree.Var) and is_plain:
            facts, number = call["self"].type.facts, self._number(other)
            if number and (facts.has_dims or (facts.floating and number.dtype is DType.int64)):
                # From 1.3 on, a floating 0-dim tensor gave integers its own dtype.
                if not self._site.release.before("1.3") and number.dtype is not DType.int64:
                    return None
                return _restated(self._site, call, name, number.value)
        return None

    def _result(self, call: Call) -> _Number | None:
        name = call.short_name
        first = call.operands[0] if call.operands else None
        if name == "NumToTensor" and first and self._site.aliases.is_fixed(first):
            source = self._site.definition(first)
            origin = source and source.short_name
            if origin in ("size", "numel", "dim"):
                return _Number(first, DType.int64, natural=True, is_size=origin != "numel")
        if call.type.kind is not Kind.TENSOR or call.get("out"):
            return None
        if not (number := self._number(first)):
            return None
        if name in ("detach", "clone", "contiguous"):
            return number
        if name == "to" or name.startswith("_cast_"):
            dtype = DTYPE_OF_CODE.get(code) if (code := _int(call.get("dtype"))) else None
            return self._cast(number, dtype or call.type.facts.dtype)
        if name in _ROUNDINGS:
            return _Number(_whole(number, _ROUNDINGS[name]), number.dtype, number.natural)
        if name == "neg":
            return _Number(today("neg", number.value), number.dtype)
        mode = build.literal(call.get("rounding_mode"))
        is_later = not self._site.release.before("1.5")
        if (is_later and name in _WHOLE_DIVISIONS) or not build.is_none(call.get("rounding_mode")):
            return self._whole_division(name, mode, number, self._number(call["other"]))
        if name in _ARITHMETIC and (call.get("alpha") is None or build.literal(call["alpha"]) == 1):
            return self._arithmetic(name, number, call["other"])
        return None

    def _whole_division(
        self, name: str, mode: object, a: _Number, b: _Number | None
    ) -> _Number | None:
        """`//` or `%` of two ints. For natural numbers every release and mode rounds alike."""
        if b is None or a.dtype is not DType.int64 or b.dtype is not DType.int64:
            return None
        natural = a.natural and b.natural
        if name == "remainder":
            return _Number(today(name, a.value, b.value), a.dtype, True) if natural else None
        # Before 1.13, `floor_divide` truncated.
        floors = name == "floor_divide" and not natural and not self._site.release.before("1.13")
        if natural or floors or mode == "floor":
            return _Number(today("floordiv", a.value, b.value), a.dtype, natural)
        if mode == "trunc":
            return _Number(_truncated_quotient(a, b), a.dtype)
        return None

    def _cast(self, number: _Number, dtype: DType | None) -> _Number | None:
        if dtype not in _WIDTHS:
            return None
        if dtype is DType.int64:
            return _Number(_whole(number, "Int"), dtype, number.natural, number.is_size)
        if dtype is DType.float32 and number.dtype is not dtype:
            if isinstance(number.value, tree.Const):
                return _literal_float32(number)
            if not number.is_size and not number.fraction:
                return _Number(self._rounded(number.value), dtype, number.natural)
        return replace(number, dtype=dtype)

    def _rounded(self, value: Expr) -> Expr:
        return self._site.helper("round_to_float32", fold(today("Float", value)))

    def _arithmetic(self, name: str, left: _Number, other: Expr) -> _Number | None:
        right = self._number(other)
        if right is None:
            return None
        dtype = max(left.dtype, right.dtype, key=_WIDTHS.index)
        if isinstance(other, tree.TensorConstant):  # it ran as a number, and so did not decide
            promoted = not self._site.release.before("1.3") and right.dtype is not DType.int64
            dtype = DType.float32 if promoted and left.dtype is DType.int64 else left.dtype
        if name == "div" and dtype is DType.int64 and not self._site.release.before("1.6"):
            dtype = DType.float32  # 1.6 itself raised
        a, b = self._cast(left, dtype), self._cast(right, dtype)
        if a is None or b is None:
            return None
        natural = a.natural and b.natural and name != "sub"
        if dtype is not DType.int64:
            return self._float_arithmetic(name, a, b, natural)
        if name != "div":
            return _Number(fold(today(name, a.value, b.value)), dtype, natural)
        self._site.note("integer_division", "integer division kept")
        if natural:
            return _Number(today("floordiv", a.value, b.value), dtype, natural)
        return _Number(_truncated_quotient(a, b), dtype)

    def _float_arithmetic(self, name: str, a: _Number, b: _Number, natural: bool) -> _Number | None:
        if fraction := _scaled_size(name, a, b):
            above, below = self._atom(fraction[0]), fraction[1]
            value = above if below == 1 else today("div", above, below)
            return _Number(value, a.dtype, natural, fraction=(above, below))
        if name == "div" and not build.literal(b.value) and not b.is_size:
            return None  # a tensor gave inf for a divisor of 0, where a number raises
        result: Expr = today(name, *(fold(today("Float", x.value)) for x in (a, b)))
        if a.dtype is DType.float32:
            result = self._rounded(result)
        return _Number(result, a.dtype, natural)


def _truncated_quotient(a: _Number, b: _Number) -> Expr:
    """It is exact below 2**53, and has no branch on a sign, which would fix a dynamic size."""
    return today("Int", today("div", a.value, b.value))


def _int(value: Expr | None) -> int | None:
    found = build.literal(value)
    return found if isinstance(found, int) else None


def _literal_float32(number: _Number) -> _Number | None:
    value = build.literal(number.value)
    if not isinstance(value, int | float) or not abs(value) < _FLOAT32_INTS:
        return None
    return _Number(build.expression(plain.as_float32(value)), DType.float32, number.natural)


def _scaled_size(name: str, a: _Number, b: _Number) -> tuple[Expr, int] | None:
    """A size scaled by a factor such as 2, 0.5 or 1.5, which floats compute without rounding."""
    size, other = (b, a) if name == "mul" and b.is_size else (a, b)
    value = build.literal(other.value)
    if name not in ("mul", "div") or not size.is_size or not isinstance(value, int | float):
        return None
    if not 1 / 256 <= value <= 256:
        return None
    above, below = value.as_integer_ratio()[:: 1 if name == "mul" else -1]
    is_exact = below & (below - 1) == 0 and (above <= 16 or above & (above - 1) == 0)
    if not is_exact:
        return None
    return (size.value if above == 1 else today("mul", size.value, above)), below


def _whole(number: _Number, rounding: str) -> Expr:
    """The value as an int. `rounding` is floor, ceil, or Int for towards zero."""
    if number.value.type.kind is Kind.INT:
        return number.value
    if number.fraction and rounding != "ceil":
        return today("floordiv", *number.fraction)
    return fold(today(rounding, number.value))
