"""Pooling windows at the edge of the input."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import axes_in, build, per_rank
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import items_of, may_be
from modelconv.script.rules.rule import rule

_POOLS = per_rank("avg_pool#d max_pool#d max_pool#d_with_indices")
# A smaller window overhangs only an input that is 1 or 2 wide. Nearly every network has such
# pooling, so it stays a plain call, which raises on such an input.
_SMALLEST_FITTED_WINDOW = 4


def _per_axis(call: Call, argument: str) -> list[int] | None:
    axes = axes_in(call.short_name)
    if call.get(argument) is None:
        return [1] * axes  # an average has no dilation
    if argument == "stride" and items_of(call[argument]) == ():
        argument = "kernel_size"
    values = build.ints(call[argument])
    values = values * axes if values and len(values) == 1 else values
    return values if values and len(values) == axes else None


def _geometry(call: Call) -> list[tuple[int, int, int]] | None:
    """The span, stride and padding of the window along each axis, if they are literals."""
    names = "kernel_size", "stride", "padding", "dilation"
    lists = [values for name in names if (values := _per_axis(call, name))]
    if len(lists) < len(names):
        return None
    return [((k - 1) * d + 1, s, p) for k, s, p, d in zip(*lists, strict=True)]


def _is_written_out(call: Call, site: Site) -> bool:
    return _geometry(call) is not None


def _dilation(call: Call) -> Expr:
    return call.get("dilation") or build.expression([1])


@rule("pooling kernel larger than the input accepted", _POOLS, "1.0-1.1")
def large_kernel(call: Call, site: Site) -> Expr | None:
    geometry, axes = _geometry(call), axes_in(call.short_name)
    if _per_axis(call, "stride") == [1] * axes:
        return None
    if geometry and all(span - 2 * pad < _SMALLEST_FITTED_WINDOW for span, _, pad in geometry):
        return None
    given = call["kernel_size"], call["padding"], _dilation(call)
    return call.giving(kernel_size=site.helper("fitted_kernel", call["self"], axes, *given))


@rule("last pooling window past the edge kept", _POOLS, "1.0-1.7", shows=_is_written_out)
def window_past_edge(call: Call, site: Site) -> Expr | None:
    """Add the last window, which with ceil_mode and no padding could start outside the input."""
    geometry = _geometry(call)
    if not may_be(call["ceil_mode"], True) or items_of(call["stride"]) == ():
        return None
    if geometry and not any(stride > span and not pad for span, stride, pad in geometry):
        return None
    window = call["kernel_size"], call["stride"], call["padding"], _dilation(call)
    axes = axes_in(call.short_name)
    found = site.helper("overshoots", call["self"], axes, *window, call["ceil_mode"])
    overshoots, pooled = site.bind(found), build.as_today(call)
    if call.short_name.startswith("avg"):
        by_count = build.is_none(call.get("divisor_override")) and site.release.before("1.7")
        return site.helper("add_empty_averages", pooled, overshoots, by_count)
    is_finite = site.release.before("1.2")
    if not call.type.args:
        return site.helper("add_empty_maxima", pooled, overshoots, is_finite)
    if not is_finite and site.is_used(call, 1):
        site.warn(f"{call.schema.name}: the index of a window past the edge is now -1")
    both = site.bind(pooled)
    return build.make_tuple(
        site.helper("add_empty_maxima", build.item(both, 0), overshoots, is_finite),
        site.helper("add_windows", build.item(both, 1), overshoots, -1.0),
    )
