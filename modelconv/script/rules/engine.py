"""Applying the rules to a function, so that only today's operators are left."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Statement
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules import straddling
from modelconv.script.rules.outputs import out_argument_rule
from modelconv.script.rules.rule import RULES, Rule


@cache
def all_rules() -> tuple[Rule, ...]:
    return (out_argument_rule(RULES), *RULES)


@cache
def _rules_by_operator() -> dict[str, list[tuple[int, Rule]]]:
    found = defaultdict(list)
    for position, rule in enumerate(all_rules()):
        for name in rule.operators:
            found[name].append((position, rule))
    return dict(found)


def apply_rules(site: Site) -> Function:
    """The upgraded function. A call that cannot be upgraded is noted as an offence."""

    def change(statement: Statement) -> Statement:
        if not isinstance(statement, tree.Assign | tree.Unpack | tree.Evaluate):
            return statement
        try:
            return walk.map_expressions(statement, lambda value: _upgrade(value, site, 0))
        except build.Unexpressible as error:
            value = statement.value
            what = value.schema.name if isinstance(value, Call) else "a call"
            site.refuse(what, str(error), statement.line)
            return statement

    return site.rewritten(change)


def _upgrade(value: Expr, site: Site, start: int) -> Expr:
    """`value` after the rules from position `start` on."""
    if not isinstance(value, Call) or not value.schema.old:
        return walk.map_children(value, lambda child: _upgrade(child, site, start))
    for position, rule in _rules_by_operator().get(value.schema.name, ()):
        if position < start:
            continue
        site.finish = _finisher(site, position + 1)
        if (result := _rewritten(rule, value, site)) is not None:
            site.fired[rule.name] += 1
            if rule.summary:
                site.note(rule.name, rule.summary)
            return _same_type(site.finish(result), value.type)
    operands_done = walk.map_children(value, lambda child: _upgrade(child, site, start))
    assert isinstance(operands_done, Call)
    return _same_type(build.as_today(operands_done), value.type)


def _rewritten(rule: Rule, call: Call, site: Site) -> Expr | None:
    """What `rule` makes of `call`, as the last release that could have saved that call."""
    outer, release = site.release, site.upgrade.release
    if not release.possible.shared_with(rule.releases):
        return None
    try:
        if release.possible.first < release.possible.last:
            site.release = straddling.release_for(rule, call, site)
        return rule.rewrite(call, site) if site.release.within(rule.releases) else None
    finally:
        site.release = outer


def _finisher(site: Site, start: int) -> walk.Rewrite:
    def finish(value: Expr) -> Expr:
        result = _upgrade(value, site, start)
        site.finish = finish
        return result

    return finish


def _same_type(result: Expr, old: Type) -> Expr:
    """Refuse a result whose type has changed, as `floor(2.5)` did from a float to an int."""
    if result.type != old and old.kind not in (Kind.NONE, Kind.NUMBER):
        raise build.Unexpressible(f"it gave {old}, and gives {result.type} today")
    return result
