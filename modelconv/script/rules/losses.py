"""Distances and losses."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import may_be, number_of
from modelconv.script.rules.rule import rule

_NO_REDUCTION, _MEAN = 0, 1
_NO_CLASS = -100


@rule("distance kept along dim 1", "pairwise_distance triplet_margin_loss", "1.0-1.9")
def distance_dim(call: Call, site: Site) -> Expr | None:
    tensors = [x for x in children(call) if x.type == call.type]
    if all(tensor.type.facts.rank == 2 for tensor in tensors):
        return None
    return site.helper(f"old_{call.short_name}", *children(call))


@rule("operands of margin_ranking_loss still broadcast", "margin_ranking_loss", "1.0-1.4")
def ranking_broadcast(call: Call, site: Site) -> Expr | None:
    names = "input1", "input2", "target"
    ranks = {call[name].type.facts.rank for name in names}
    if len(ranks) == 1 and None not in ranks:
        return None
    tensors = site.bind(build.today("broadcast_tensors", [call[name] for name in names]))
    return call.giving(**{x: build.today("__getitem__", tensors, i) for i, x in enumerate(names)})


@rule("eps of cosine_similarity kept on the product of the norms", "cosine_similarity", "1.0-1.11")
def cosine_eps(call: Call, site: Site) -> Expr | None:
    name = "old_cosine_similarity" if site.release.before("1.10") else "broadcast_cosine_similarity"
    return site.helper(name, *children(call))


@rule("binary cross entropy kept finite at log(1e-12)", "binary_cross_entropy", "1.0-1.4")
def saturated_entropy(call: Call, site: Site) -> Expr | None:
    return site.helper("old_binary_cross_entropy", *children(call))


@rule("kl_div kept 0 where the target is not positive", "kl_div", "1.0-1.12")
def negative_target(call: Call, site: Site) -> Expr | None:
    *operands, of_logs = *children(call)[:3], call.get("log_target")
    if of_logs is None or build.literal(of_logs) is False:
        return site.helper("old_kl_div", *operands)
    return None if build.literal(of_logs) else site.helper("either_kl_div", *operands, of_logs)


def _ignores_a_class(call: Call, site: Site) -> bool:
    return number_of(call["ignore_index"]) not in (None, _NO_CLASS)


@rule(
    "mean nll_loss kept 0 when every target is ignored",
    "nll_loss nll_loss2d nll_loss_nd cross_entropy_loss",
    "1.0-1.10",
    shows=_ignores_a_class,
)
def ignored_targets(call: Call, site: Site) -> Expr | None:
    if not may_be(call["reduction"], _MEAN):
        return None
    takes_odds = call.get("label_smoothing") is not None
    helper = "zero_if_all_classes_ignored" if takes_odds else "zero_if_all_ignored"
    return site.helper(helper, build.as_today(call), *children(call)[1:5])


@rule(
    "rank of a margin loss of one sample kept",
    "multi_margin_loss multilabel_margin_loss",
    "1.0-1.4",
)
def margin_loss_rank(call: Call, site: Site) -> Expr | None:
    scores, reduction = call["self"], call["reduction"]
    if scores.type.facts.rank == 2 or not may_be(reduction, _NO_REDUCTION):
        return None
    shape: list[int] = [] if call.short_name == "multi_margin_loss" else [1]
    return site.helper("reshape_single_loss", build.as_today(call), scores, reduction, shape)


@rule("Stirling term of poisson_nll_loss left out, as it was", "poisson_nll_loss", "1.2-1.3")
def lost_stirling_term(call: Call, site: Site) -> Expr | None:
    return call.giving(full=build.expression(False)) if may_be(call["full"], True) else None
