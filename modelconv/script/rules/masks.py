"""Masks were uint8: comparisons gave them until 1.1, and operators took them until 2.0."""

from __future__ import annotations

from dataclasses import replace

from modelconv.model import DType
from modelconv.script.ir import tree
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import LONGEST_CHAIN, is_tensor, items_of, number_of
from modelconv.script.rules.rule import rule

# These only rearrange a mask, so they can rearrange the bool that it was made from.
_REARRANGING = frozenset(
    "unsqueeze squeeze expand expand_as view view_as reshape repeat t transpose permute contiguous"
    " detach".split()
)
_LOGIC = frozenset({"__and__", "__or__", "__xor__"})


@rule("comparison result kept as uint8", "eq ne lt le gt ge isnan isclose", "1.0-1.1")
def byte_comparison(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call):
        return None
    truth = site.bind(build.as_today(call))
    site.bool_sources.update((target.name, truth) for target in site.targets)
    return today("to", truth, DType.uint8)


def _bool_source(mask: Expr, site: Site, depth: int = 0) -> Expr | None:
    """The same mask as a bool, if comparisons made it, without the way through uint8."""
    source = site.definition(mask)
    if source is None or depth > LONGEST_CHAIN:
        return None
    if isinstance(mask, tree.Var) and mask.name in site.bool_sources:
        return site.bool_sources[mask.name]
    first, *others = children(source) or (mask,)
    name = source.short_name
    is_inverted = name == "rsub" and [number_of(x) for x in others] == [1, 1]
    if not (is_inverted or name in _REARRANGING | _LOGIC):
        return None
    if (truth := _bool_source(first, site, depth + 1)) is None:
        return None
    if is_inverted:
        return today("bitwise_not", truth)
    if name in _LOGIC:
        second = _bool_source(others[0], site, depth + 1)
        return second and today(name, truth, second)
    leaves = [leaf for operand in others for leaf in items_of(operand) or (operand,)]
    if all(isinstance(leaf, tree.Const) or site.aliases.is_fixed(leaf) for leaf in leaves):
        return build.as_today(source.giving(self=truth), name.replace("view", "reshape"))
    return None


def _as_bool(mask: Expr, site: Site) -> Expr:
    return _bool_source(mask, site) or today("to", mask, DType.bool)


@rule(
    "uint8 mask made bool",
    "masked_fill masked_fill_ masked_scatter masked_scatter_ masked_select where",
    "1.0-2.0",
    restates=True,
)
def byte_mask(call: Call, site: Site) -> Expr | None:
    argument = "mask" if call.get("mask") else "condition"
    mask = call[argument]
    if argument == "condition" and mask.type.facts.dtype is None and not site.release.before("1.5"):
        return None  # it is hardly ever uint8, which `where` still takes
    if DType.uint8 not in mask.type.facts.dtypes or len(call.operands) == 1:
        return None
    return call.giving(**{argument: _as_bool(mask, site)})


@rule("uint8 index made bool", "index index_put index_put_", "1.0-2.0", restates=True)
def byte_index(call: Call, site: Site) -> Expr | None:
    """Make uint8 indices bool. Reading still takes them, so there an unknown dtype stays."""
    indices = call.get("indices")
    if not isinstance(indices, tree.MakeList):
        return None

    def converted(index: Expr) -> Expr:
        facts = index.type.facts
        if not is_tensor(index) or build.is_none(index) or DType.uint8 not in facts.dtypes:
            return index
        if DType.int64 not in facts.dtypes:
            return _as_bool(index, site)
        return site.helper("as_index", index) if call.get("values") else index

    items = tuple(map(converted, indices.items))
    return None if items == indices.items else call.giving(indices=replace(indices, items=items))
