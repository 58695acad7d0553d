"""Linear algebra, most of which has moved to `torch.linalg`."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import number_of
from modelconv.script.rules.rule import rule

# The old operator, and the helper that takes the same operands.
_HELPERS = {
    "btrisolve": "old_lu_solve",
    "eig": "old_eig",
    "gels": "old_lstsq",
    "gesv": "old_solve",
    "lstsq": "old_lstsq",
    "solve": "old_solve",
    "symeig": "old_symeig",
}


@rule("solver restated with torch.linalg", " ".join(_HELPERS), "1.0-1.13", restates=True)
def solver(call: Call, site: Site) -> Expr | None:
    name, operands = call.short_name, children(call)
    if name == "symeig":  # whether zeros stood in for vectors that were not asked for
        return site.helper(_HELPERS[name], *operands, site.release.before("1.4"))
    if name == "eig" and not site.release.before("1.9") and not call["self"].type.facts.floating:
        return site.helper("real_or_complex_eig", *operands)
    return site.helper(_HELPERS[name], *operands)


@rule(
    "factorization restated with torch.linalg",
    "cholesky qr btrifact_with_info pstrf",
    "1.0-",
    restates=True,
)
def factorization(call: Call, site: Site) -> Expr | None:
    name, matrix = call.short_name, call["self"]
    if name == "cholesky":
        return today("linalg_cholesky", matrix, upper=call["upper"])
    if name == "btrifact_with_info":
        return today("linalg_lu_factor_ex", matrix, pivot=call["pivot"])
    if name == "pstrf":
        return site.helper("pivoted_cholesky", matrix, call["upper"])
    some = call.get("some")
    if some is None or build.literal(some) is True:
        return today("linalg_qr", matrix)
    return site.helper("old_qr", matrix, some)


@rule("vector accepted as a right-hand side", "trtrs potrs lu_solve", "1.0-1.2")
def vector_right_side(call: Call, site: Site) -> Expr | None:
    name, (right, *others) = call.short_name, children(call)
    if name == "lu_solve":
        return site.helper("old_lu_solve", right, *others)
    if right.type.facts.rank in (None, 1):
        right = site.helper("as_columns", right)
    if name == "trtrs":
        return site.helper("old_triangular_solve", right, *others)
    return today("cholesky_solve", right, *others)


@rule(
    "norm or rank restated with torch.linalg", "frobenius_norm matrix_rank", "1.0-", restates=True
)
def norm_or_rank(call: Call, site: Site) -> Expr | None:
    matrix = call["self"]
    if call.short_name == "frobenius_norm":
        if call.get("dim") is None:
            return today("linalg_vector_norm", matrix)
        return today("linalg_vector_norm", matrix, 2, call["dim"], call["keepdim"])
    if tolerance := call.get("tol"):
        return today("linalg_matrix_rank", matrix, tolerance, call["symmetric"])
    return today("linalg_matrix_rank", matrix, hermitian=call["symmetric"])


@rule("cross product kept along the first dim of size 3", "cross", "1.0")
def cross_dim(call: Call, site: Site) -> Expr | None:
    dim = number_of(call["dim"])
    return site.helper("old_cross", *children(call)) if dim is None or dim < 0 else None


@rule("reflectors of ormqr still read by columns, whatever their strides", "ormqr", "1.0-1.8")
def reflectors_by_columns(call: Call, site: Site) -> Expr | None:
    """LAPACK was handed their memory as it lay, which is right for a result of `geqrf`."""
    reflectors = call["self"]
    rows, count = today("size", reflectors, 0), today("size", call["input2"], 0)
    sizes: list[Expr] = [rows, count]
    by_columns = today("as_strided", reflectors, sizes, [build.expression(1), rows])
    return call.giving(self=site.bind(by_columns))


@rule(
    "first form of a torch.linalg operator restated",
    "linalg_matrix_rank linalg_svd",
    "1.8-1.10",
    restates=True,
)
def first_linalg(call: Call, site: Site) -> Expr | None:
    name, tolerance = call.schema.name, call.get("tol")
    if tolerance and tolerance.type.kind in (Kind.NONE, Kind.OPTIONAL):
        return today(name, call["self"], atol=tolerance, hermitian=call["hermitian"])
    if build.literal(call.get("compute_uv")) is True:
        return today(name, call["self"], call["full_matrices"])
    return None
