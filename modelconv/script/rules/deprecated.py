"""Calls that still work, but that torch says it will remove."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.evaluate.fold import fold
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import items_of
from modelconv.script.rules.rule import rule

_SUMMARY = "deprecated call replaced"


@rule(
    f"{_SUMMARY} by torch.linalg",
    "chain_matmul _lu_with_info lu_solve nuclear_norm triangular_solve",
    "1.0-",
)
def deprecated_linear_algebra(call: Call, site: Site) -> Expr | None:
    first, *others = children(call)
    match call.short_name:
        case "chain_matmul" if len(items_of(first) or ()) > 1:
            return today("linalg_multi_dot", first)
        case "chain_matmul":
            return site.helper("chain_product", first)
        case "_lu_with_info":
            return today("linalg_lu_factor_ex", first, pivot=call["pivot"])
        case "lu_solve":
            return today("linalg_lu_solve", *others, first)
        case "nuclear_norm":
            dims = call.get("dim") or build.expression([-2, -1])
            return today("linalg_matrix_norm", first, "nuc", dims, call["keepdim"])
    return site.helper("old_triangular_solve", first, *others)


@rule(f"{_SUMMARY} by its successor", "_aminmax ger numpy_T range", "1.0-")
def deprecated_operator(call: Call, site: Site) -> Expr | None:
    first = children(call)[0]
    match call.short_name:
        case "_aminmax":
            return today("aminmax", first, **call.given("dim", "keepdim"))
        case "ger":
            return build.as_today(call, "outer")
        case "numpy_T":
            is_matrix = first.type.facts.rank == 2
            return today("t", first) if is_matrix else site.helper("reversed_dims", first)
    bounds = (today("Float", x) for x in (first, call["end"], call.get("step") or 1))
    dtype = call.get("dtype") or DType.float32
    return site.helper("closed_range", *map(fold, bounds), dtype, call.get("device"))


@rule("deprecated form of a call replaced", "cross scatter scatter_", "1.0-")
def deprecated_form(call: Call, site: Site) -> Expr | None:
    name, operands = call.short_name, children(call)
    if name == "cross":
        return site.helper("old_cross", *operands[:2], -1) if build.is_none(call["dim"]) else None
    if not (call.get("reduce") and call.get("src")):
        return None
    *operands_left, how = operands
    if build.literal(how) == "add":
        return today(name.replace("scatter", "scatter_add"), *operands_left)
    if build.literal(how) == "multiply":
        how = build.expression("prod")
    else:
        how = today("replace", today("replace", how, "add", "sum"), "multiply", "prod")
    return today(name.replace("scatter", "scatter_reduce"), *operands_left, how)


@rule("deprecated uint8 mask made bool", "where index index_put index_put_", "1.0-")
def deprecated_mask(call: Call, site: Site) -> Expr | None:
    def converted(value: Expr) -> Expr:
        return today("to", value, DType.bool) if value.type.facts.dtype is DType.uint8 else value

    name = "condition" if call.short_name == "where" else "indices"
    if (given := call.get(name)) is None or len(call.operands) == 1:
        return None
    masks = walk.map_children(given, converted) if items_of(given) else converted(given)
    return None if masks is given else call.giving(**{name: masks})
