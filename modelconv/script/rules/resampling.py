"""Upsampling and sampling grids."""

from __future__ import annotations

import math

from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import (
    is_optional,
    items_of,
    may_be,
    number_of,
    possible_items,
    source_of,
)
from modelconv.script.rules.rule import rule

_NEAREST = 1
_AXES_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_OPERATOR_OF_MODE = {"nearest": "upsample_nearest{}d", "area": "adaptive_avg_pool{}d"}


def _least(size: Expr, site: Site, depth: int = 0) -> float:
    """A lower bound of a size that an operator accepted; -inf where the code shows none."""
    if (value := number_of(size)) is not None:
        return value
    if (source := source_of(size, site, depth)) is None:
        return -math.inf
    name = source.short_name
    if name == "size":
        return 1
    if name not in ("Int", "Float", "floor", "mul") or source.type.kind is Kind.TENSOR:
        return -math.inf
    bounds = [_least(operand, site, depth + 1) for operand in children(source)]
    if not all(0 <= bound < math.inf for bound in bounds):
        return -math.inf
    return math.prod(bounds) // 1


def _all_above_one(sizes: tuple[Expr, ...] | None, site: Site) -> bool:
    return sizes is not None and all(_least(size, site) > 1 for size in sizes)


def _enlarges(factors: Expr | None, site: Site) -> bool:
    """Whether these are literals of 1 or more, which give a size of 1 only for a size of 1."""
    items = possible_items(factors, site) or (factors,)
    return all((number_of(factor) or 0) >= 1 for factor in items)


def _asks_for_one(call: Call, site: Site) -> bool:
    return 1 in map(number_of, items_of(call["output_size"]) or ())


@rule(
    "interpolate lowered to its upsampling operator",
    "__interpolate __upsample __upsample_nearest __upsample_bilinear",
    "1.0-1.9",
    restates=True,
)
def interpolate(call: Call, site: Site) -> Expr | None:
    tensor, size, factor = call["input"], call["size"], call["scale_factor"]
    fixed_mode = call.short_name.removeprefix("__upsample_")
    mode = str(build.literal(call["mode"])) if call.get("mode") else fixed_mode
    corners = call.get("align_corners") or build.expression(mode == "bilinear")
    is_known = mode in _AXES_OF_MODE or mode in _OPERATOR_OF_MODE
    samples_by_factor = build.is_none(size) and may_be(call.get("recompute_scale_factor"), False)
    if not is_known or samples_by_factor or any(map(is_optional, (size, factor, corners))):
        if not site.release.before("1.5") and (
            mode in _OPERATOR_OF_MODE or _enlarges(factor, site)
        ):
            return None
        site.warn(f"{call.schema.name}: linear modes now give the centre for an output size of 1")
        return None
    listed = items_of(factor if build.is_none(size) else size) or ()
    rank = tensor.type.facts.rank
    axes = _AXES_OF_MODE.get(mode) or (len(listed) if len(listed) > 1 else rank and rank - 2)
    if build.is_none(size):
        sizes = _scaled(tensor, factor, axes, site)
    elif size.type.kind is Kind.LIST:
        sizes = size
    elif axes:
        sizes = build.expression([size] * axes)
    else:
        sizes = today("mul", [size], today("sub", today("dim", tensor), 2))
    if mode in _AXES_OF_MODE:
        aligned = False if build.is_none(corners) else corners
        return build.old(f"upsample_{mode}{axes}d", tensor, sizes, aligned)
    if axes:
        return today(_OPERATOR_OF_MODE[mode].format(axes), tensor, sizes)
    return site.helper(f"resize_{mode}", tensor, sizes)


def _as_float(number: Expr) -> Expr:
    return number if number.type == types.FLOAT else today("Float", number)


def _scaled(tensor: Expr, factor: Expr, axes: int | None, site: Site) -> Expr:
    """The output size. The factor only chose it, and played no part in the sampling."""
    factors = items_of(factor) if factor.type.kind is Kind.LIST else (factor,)
    if factors is None and factor.type != types.list_of(types.FLOAT):
        return site.helper("multiplied_size", tensor, factor)
    if factors is None or not axes:
        floats: list[Expr] = [_as_float(item) for item in factors or ()]
        return site.helper("scaled_size", tensor, floats or factor)
    sizes: list[Expr] = []
    for axis, item in enumerate(factors * axes if len(factors) == 1 else factors):
        value = number_of(item)
        whole = build.expression(int(value)) if value and value % 1 == 0 else item
        product = today("mul", today("size", tensor, axis + 2), whole)
        sizes.append(product if product.type == types.INT else today("floor", product))
    return build.expression(sizes)


@rule(
    "upsampling to a size of 1 kept at the first element",
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d",
    "1.0-1.9",
    shows=_asks_for_one,
)
def upsample_to_one(call: Call, site: Site) -> Expr | None:
    size, corners = call["output_size"], call["align_corners"]
    if not may_be(corners, False) or _all_above_one(items_of(size), site):
        return None
    factors = call.get("scale_factors")
    if build.is_none(size) and _enlarges(factors, site):
        return None
    is_cubic = call.short_name == "upsample_bicubic2d"
    if factors and (build.is_none(size) or is_optional(size)):
        given = call["input"], size, factors, corners, is_cubic
        return call.giving(input=site.helper("level_if_single", *given))
    name = "input" if factors else "self"
    if is_cubic:
        return call.giving(**{name: site.helper("cubic_edge_if_single", call[name], size, corners)})
    return call.giving(**{name: site.helper("first_if_single", call[name], size)})


@rule(
    "corners of a sampling grid kept aligned",
    "grid_sampler grid_sampler_2d grid_sampler_3d",
    "1.0-1.4",
)
def grid_corners(call: Call, site: Site) -> Expr | None:
    if call.get("align_corners"):
        return None
    return build.old(call.schema.name, *children(call), True)


@rule(
    "3-D nearest sampling kept rounding halves away from zero",
    "grid_sampler grid_sampler_3d",
    "1.0-2.0",
)
def nearest_in_volume(call: Call, site: Site) -> Expr | None:
    ranks = call["input"].type.facts.rank, call["grid"].type.facts.rank
    if 4 in ranks or not may_be(call["interpolation_mode"], _NEAREST):
        return None
    return site.helper("old_grid_sampler", *children(call))


@rule("corners of an affine grid kept aligned", "affine_grid_generator", "1.0-1.4")
def affine_grid_corners(call: Call, site: Site) -> Expr | None:
    if call.get("align_corners"):
        return None
    sizes = items_of(call["size"])
    if _all_above_one(sizes and sizes[2:], site):
        return today("affine_grid_generator", *children(call), True)
    return site.helper("old_affine_grid", *children(call))
