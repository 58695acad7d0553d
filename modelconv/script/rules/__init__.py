"""The rules that keep old meanings, in the order in which they see a call."""

from modelconv.script.rules import arithmetic
from modelconv.script.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    arithmetic.traced_number,
    arithmetic.alpha_dtype,
    arithmetic.integer_division,
    arithmetic.operand_dtype,
)
