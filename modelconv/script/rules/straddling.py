"""What to do with a call when the file's range of releases does not settle its meaning."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import lru_cache

from modelconv.releases import VERSIONS, Release, Releases, Version
from modelconv.script.ir.tree import Call, Expr, Schema
from modelconv.script.operators import build
from modelconv.script.operators.overloads import literal_as
from modelconv.script.operators.schemas import later_schemas
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import Rule

LAST_LOADER = Releases(VERSIONS[-1], VERSIONS[-1])


def release_for(rule: Rule, call: Call, site: Site) -> Release:
    """The release as which `rule` is to see `call`."""
    possible = _with_the_overload(call.schema, site.release.possible)
    if rule.restates:
        return Release(possible.shared_with(rule.releases) or possible)
    if earlier := _with_another_outcome(rule, call, site, possible):
        site.leave_open(call.schema.name, possible, f"{rule.summary}, for {earlier}")
        if site.upgrade.model.follows_last_loader:
            return Release(LAST_LOADER)
    return Release(possible)


@lru_cache(maxsize=4096)
def _with_the_overload(own: Schema, possible: Releases) -> Releases:
    """The releases, without those at either end of its range that lacked the call's overload."""

    def had_it(at: Version) -> bool:
        schemas = later_schemas(own.name, Releases(at, at))
        return any(
            x.overload == own.overload or [*x.positions] == [*own.positions] for x in schemas
        )

    found = [at for at in VERSIONS if at in possible and had_it(at)]
    return Releases(found[0], found[-1]) if found else possible


def _with_another_outcome(
    rule: Rule, call: Call, site: Site, possible: Releases
) -> Releases | None:
    """Try the rule as each earlier release that it tells apart from the last."""
    if not rule.summary or not rule.shows(call, site):
        return None
    release = Release(possible)
    assumed = _outcome(rule, call, site, release)
    while release.straddled:
        earlier = Releases(possible.first, VERSIONS[VERSIONS.index(max(release.straddled)) - 1])
        release = Release(earlier)
        if _outcome(rule, _with_defaults_of(earlier.last, call), site, release) != assumed:
            return earlier
    return None


def _with_defaults_of(at: Version, call: Call) -> Call:
    """The call as `at` would read it, if the operands that are at their defaults were left out."""
    for schema in later_schemas(call.schema.name, Releases(at, at)):
        if schema.overload != call.schema.overload:
            continue
        for then, now in zip(schema.arguments, call.schema.arguments, strict=False):
            has_moved = then.name == now.name and then.has_default and then.default != now.default
            if has_moved and build.literal(call.get(now.name)) == now.default:
                call = call.giving(**{now.name: literal_as(then.default, then.type)})
    return call


def _outcome(rule: Rule, call: Call, site: Site, release: Release) -> Expr | str | None:
    """What the rule makes of the call in `release`, leaving no trace on the real site."""
    if not release.within(rule.releases):
        return None
    upgrade = replace(
        site.upgrade, release=release, offences=[], changes=Counter(), warnings={}, to_paste=set()
    )
    trial = Site(upgrade, site.function, site.owner)
    trial.aliases = site.aliases
    try:
        return rule.rewrite(call, trial)
    except build.Unexpressible as error:
        return str(error)
