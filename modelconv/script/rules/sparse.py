"""Sparse tensors. torch trusts their indices, and would read or write outside its memory."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("indices of a sparse tensor still checked", "sparse_coo_tensor", "1.0-1.13", restates=True)
def sparse_indices(call: Call, site: Site) -> Expr | None:
    """Check the indices. Today one beyond the size is trusted, and reads outside the tensor."""
    if not (call.get("indices") and call.get("size")):
        return None
    checked = site.helper("checked_indices", call["indices"], call["values"], call["size"])
    return call.giving(indices=checked)


@rule(
    "indices of a compressed sparse tensor checked",
    " ".join(f"sparse_{name}_tensor" for name in ("csr", "csc", "bsr", "bsc", "compressed")),
    "1.0-",
)
def compressed_indices(call: Call, site: Site) -> Expr | None:
    return site.helper("checked_compressed", build.as_today(call))


@rule(
    "indices checked before their conversion",
    "_convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo",
    "1.0-",
)
def converted_indices(call: Call, site: Site) -> Expr | None:
    if size := call.get("size"):
        return call.giving(self=site.helper("checked_below", call["self"], size))
    end = today("add", today("size", call["col_indices"], -1), 1)
    return call.giving(crow_indices=site.helper("checked_below", call["crow_indices"], end))
