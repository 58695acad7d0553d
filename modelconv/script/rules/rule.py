"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from modelconv.model import Release
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.passes.site import Site

Rewrite = Callable[[Call, Site], Expr | None]


@dataclass(frozen=True)
class Rule:
    """A rewrite of old calls that keeps one old meaning.

    It is given a call in the old release's schema, whose operands are all present and cheap to
    repeat. It returns None to leave the call alone, or raises `Unexpressible` to refuse it. Calls
    that it builds with `today` are final; an old call in its result goes on to the later rules.
    """

    name: str
    summary: str
    operators: tuple[str, ...]
    since: Release
    until: Release
    rewrite: Rewrite


def rule(
    summary: str, operators: str, since: Release = Release.V1_0, until: Release = Release.V1_4
) -> Callable[[Rewrite], Rule]:
    """Make a rule for the space-separated `operators`. `summary` is what the user is told."""
    names = tuple(name if "::" in name else f"aten::{name}" for name in operators.split())
    return lambda rewrite: Rule(rewrite.__name__, summary, names, since, until, rewrite)
