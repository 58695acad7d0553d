"""For a model that is made float32: the code casts to that wherever it named a 16-bit float."""

from __future__ import annotations

from modelconv.model import HALF_DTYPES, DType
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Call, Expr, Function
from modelconv.script.operators import build
from modelconv.script.passes.site import Site

_CODES = frozenset(dtype.code for dtype in HALF_DTYPES)


def widen(site: Site) -> Function:
    def widened(value: Expr) -> Expr:
        # A view in another dtype reads the bits anew, and rounds nothing.
        if not isinstance(value, Call) or value.short_name == "view":
            return value
        if value.short_name == "_cast_Half":
            value = build.saved(site.release, "_cast_Float", *walk.children(value))
        elif build.literal(value.get("dtype")) in _CODES:
            value = value.giving(dtype=build.expression(DType.float32))
        else:
            return value
        site.note("float32", "16-bit float in the code made float32")
        return value

    if not site.upgrade.model.is_widened:
        return site.function
    return site.function.having(walk.rewrite_block(site.function.body, widened))
