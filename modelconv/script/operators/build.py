"""Building and reading expressions, for rules and passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from modelconv.model import DType
from modelconv.releases import Release
from modelconv.script.ir import types
from modelconv.script.ir.tree import (
    Call,
    Const,
    Expr,
    Literal,
    MakeList,
    MakeTuple,
    Schema,
    TupleItem,
)
from modelconv.script.operators import qualified
from modelconv.script.operators.overloads import resolve
from modelconv.script.operators.schemas import old_schemas, saved_schemas, today_schemas

Operand: TypeAlias = "Expr | Literal | DType | list[Operand] | list[int] | list[Expr]"

_LITERAL_TYPES = {bool: types.BOOL, int: types.INT, float: types.FLOAT, str: types.STR}
_LITERAL_TYPES[complex] = types.COMPLEX


class Unexpressible(Exception):
    """An old call that today's operators cannot state. The text says why."""


def expression(value: Operand) -> Expr:
    if value is None:
        return Const(None, types.NONE)
    if isinstance(value, DType):
        return Const(value.code, types.DTYPE)
    if isinstance(value, bool | int | float | complex | str):
        return Const(value, _LITERAL_TYPES[type(value)])
    if isinstance(value, list):
        items = tuple(expression(item) for item in value)
        return MakeList(items, types.list_of(items[0].type if items else types.INT))
    return value


def today(name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call of today's operator `name`, which is in `aten` unless it has a namespace."""
    return _call(today_schemas, "today's", name, operands, keywords)


def old(name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call of an operator of 1.0 to 1.4, which the later rules go on to upgrade."""
    return _call(old_schemas, "the old", name, operands, keywords)


def saved(release: Release, name: str, /, *operands: Operand, **keywords: Operand) -> Call:
    """A call as a file of any `release` would mean it, which the later rules go on to upgrade."""
    given = [expression(operand) for operand in operands]
    named = {key: expression(operand) for key, operand in keywords.items()}
    for schemas in saved_schemas(qualified(name), release):
        if call := resolve(schemas, given, named):
            return call
    raise Unexpressible(f"it did not take {spell_types(given, named)}")


def _call(
    table: Callable[[str], Sequence[Schema]],
    era: str,
    name: str,
    operands: Sequence[Operand],
    keywords: Mapping[str, Operand],
) -> Call:
    given = [expression(operand) for operand in operands]
    named = {key: expression(operand) for key, operand in keywords.items()}
    schemas = table(qualified(name))
    if not schemas:
        raise Unexpressible("today's PyTorch has no such operator")
    call = resolve(schemas, given, named)
    if call is None:
        raise Unexpressible(f"{era} {name} does not take {spell_types(given, named)}")
    return call


def spell_types(operands: Sequence[Expr], keywords: Mapping[str, Expr]) -> str:
    listed = [str(operand.type) for operand in operands]
    listed += [f"{key}={operand.type}" for key, operand in keywords.items()]
    return f"({', '.join(listed)})"


def as_today(call: Call, name: str | None = None) -> Call:
    """The same operands given to today's operator of the same name, or of `name`."""
    arguments = call.schema.arguments
    pairs = [(a, x) for a, x in zip(arguments, call.operands, strict=False) if x is not None]
    # The names of dims are gone, and a call that gave none loses nothing.
    pairs = [(a, x) for a, x in pairs if a.name != "names" or not is_none(x)]
    operands = [operand for argument, operand in pairs if not argument.keyword_only]
    operands += [extra for extra in call.operands[len(arguments) :] if extra is not None]
    keywords = {argument.name: operand for argument, operand in pairs if argument.keyword_only}
    return today(name or call.schema.name, *operands, **keywords)


def make_tuple(*items: Expr) -> MakeTuple:
    return MakeTuple(items, types.tuple_of(*(item.type for item in items)))


def item(owner: Expr, index: int) -> Expr:
    """One item of a tuple."""
    if isinstance(owner, MakeTuple):
        return owner.items[index]
    return TupleItem(owner, index, owner.type.args[index])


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
