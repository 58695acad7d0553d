"""Building and reading expressions, for rules and passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TypeAlias

from modelconv.model import DType
from modelconv.releases import Release
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Const, Expr, Literal, MakeList, MakeTuple, Schema
from modelconv.script.operators import qualified
from modelconv.script.operators.overloads import resolve
from modelconv.script.operators.schemas import old_schemas, saved_schemas, today_schemas

Operand: TypeAlias = "Expr | Literal | DType | list[Operand] | list[int] | list[Expr]"

_LITERAL_TYPES: dict[type, types.Type] = {
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    str: types.STR,
}
_LITERAL_TYPES |= {complex: types.COMPLEX, type(None): types.NONE}


class Unexpressible(Exception):
    """An old call that today's operators cannot state. The text says why."""


def expression(value: Operand) -> Expr:
    if kind := _LITERAL_TYPES.get(type(value)):
        return Const(value, kind)  # type: ignore[arg-type]
    if isinstance(value, DType):
        return Const(value.code, types.DTYPE)
    if isinstance(value, list):
        items = tuple(expression(item) for item in value)
        return MakeList(items, types.list_of(items[0].type if items else types.INT))
    return value  # type: ignore[return-value]


def today(name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call of today's operator `name`, which is in `aten` unless it has a namespace."""
    if not (schemas := today_schemas(qualified(name))):
        raise Unexpressible("today's PyTorch has no such operator")
    return _call([schemas], operands, keywords, f"today's {name} does")


def old(name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call of an operator of 1.0 to 1.4, which the later rules go on to upgrade."""
    return _call([old_schemas(qualified(name))], operands, keywords, f"the old {name} does")


def saved(release: Release, name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call as a file of any `release` would mean it, which the later rules go on to upgrade."""
    return _call(saved_schemas(qualified(name), release), operands, keywords, "it did")


def _call(
    groups: Sequence[tuple[Schema, ...]],
    operands: Sequence[Operand],
    keywords: Mapping[str, Operand],
    subject: str,
) -> Call:
    """The call of an overload in the first group that has one to fit."""
    given = list(map(expression, operands))
    named = dict(zip(keywords, map(expression, keywords.values()), strict=True)) if keywords else {}
    for schemas in groups:
        if call := resolve(schemas, given, named):
            return call
    raise Unexpressible(f"{subject} not take {spell_types(given, named)}")


def spell_types(operands: Sequence[Expr], keywords: Mapping[str, Expr]) -> str:
    listed = [str(operand.type) for operand in operands]
    listed += [f"{key}={operand.type}" for key, operand in keywords.items()]
    return f"({', '.join(listed)})"


def operands_of(call: Call) -> tuple[list[Expr], dict[str, Expr]]:
    """The operands that it has by position, and those that only a keyword can give."""
    pairs = [(a, x) for a, x in zip_longest(call.schema.arguments, call.operands) if x]
    named = {a.name: x for a, x in pairs if a and a.keyword_only}
    return [x for a, x in pairs if not (a and a.keyword_only)], named


def as_today(call: Call, name: str | None = None) -> Call:
    """The same operands given to today's operator of the same name, or of `name`."""
    if call.get("names") and is_none(call["names"]):  # dims have no names any more
        call = call.giving(names=None)
    operands, keywords = operands_of(call)
    return today(name or call.schema.name, *operands, **keywords)


def make_tuple(*items: Expr) -> MakeTuple:
    return MakeTuple(items, types.tuple_of(*(item.type for item in items)))


def item(owner: Expr, index: int) -> Expr:
    """One item of a tuple."""
    if isinstance(owner, MakeTuple):
        return owner.items[index]
    return tree.TupleItem(owner, index, owner.type.args[index])


def is_none(value: Expr | None) -> bool:
    """Whether an operand is left out or a literal None."""
    return value is None or (isinstance(value, Const) and value.value is None)


def literal(value: Expr | None) -> Literal:
    """The value of a literal; None for anything else too."""
    return value.value if isinstance(value, Const) else None


def ints(value: Expr | None) -> list[int] | None:
    """The values of a list of int literals."""
    if not isinstance(value, MakeList):
        return None
    values = [x for x in map(literal, value.items) if isinstance(x, int)]
    return values if len(values) == len(value.items) else None
