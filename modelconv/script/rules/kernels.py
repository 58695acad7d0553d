"""Early forms of operators, and results that showed how their kernel worked."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("reflectors of ormqr still read by columns, whatever their strides", "ormqr", "1.0-1.8")
def reflectors_by_columns(call: Call, site: Site) -> Expr | None:
    """LAPACK was handed their memory as it lay, which is right for a result of `geqrf`."""
    reflectors = call["self"]
    rows, count = build.today("size", reflectors, 0), build.today("size", call["input2"], 0)
    sizes: list[Expr] = [rows, count]
    by_columns = build.today("as_strided", reflectors, sizes, [build.expression(1), rows])
    return call.giving(self=site.bind(by_columns))


@rule("statistics of an empty layer_norm kept flat", "native_layer_norm", "1.8-1.12")
def empty_statistics(call: Call, site: Site) -> Expr | None:
    if not (site.is_used(call, 1) or site.is_used(call, 2)):
        return None
    results = site.bind(build.as_today(call))
    statistics = (site.helper("flat_if_empty", build.item(results, index)) for index in (1, 2))
    return build.make_tuple(build.item(results, 0), *map(site.bind, statistics))


@rule(
    "first form of a torch.linalg operator restated",
    "linalg_matrix_rank linalg_svd",
    "1.8-1.10",
    restates=True,
)
def first_linalg(call: Call, site: Site) -> Expr | None:
    name, tolerance = call.schema.name, call.get("tol")
    if tolerance and tolerance.type.kind in (Kind.NONE, Kind.OPTIONAL):
        return build.today(name, call["self"], atol=tolerance, hermitian=call["hermitian"])
    if build.literal(call.get("compute_uv")) is True:
        return build.today(name, call["self"], call["full_matrices"])
    return None


@rule(
    "mask of a fused attention kept one of padding",
    "_native_multi_head_attention _transformer_encoder_layer_fwd",
    "1.12",
    restates=True,
)
def padding_mask(call: Call, site: Site) -> Expr | None:
    """1.12 took any mask of two dims for one of padding. Today the call must say so."""
    if not build.is_none(call.get("mask_type")) or build.is_none(call["mask"]):
        return None
    return build.as_today(call).giving(mask_type=build.expression(1))
