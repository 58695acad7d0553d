"""Finding out which rules fire, those that tell the user nothing included."""

from dataclasses import replace
from functools import cache
from unittest import mock

from modelconv import script
from modelconv.script.rules import engine


def rules_fired(model):
    """The names of the rules that rewrite a call of the model, or warn about one."""
    fired = set()

    def watched(rule):
        def rewrite(call, site):
            warnings = len(site.upgrade.warnings)
            result = rule.rewrite(call, site)
            if result is not None or len(site.upgrade.warnings) > warnings:
                fired.add(rule.name)
            return result

        return replace(rule, rewrite=rewrite)

    rules = tuple(map(watched, engine.all_rules()))
    uncached = engine._rules_for.__wrapped__
    with mock.patch.multiple(engine, all_rules=lambda: rules, _rules_for=cache(uncached)):
        script.upgrade(model)
    return fired
