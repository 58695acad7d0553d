"""Operators on plain numbers and lists."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Cast, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_tensor
from modelconv.script.rules.rule import rule


@rule("type of a power of an int kept", "pow", "1.0-1.2")
def int_power(call: Call, site: Site) -> Expr | None:
    """Keep the int that 1.0 and 1.1 gave, and the float of 1.2, whatever type they declared."""
    if is_tensor(call) or children(call)[0].type != types.INT:
        return None
    power = build.as_today(call)
    if site.release.before("1.2"):
        power = today("Int", power)
    elif call.type == types.FLOAT:
        return None
    return power if power.type == call.type else Cast(power, call.type)


@rule("floor or ceil of a float kept a float", "floor ceil", "1.1")
def float_floor(call: Call, site: Site) -> Expr | None:
    return today("Float", build.as_today(call)) if call.type == types.FLOAT else None


@rule("halves of a number kept rounding away from zero", "round", "1.0-1.6")
def round_number(call: Call, site: Site) -> Expr | None:
    number = children(call)[0]
    if number.type not in (types.FLOAT, types.NUMBER):
        return None
    return site.helper("round_half_away", today("Float", number))


@rule("truth of a tensor kept that of its integer part", "Bool", "1.0")
def truncated_truth(call: Call, site: Site) -> Expr | None:
    (value,) = children(call)
    if not is_tensor(value) or value.type.facts.dtypes <= {DType.uint8, DType.int64}:
        return None
    return today("ne", today("Int", value), 0)


@rule("bool kept an integer between tensor and number", "item prim::NumToTensor", "1.0-1.8")
def bool_as_int(call: Call, site: Site) -> Expr | None:
    (value,) = children(call)
    if value.type.facts.dtype is DType.bool:
        return today("item", today("to", value, DType.uint8))
    if value.type == types.BOOL and site.release.before("1.3"):
        return today("prim::NumToTensor", today("Int", value))
    return None


@rule("", "list_with_default", "1.0-")
def list_with_default(call: Call, site: Site) -> Expr | None:
    """Every scripted adaptive pool has it. A list of ints has no None to fill in."""
    return children(call)[0]
