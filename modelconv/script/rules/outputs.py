"""`out=` for every rewritten operator at once: compute the result, then write it there."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from modelconv.releases import Releases
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import Rule

_NAME = "out_argument"
# They are unchanged but for the `out=` that they have lost.
_LOST_OUT = ("aten::l1_loss", "aten::real", "aten::conj")


def out_argument_rule(rules: Iterable[Rule]) -> Rule:
    """The rule to put before `rules`, of which only those that ask then see an `out=`."""
    names = (name for rule in rules if not rule.takes_out for name in rule.operators)
    operators = tuple(dict.fromkeys((*_LOST_OUT, *names)))
    return Rule(_NAME, "", operators, Releases.of("1.0-"), _out_argument)


def _out_argument(call: Call, site: Site) -> Expr | None:
    positional, named = build.operands_of(call)
    outs = [named.pop(x.name) for x in call.schema.arguments if x.mutated and x.name in named]
    if not outs:
        return None
    if site.release.before("1.5"):
        plain = build.old(call.schema.name, *positional, **named)
    else:
        plain = build.saved(site.release, call.schema.name, *positional, **named)
    result = site.finish(plain)
    with suppress(build.Unexpressible):
        if result == build.as_today(plain):
            return build.as_today(call)
    site.note(_NAME, "result of a rewritten operator copied to its out= tensor")
    if len(outs) == 1:
        return site.helper("write_to_", outs[0], result)
    results = site.bind(result)
    written = (site.helper("write_to_", out, build.item(results, i)) for i, out in enumerate(outs))
    return build.make_tuple(*map(site.bind, written))
