"""Applying the rules to a function, so that only today's operators are left."""

from __future__ import annotations

from functools import cache, lru_cache, partial

from modelconv.releases import Releases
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


@lru_cache(maxsize=4096)
def _rules_for(operator: str, releases: Releases) -> list[tuple[int, Rule]]:
    found = (pair for pair in enumerate(all_rules()) if operator in pair[1].operators)
    return [(position, rule) for position, rule in found if releases.shared_with(rule.releases)]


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

    idle, function = site.finish, site.rewritten(change)
    site.finish = idle  # which, unlike the last one, lets the site be freed
    return function


def _upgrade(value: Expr, site: Site, start: int) -> Expr:
    """`value` after the rules from position `start` on."""
    if not isinstance(value, Call) or not value.schema.old:
        return _with_operands_upgraded(value, site, start)
    for position, rule in _rules_for(value.schema.name, site.upgrade.release.possible):
        if position < start:
            continue
        site.finish = partial(_finish, site, position + 1)
        if (result := _rewritten(rule, value, site)) is not None:
            site.fired[rule.name] += 1
            if rule.summary:
                site.note(rule.name, rule.summary)
            return _same_type(site.finish(result), value.type)
    operands_done = _with_operands_upgraded(value, site, start)
    assert isinstance(operands_done, Call)
    return _same_type(build.as_today(operands_done), value.type)


def _with_operands_upgraded(value: Expr, site: Site, start: int) -> Expr:
    if Call not in map(type, walk.operations(value)[1:]):
        return value
    return walk.map_children(value, lambda child: _upgrade(child, site, start))


def _rewritten(rule: Rule, call: Call, site: Site) -> Expr | None:
    """What `rule` makes of `call`, as the last release that could have saved that call."""
    outer, release = site.release, site.upgrade.release
    try:
        if release.possible.first < release.possible.last:
            site.release = straddling.release_for(rule, call, site)
        return rule.rewrite(call, site) if site.release.within(rule.releases) else None
    finally:
        site.release = outer


def _finish(site: Site, start: int, value: Expr) -> Expr:
    outer = site.finish
    result = _upgrade(value, site, start)
    site.finish = outer
    return result


def _same_type(result: Expr, old: Type) -> Expr:
    """Refuse a result whose type has changed, as `floor(2.5)` did from a float to an int."""
    if result.type != old and old.kind not in (Kind.NONE, Kind.NUMBER):
        raise build.Unexpressible(f"it gave {old}, and gives {result.type} today")
    return result
