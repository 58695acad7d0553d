"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable

from modelconv.frozen import frozen
from modelconv.releases import Releases
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import qualified
from modelconv.script.passes.site import Site

Rewrite = Callable[[Call, Site], Expr | None]
Test = Callable[[Call, Site], bool]


def always(call: Call, site: Site) -> bool:
    return True


@frozen
class Rule:
    """A rewrite of old calls that keeps one old meaning.

    It is given a call in the old release's schema, whose operands are all present and cheap to
    repeat. It returns None to leave the call alone, or raises `Unexpressible` to refuse it. Calls
    that it builds with `today` are final; an old call in its result goes on to the later rules.
    """

    name: str
    summary: str
    operators: tuple[str, ...]
    releases: Releases
    rewrite: Rewrite
    # It handles `out=` itself. Any other rule sees the call without it.
    takes_out: bool = False
    # No release that accepts the call gives another answer than the rewrite. So it applies, if
    # any of a file's possible releases is in its range.
    restates: bool = False
    # For a difference that only unusual inputs bring out: whether the code points to them. If not,
    # a file that straddles the boundary is not refused.
    shows: Test = always


# In the order in which they see a call, which is that of their definitions.
RULES: list[Rule] = []


def rule(
    summary: str,
    operators: str,
    releases: str,
    takes_out: bool = False,
    restates: bool = False,
    shows: Test = always,
) -> Callable[[Rewrite], Rewrite]:
    """Register a rule for the space-separated `operators`. `summary` is what the user is told."""

    def register(rewrite: Rewrite) -> Rewrite:
        names = tuple(map(qualified, operators.split()))
        span = Releases.of(releases)
        RULES.append(
            Rule(rewrite.__name__, summary, names, span, rewrite, takes_out, restates, shows)
        )
        return rewrite

    return register
