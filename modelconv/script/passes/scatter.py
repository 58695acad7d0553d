"""Restates the calls of torch_scatter, which is built anew for each torch, in plain torch."""

from __future__ import annotations

from modelconv.script.ir import walk
from modelconv.script.ir.tree import Call, Expr, Function
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build, libraries
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site


def restate(site: Site) -> Function:
    def change(value: Expr) -> Expr:
        if not (isinstance(value, Call) and libraries.is_restated(value.schema.name)):
            return value
        site.note("torch_scatter", "operator of torch_scatter restated in plain torch")
        result, out = _result(value, site), value["out"]
        if build.is_none(out):
            return result
        result = site.bind(result)
        if result.type.kind is not Kind.TUPLE:
            return site.helper("into_out_", out, result)
        values = site.bind(site.helper("into_out_", out, build.item(result, 0)))
        return build.make_tuple(values, build.item(result, 1))

    if not any(libraries.is_restated(x.schema.name) for x in walk.calls(site.function.body)):
        return site.function
    return site.rewritten(lambda statement: walk.map_expressions(statement, change))


def _result(call: Call, site: Site) -> Expr:
    family, way, *_ = words = call.short_name.split("_")
    src, index, out = call["src"], call["index"], call["out"]
    if family == "gather":
        return site.helper(call.short_name, src, index, *[out] * (way == "csr"))
    if words[-1] == "csr" and way in ("min", "max"):
        return site.helper("segment_extreme", src, index, way == "max")
    if words[-1] == "csr":
        return site.helper("segment_sum", src, index, way == "mean")
    dim = call.get("dim") or site.bind(today("sub", site.bind(today("dim", index)), 1), "dim")
    operands = src, index, dim, out, call["size"]
    if way in ("min", "max"):
        return site.helper("scatter_extreme", *operands, way == "max")
    if way == "mean":
        return site.helper("scatter_mean", *operands, "floor" if family == "scatter" else "trunc")
    return site.helper(f"scatter_{way}", *operands)
