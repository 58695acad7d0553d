"""Maxima and minima: which of equal values wins, and what NaN does."""

from __future__ import annotations

from modelconv.model import FLOATING_DTYPES
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("index of the last of equal extremes kept", "max min argmax argmin", "1.0-1.6")
def last_of_ties(call: Call, site: Site) -> Expr | None:
    name, tensor, dim = call.short_name, call["self"], call.get("dim")
    if not name.startswith("arg") and (
        dim is None or not site.is_used(call, 1) or not site.release.before("1.6")
    ):
        return None
    facts = tensor.type.facts
    ignored_strides = name.startswith("arg") and not site.release.before("1.3")
    is_contiguous = facts.was_contiguous and facts.same_strides
    if (facts.was_contiguous or ignored_strides) and not is_contiguous:
        tensor = today("contiguous", tensor)
    if dim is None or build.is_none(dim):
        return site.helper(f"last_{name}", tensor, None, False)
    return site.helper(f"last_{name}", tensor, dim, call["keepdim"])


@rule("NaN in the first operand of max or min ignored", "max min", "1.0-1.4")
def nan_in_pair(call: Call, site: Site) -> Expr | None:
    first, second = call["self"], call.get("other")
    if second is None or FLOATING_DTYPES.isdisjoint(first.type.facts.dtypes):
        return None
    wins = today("gt" if call.short_name == "max" else "lt", first, second)
    return today("where", wins, first, second)
