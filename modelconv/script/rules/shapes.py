"""Results whose rank, number or form has changed."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_tensor, may_be, number_of
from modelconv.script.rules.rule import rule


@rule("0-dim tensor left 0-dim by flatten", "flatten", "1.0-1.2")
def flatten_zero_dim(call: Call, site: Site) -> Expr | None:
    start = call["start_dim"]
    if call["self"].type.facts.has_dims or not (may_be(start, 0) or may_be(start, -1)):
        return None
    return site.helper("old_flatten", *children(call))


@rule("nuclear norm with keepdim kept at one dim of size 1", "nuclear_norm", "1.0-1.6")
def nuclear_norm_rank(call: Call, site: Site) -> Expr | None:
    if not may_be(call["keepdim"], True):
        return None
    norm = call.giving(keepdim=build.expression(False))
    return site.helper("with_last_dim", norm, call["keepdim"])


@rule("_unique_dim restated as unique_dim", "_unique_dim", "1.0-1.4")
def unique_dim(call: Call, site: Site) -> Expr | None:
    """Call today's `unique_dim`, and drop the counts that it gives as a third result."""
    results = site.bind(build.as_today(call, "unique_dim"))
    return build.make_tuple(build.item(results, 0), build.item(results, 1))


@rule(
    "pieces of a split kept writable under autograd",
    "chunk split split_with_sizes unbind",
    "1.0-1.8",
    restates=True,
)
def written_pieces(call: Call, site: Site) -> Expr | None:
    if call.get("dim") is None:  # a string
        return None
    whole, dim = call["self"], call["dim"]
    if call not in site.upgrade.written_results and not site.aliases.is_written_after(whole, call):
        return None
    if call.short_name == "unbind":
        return site.helper("separate_slices", whole, dim)
    if _splits_private_sum(call, site):
        return build.as_today(call, f"unsafe_{call.short_name}")
    return site.helper("separate_views", build.as_today(call), whole, dim)


def _splits_private_sum(call: Call, site: Site) -> bool:
    """As the gates of a recurrent cell do, whose backward pass fails if they are views.

    Autograd may treat the pieces as unrelated, since nothing else reads or keeps the whole.
    """
    source = site.aliases.sole_source(call["self"], call)
    while source and source.short_name == "add_":
        source = site.aliases.sole_source(source["self"], source)
    return source is not None and source.short_name in ("add", "addmm", "mm", "matmul", "linear")


@rule("slopes of prelu flattened", "prelu", "1.0-1.11", restates=True)
def prelu_slopes(call: Call, site: Site) -> Expr | None:
    weight = call["weight"]
    if (weight.type.facts.rank or 0) <= 1:
        return None
    return call.giving(weight=today("reshape", weight, build.expression([-1])))


@rule("open end of a backward slice stated", "slice", "1.8-", restates=True)
def backward_to_the_front(call: Call, site: Site) -> Expr | None:
    """The largest int stood for "no end" in either direction. Python takes it as a position."""
    is_forward = (number_of(call["step"]) or 0) > 0
    if is_tensor(call) or is_forward or build.literal(call["end"]) != 2**63 - 1:
        return None
    return call.giving(end=build.expression(None))
