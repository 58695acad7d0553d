"""The order in which the architecture is recovered."""

from __future__ import annotations

from modelconv.writers.python.layers import blocks, claims, copies, ranks, recovery
from modelconv.writers.python.plan import Plan


def recover_architecture(plan: Plan) -> None:
    copies.call_instead(plan)
    recovery.recover(plan)
    blocks.outline(plan)
    recovery.dissolve_methods(plan)
    claims.claim(plan)
    ranks.resolve(plan)
    blocks.find_sequentials(plan)
