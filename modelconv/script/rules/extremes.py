"""Maxima and minima: which of equal values wins, and what NaN does."""

from __future__ import annotations

from modelconv.model import FLOATING_DTYPES
from modelconv.script import build
from modelconv.script.build import today
from modelconv.script.rules.common import name_of
from modelconv.script.rules.rule import rule
from modelconv.script.site import Site
from modelconv.script.tree import Call, Expr


@rule("index of the last of equal extremes kept", "max min argmax argmin")
def last_of_ties(call: Call, site: Site) -> Expr | None:
    name, dim = name_of(call), call.get("dim")
    if name.startswith("arg"):
        if dim is None or build.is_none(dim):
            return site.helper(f"last_{name}", call["self"], None, False)
        return site.helper(f"last_{name}", call["self"], dim, call["keepdim"])
    if dim is None or not site.is_used(call, 1):
        return None
    return site.helper(f"last_{name}", call["self"], dim, call["keepdim"])


@rule("NaN in the first operand of max or min ignored", "max min")
def nan_in_pair(call: Call, site: Site) -> Expr | None:
    first, second = call["self"], call.get("other")
    if second is None or FLOATING_DTYPES.isdisjoint(first.type.facts.dtypes):
        return None
    wins = today("gt" if name_of(call) == "max" else "lt", first, second)
    return today("where", wins, first, second)
