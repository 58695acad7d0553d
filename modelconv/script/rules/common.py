"""What several rules ask of a call."""

from __future__ import annotations

from modelconv.model import DIFFERENTIABLE_DTYPES, QUANTIZED_DTYPES
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, MakeList
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.passes.site import Site

# How far back a rule follows the calls that a value comes from.
LONGEST_CHAIN = 6


def is_inexact(tensor: Expr) -> bool:
    """Whether it is known to be floating, complex or quantized."""
    return tensor.type.facts.dtypes <= DIFFERENTIABLE_DTYPES | QUANTIZED_DTYPES


def is_integral(tensor: Expr) -> bool:
    """Whether it is known to be neither floating nor complex."""
    return tensor.type.facts.dtypes.isdisjoint(DIFFERENTIABLE_DTYPES)


def is_tensor(value: Expr | None) -> bool:
    return value is not None and value.type.kind is Kind.TENSOR


def number_of(value: Expr | None) -> int | float | None:
    """The value of a literal number."""
    found = build.literal(value)
    return found if isinstance(found, int | float) else None


def items_of(value: Expr | None) -> tuple[Expr, ...] | None:
    """The items of a list that is written out."""
    return value.items if isinstance(value, MakeList) else None


def possible_items(value: Expr | None, site: Site) -> tuple[Expr, ...] | None:
    """All that a list can hold, if it is written out, or only appended to and read."""
    if not isinstance(value, tree.Var):
        return items_of(value)
    body = site.function.body
    sources = [x for x in walk.statements(body) if value in walk.targets(x)]
    if len(sources) != 1 or not isinstance(source := sources[0], tree.Assign):
        return None
    items, unexplained = items_of(source.value), site.aliases.reads[value.name]
    for call in walk.calls(body):
        if value not in call.operands or items is None:
            continue
        if call.short_name == "append" and call.operands[0] == value:
            items += children(call)[1:]
        elif call.written or call.type.args:
            continue
        unexplained -= call.operands.count(value)
    return None if unexplained else items


def source_of(value: Expr, site: Site, depth: int) -> Call | None:
    """The call that gives `value`, which lies `depth` calls behind the rule's own."""
    if depth > LONGEST_CHAIN:
        return None
    return value if isinstance(value, Call) else site.definition(value)


def may_be(value: Expr | None, wanted: bool | int) -> bool:
    """Whether an operand is this literal, or is known only at run time."""
    return not build.is_none(value) and build.literal(value) in (wanted, None)


def is_optional(value: Expr) -> bool:
    """Whether only the run will show if this is None."""
    return value.type != types.required(value.type) and not build.is_none(value)


def stored(call: Call, result: Expr) -> Expr:
    """`result`, written back if the call is the in-place form of its operator."""
    return build.today("copy_", call["self"], result) if call.schema.mutates else result


def nothing_like(tensor: Expr) -> Expr:
    """An empty tensor, in place of a result that only the backward pass read."""
    return build.today("new_zeros", tensor, [0])


def with_unread_results(call: Call, site: Site, *results: Expr) -> Expr:
    """`results`, and then stand-ins for those that only the backward pass read."""
    rest = range(len(results), len(call.type.args))
    if any(site.is_used(call, index) for index in rest):
        site.warn(f"{call.schema.name}: the results that served its backward pass are now empty")
    like = children(call)[0]
    fillers = (
        nothing_like(like) if call.type.args[index] == like.type else build.expression(0)
        for index in rest
    )
    return build.make_tuple(*results, *fillers)
