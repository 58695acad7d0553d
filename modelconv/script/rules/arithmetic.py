"""The dtype of add, sub, mul and div.

Up to 1.2, tensors with dimensions decided it and had to agree. Failing those, 0-dim tensors did.
Numbers never did. Every operand was cast to it first. 1.3 brought today's promotion, but integers
were still divided as integers until 1.5. 1.6 refused to divide them. Floor division
rounded towards zero until 1.12.
"""

from __future__ import annotations

from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_inexact, is_integral, number_of, source_of
from modelconv.script.rules.rule import rule

_ARITHMETIC = "add sub mul div rsub add_ sub_ mul_ div_"
_KEEP_COUNTS = frozenset("NumToTensor Int add mul floor_divide floordiv remainder detach".split())


def _operands(call: Call) -> tuple[Expr, Expr] | None:
    """Both operands, unless the call is about plain numbers or lists."""
    first = call.get("self")
    return (first, call["other"]) if first and first.type.kind is Kind.TENSOR else None


def cast_number(number: Expr, like: Expr, site: Site) -> Expr | None:
    """`number` in the dtype of the tensor `like`, or None if it acts as it is."""
    facts = like.type.facts
    if facts.floating:
        return None
    if DType.bool not in facts.dtypes or site.release.before("1.2"):
        if number.type.kind is Kind.INT:
            return None
        value = build.literal(number)
        integers = facts.dtypes.isdisjoint(FLOATING_DTYPES)
        if isinstance(value, float) and 0 < abs(value) < 2**53 and (integers or value % 1 == 0):
            return build.expression(int(value))
    return site.helper("cast_number", number, like)


def _with_other(call: Call, other: Expr) -> Call:
    """The old call with another second operand, which may change its overload."""
    return build.old(call.schema.name, call["self"], other, **call.given("alpha", "out"))


@rule("", _ARITHMETIC, "1.0-", takes_out=True)
def traced_number(call: Call, site: Site) -> Expr | None:
    """Pass a 0-dim constant in second place as the number that it was traced from and ran as."""
    if not (operands := _operands(call)) or call.get("out") or call.get("rounding_mode"):
        return None
    number = site.upgrade.constant_number(operands[1])
    if number is None:
        return None
    facts = operands[0].type.facts
    ran_as_tensor = call.schema.mutates or call.schema.name == "aten::rsub"
    if ran_as_tensor and not (facts.floating and facts.has_dims):
        return None
    return _with_other(call, build.expression(number))


@rule(
    "multiplier of a sum cast to the tensor's dtype",
    "add sub rsub add_ sub_",
    "1.0-1.2",
    takes_out=True,
)
def alpha_dtype(call: Call, site: Site) -> Expr | None:
    alpha = call.get("alpha")
    if not (operands := _operands(call)) or alpha is None or alpha.type.kind is Kind.INT:
        return None
    if all(x.type.kind is not Kind.TENSOR or x.type.facts.floating for x in operands):
        return None
    if build.literal(alpha) == 1:
        return call.giving(alpha=build.expression(1))
    first, second = operands
    if second.type.kind is Kind.TENSOR:
        both = site.bind(site.helper("cast_operands", first, second))
        first, second = site.bind(build.item(both, 0)), site.bind(build.item(both, 1))
        second = site.bind(today("to", second, today("result_type", first, second)))
    else:
        second = site.bind(site.helper("cast_number", second, first))
    name = call.schema.name
    if name == "aten::rsub":
        name, first, second = "aten::sub", second, first
    scaled = today("mul", second, site.helper("cast_number", alpha, second))
    return today(name, first, scaled, **call.given("out"))


@rule("integer division kept", "div div_", "1.0-1.5", takes_out=True)
def integer_division(call: Call, site: Site) -> Expr | None:
    if not (operands := _operands(call)):
        return None
    first, second = operands
    promotes = not site.release.before("1.3")
    if _is_true_division(first, second, promotes):
        return None
    if call.schema.mutates and not promotes:
        second = _in_dtype_of(first, second, site)
    known = first.type.facts.dtype is DType.int64
    if known and (second.type.kind is Kind.INT or second.type.facts.dtype is DType.int64):
        return today(call.schema.name, first, second, rounding_mode="trunc", **call.given("out"))
    if second.type.kind is not Kind.TENSOR:
        if promotes and second.type.kind is Kind.INT and not call.schema.mutates:
            return site.helper("divide_by_int", first, second)
        if promotes:
            second = today("prim::NumToTensor", second)
        elif call.schema.mutates:
            second = site.helper("cast_number", second, first)
        else:
            return site.helper("divide_by_number", first, second)
    if call.schema.name == "aten::div_":
        return site.helper("divide_", first, second)
    quotient = site.helper("divide" if promotes else "old_div", first, second)
    if out := call.get("out"):
        result = site.bind(quotient)
        return today("copy_", today("resize_", out, today("size", result)), result)
    return quotient


def _is_true_division(first: Expr, second: Expr, promotes: bool) -> bool:
    if promotes:
        return any(x.type.kind is Kind.FLOAT or is_inexact(x) for x in (first, second))
    if second.type.kind is not Kind.TENSOR:
        return first.type.facts.floating
    return _is_floating(first, second)


def _is_floating(first: Expr, second: Expr) -> bool:
    """Whether the old dtype of two tensors is sure to be floating, and so is today's."""
    left, right = first.type.facts, second.type.facts
    return (left.floating and (left.has_dims or right.floating or right.rank == 0)) or (
        right.floating and (right.has_dims or left.rank == 0)
    )


def _in_dtype_of(first: Expr, second: Expr, site: Site) -> Expr:
    if second.type.kind is not Kind.TENSOR:
        return cast_number(second, first, site) or second
    dtype = first.type.facts.dtype
    return second if dtype and dtype is second.type.facts.dtype else today("type_as", second, first)


@rule(
    "operands cast to the old dtype", "add sub mul rsub add_ sub_ mul_", "1.0-1.2", takes_out=True
)
def operand_dtype(call: Call, site: Site) -> Expr | None:
    if not (operands := _operands(call)):
        return None
    first, second = operands
    if second.type.kind is not Kind.TENSOR:
        number = cast_number(second, first, site)
        return number and _with_other(call, number)
    left, right = first.type.facts, second.type.facts
    agree = (
        _is_floating(first, second)
        or (left.has_dims and right.has_dims)
        or (left.dtype is not None and left.dtype is right.dtype)
    )
    if agree or (call.schema.mutates and left.floating):
        return None
    if left.has_dims or call.schema.name.endswith("_"):
        return call.giving(other=today("type_as", second, first))
    if right.has_dims:
        return call.giving(self=today("type_as", first, second))
    if left.rank == right.rank == 0:
        return None
    name = call.schema.name.removeprefix("aten::")
    if name != "rsub" and not call.get("out") and _unscaled(call):
        return site.helper(f"old_{name}", first, second)
    both = site.bind(site.helper("cast_operands", first, second))
    return call.giving(self=build.item(both, 0), other=build.item(both, 1))


def _unscaled(call: Call) -> bool:
    alpha = call.get("alpha")
    return alpha is None or build.literal(alpha) == 1


@rule("", "add sub mul div rsub", "1.3-", takes_out=True)
def promoted_integers(call: Call, site: Site) -> Expr | None:
    """Make integers float32 beside a float, since the default dtype may be another now."""
    if not (operands := _operands(call)):
        return None
    if not site.release.before("1.5"):  # there only known integers, or every network would pay
        first, second = operands
        divides = call.short_name == "div" and build.is_none(call.get("rounding_mode"))
        by_integers = second.type.kind is Kind.INT or is_integral(second)
        if is_integral(first) and (second.type.kind is Kind.FLOAT or (divides and by_integers)):
            return call.giving(self=today("to", first, DType.float32))
        return None
    if operands[1].type.kind is not Kind.FLOAT:
        return None
    facts = operands[0].type.facts
    if facts.floating:
        return None
    if facts.dtypes.isdisjoint(FLOATING_DTYPES):
        return call.giving(self=today("to", operands[0], DType.float32))
    return call.giving(self=site.helper("as_float", operands[0]))


def _is_count(value: Expr, site: Site, depth: int = 0) -> bool:
    """Whether this is a whole number that cannot be negative, as those made of sizes are."""
    number = number_of(value)
    number = site.upgrade.constant_number(value) if number is None else number
    if number is not None:
        return isinstance(number, int) and number >= 0
    if value.type.facts.dtype is DType.uint8:
        return True
    if (source := source_of(value, site, depth)) is None:
        return False
    if source.short_name in ("size", "numel", "dim", "len"):
        return True
    keeps_counts = source.short_name in _KEEP_COUNTS
    return keeps_counts and all(_is_count(x, site, depth + 1) for x in children(source))


@rule("floor_divide kept rounding towards zero", "floor_divide floor_divide_", "1.5-1.12")
def truncating_division(call: Call, site: Site) -> Expr | None:
    if all(_is_count(operand, site) for operand in children(call)):
        return None
    name = "div_" if call.schema.mutates else "div"
    return today(name, *children(call), rounding_mode="trunc")
