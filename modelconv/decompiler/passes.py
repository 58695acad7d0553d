"""The rewrites of a plan, in their order: first its architecture, then the look of its methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from modelconv.decompiler.effects import Effects
from modelconv.decompiler.emit import sharing
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.polish import (
    attention,
    devices,
    dtypes,
    exits,
    flow,
    literals,
    loops,
    nesting,
    noise,
    stores,
    variables,
    views,
)
from modelconv.decompiler.recover import (
    blocks,
    casts,
    claims,
    containers,
    copies,
    families,
    formulas,
    functional,
    graph_modules,
    packing,
    placement,
    preamble,
    ranks,
    recovery,
    signatures,
    steps,
    stock,
)
from modelconv.decompiler.simplify.liveness import drop_dead_code
from modelconv.decompiler.simplify.methods import inline_calls
from modelconv.decompiler.simplify.settling import settle
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Function


class Pass(NamedTuple):
    name: str
    run: Callable[[Plan], None]
    # It runs even where the modules are to stay as the file has them.
    is_essential: bool = False


def _each(rewrite: Callable[[Function, Effects], Function]) -> Callable[[Plan], None]:
    def run(plan: Plan) -> None:
        effects = Effects(plan)
        plan.change(lambda function: rewrite(function, effects))

    return run


def _multihead(plan: Plan) -> None:
    if any(node.torch_class == "MultiheadAttention" for node in plan.nodes.values()):
        # It imports numpy, which no other model needs.
        from modelconv.decompiler.recover import multihead

        multihead.recognize(plan)


def _then_settle(run: Callable[[Plan], None]) -> Callable[[Plan], None]:
    def both(plan: Plan) -> None:
        before = list(plan.functions())
        run(plan)
        if not walk.are_same(before, list(plan.functions())):
            settle(plan)

    return both


PASSES = (
    Pass("graph-modules", graph_modules.tidy),
    Pass("functional", functional.call_todays),
    Pass("stock-layers", stock.recognize),
    Pass("multihead", _multihead),
    Pass("internals", lambda plan: inline_calls(plan, recovery.is_internal)),
    Pass("settle", settle, is_essential=True),
    Pass("idle-calls", containers.drop_idle_calls),
    Pass("signatures", signatures.tidy),
    Pass("momentum", _then_settle(preamble.fix_momentum)),
    Pass("copies", copies.call_instead),
    Pass("formulas", _each(formulas.name_formulas)),
    Pass("layers", recovery.recover),
    Pass("dead-code", _each(drop_dead_code)),
    Pass("rnn-wrappers", _then_settle(lambda plan: inline_calls(plan, recovery.only_wraps_an_rnn))),
    Pass("layer-methods", recovery.dissolve_methods),
    Pass("traced-calls", copies.merge_traced_calls),
    Pass("packed-sequences", _each(packing.rejoin)),
    # Copies that differed in their checks are alike now.
    Pass("more-copies", copies.call_instead),
    Pass("shared-layers", claims.unshare),
    Pass("blocks", blocks.outline),
    Pass("quantized-steps", steps.hand_down),
    Pass("own-widths", blocks.measure_own_widths),
    Pass("claims", claims.claim),
    Pass("ranks", ranks.resolve),
    Pass("casts", casts.reconcile),
    Pass("input-devices", placement.follow_inputs),
    Pass("containers", containers.find),
    Pass("assigned-tensors", sharing.mark_assigned_tensors, is_essential=True),
    Pass("dtypes", dtypes.restore),
    Pass("head-sizes", _each(attention.name_sizes), is_essential=True),
    Pass("loops", _each(loops.roll), is_essential=True),
    Pass("noise", _each(noise.drop)),
    Pass("stores", _each(stores.restore)),
    Pass("families", families.unite),
    Pass("weight-devices", _each(devices.ask_once), is_essential=True),
    Pass("nesting", _each(nesting.nest), is_essential=True),
    Pass("exits", _each(exits.restore)),
    Pass("literals", _each(literals.tidy)),
    Pass("views", _each(views.keep_copies), is_essential=True),
    Pass("variables", _each(variables.rename), is_essential=True),
    Pass("flow", _each(flow.straighten), is_essential=True),
)
