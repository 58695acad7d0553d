"""Dicts were read in the order of their keys, not in the order of insertion."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_tensor
from modelconv.script.rules.rule import rule


@rule("dict read in the order of its keys", "keys values items popitem", "1.1-1.5")
def key_order(call: Call, site: Site) -> Expr | None:
    name, mapping = call.short_name, children(call)[0]
    if is_tensor(mapping) or (name == "keys" and site.release.before("1.2")):
        return None
    if mapping.type.args[0].kind is Kind.TENSOR:
        site.warn(f"{call.schema.name}: tensor keys now come in the order of insertion")
        return None
    in_order = today("sorted", today("keys", mapping))
    if name == "keys":
        return in_order
    keys = site.bind(in_order)
    if name == "popitem":
        first = site.bind(today("__getitem__", keys, 0))
        return build.make_tuple(first, site.bind(today("pop", mapping, first)))
    listed = site.bind(build.as_today(call))

    def put_in_place(index: Expr) -> Expr:
        key = today("__getitem__", keys, index)
        value = today("__getitem__", mapping, key)
        entry = value if name == "values" else build.make_tuple(key, value)
        return today("_set_item", listed, index, entry)

    site.repeat(today("len", keys), put_in_place)
    return listed
