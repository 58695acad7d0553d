"""The order in which the architecture is recovered."""

from __future__ import annotations

from modelconv.decompiler.plan import Plan
from modelconv.decompiler.polish import placement
from modelconv.decompiler.polish.formulas import name_formulas
from modelconv.decompiler.polish.methods import inline_calls
from modelconv.decompiler.polish.passes import prepare
from modelconv.decompiler.recover import (
    blocks,
    casts,
    claims,
    containers,
    copies,
    packing,
    preamble,
    ranks,
    recovery,
    stock,
)


def recover_architecture(plan: Plan) -> None:
    stock.recognize(plan)
    if any(node.torch_class == "MultiheadAttention" for node in plan.nodes.values()):
        # It imports numpy, which no other model needs.
        from modelconv.decompiler.recover import multihead

        multihead.recognize(plan)
    inline_calls(plan, recovery.is_internal)
    prepare(plan)
    containers.drop_idle_calls(plan)
    if any(name == "training" for _, name in plan.members_read()):
        plan.rewrite(preamble.fix_momentum)
        prepare(plan)
    copies.call_instead(plan)
    name_formulas(plan)
    recovery.recover(plan)
    if inline_calls(plan, recovery.only_wraps_an_rnn):
        prepare(plan)
    recovery.dissolve_methods(plan)
    copies.merge_traced_calls(plan)
    plan.change(lambda function: packing.rejoin(plan, function))
    # Copies that differed in their checks are alike now.
    copies.call_instead(plan)
    blocks.outline(plan)
    claims.claim(plan)
    ranks.resolve(plan)
    casts.reconcile(plan)
    placement.follow_inputs(plan)
    containers.find(plan)
