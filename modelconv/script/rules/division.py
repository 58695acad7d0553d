"""Floor division, which rounded towards zero until 1.12."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import number_of, source_of
from modelconv.script.rules.rule import rule

_KEEP_COUNTS = frozenset("NumToTensor Int add mul floor_divide floordiv remainder detach".split())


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
    operands = children(source)
    return source.short_name in _KEEP_COUNTS and all(
        _is_count(x, site, depth + 1) for x in operands
    )


@rule("floor_divide kept rounding towards zero", "floor_divide floor_divide_", "1.5-1.12")
def truncating_division(call: Call, site: Site) -> Expr | None:
    if all(_is_count(operand, site) for operand in children(call)):
        return None
    name = "div_" if call.schema.mutates else "div"
    return today(name, *children(call), rounding_mode="trunc")
