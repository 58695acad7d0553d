"""Choosing the overload that a call means, and fitting its operands to it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from modelconv.script.ir import types
from modelconv.script.ir.tree import (
    Argument,
    Call,
    Cast,
    Const,
    Expr,
    Literal,
    MakeList,
    MakeTuple,
    Schema,
    Uninitialized,
)
from modelconv.script.ir.types import ENUM_KINDS, Kind, Type
from modelconv.script.operators.schemas import today_schemas

# The overload whose operands fit at the lowest total cost wins.
_EXACT, _SUBTYPE, _CONVERTED, _LENIENT = 0, 1, 10, 100
_NUMBERS = (Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.COMPLEX)
_DISPLAYS = (MakeList, MakeTuple)
_CODES = (Kind.INT, *ENUM_KINDS)

Bindings = dict[str, Type]

# The overload for each form of call. The candidates are kept with it, so that their id lasts.
_CHOSEN: dict[Hashable, tuple[tuple[Schema, ...], Schema | None]] = {}
_MOST_CHOICES = 20_000


def resolve(
    schemas: tuple[Schema, ...], operands: Sequence[Expr], keywords: Mapping[str, Expr]
) -> Call | None:
    """The call of the best-fitting overload, if any fits."""
    key = (id(schemas), *map(_form, operands), *keywords, *map(_form, keywords.values()))
    if (known := _CHOSEN.get(key)) is None:
        if len(_CHOSEN) > _MOST_CHOICES:
            _CHOSEN.clear()
        costs = ((_total_cost(x, _place(x, operands, keywords), {}), x) for x in schemas)
        fitting = [(cost, schema) for cost, schema in costs if cost is not None]
        known = _CHOSEN[key] = (
            schemas,
            min(fitting, key=lambda pair: pair[0])[1] if fitting else None,
        )
    schema = known[1]
    if schema is None or (placed := _place(schema, operands, keywords)) is None:
        return None
    bindings: Bindings = {}
    if schema.is_generic:
        _total_cost(schema, placed, bindings)
    for index, argument in enumerate(schema.arguments):
        operand = placed[index]
        if operand is None or operand.type is not argument.type:
            placed[index] = _fit(operand, argument, schema.old, bindings)
    return Call(schema, tuple(placed), _substitute(schema.returns, bindings))


def _form(operand: Expr) -> Hashable:
    """All that the choice of an overload sees of an operand."""
    kind = operand.type
    if not (kind.args or kind.name or kind.names or kind.kind is Kind.TUPLE):
        return kind.kind if type(operand) is not Const or operand.value is not None else (kind,)
    if isinstance(operand, _DISPLAYS):
        return kind, isinstance(operand, MakeList), *dict.fromkeys(map(_form, operand.items))
    return kind, "none" if isinstance(operand, Const) and operand.value is None else "value"


def _total_cost(schema: Schema, placed: list[Expr | None] | None, bindings: Bindings) -> int | None:
    if placed is None:
        return None
    total = 0
    for argument, operand in zip(schema.arguments, placed, strict=False):
        cost = _EXACT if operand is None else _argument_cost(operand, argument, bindings)
        if cost is None or (cost >= _LENIENT and not schema.old):
            return None
        total += cost
    return total


def fits(value: Expr, wanted: Type) -> bool:
    return _value_cost(value, wanted, {}) is not None


def coerce(value: Expr, wanted: Type) -> Expr:
    """`value` with the casts that passing it as a `wanted` implies. It must fit."""
    have, inner = value.type, types.required(wanted)
    if have == wanted or (isinstance(value, Const) and value.value is None):
        return value
    if isinstance(value, Uninitialized):
        return Uninitialized(wanted)
    if isinstance(value, _DISPLAYS) and inner.kind is Kind.LIST:
        return MakeList(tuple(coerce(item, inner.args[0]) for item in value.items), inner)
    if isinstance(value, MakeTuple) and inner.kind is Kind.TUPLE:
        return MakeTuple(tuple(map(coerce, value.items, inner.args)), inner)
    if isinstance(value, Const) and isinstance(value.value, int) and inner.kind is Kind.FLOAT:
        return Const(float(value.value), inner)
    if have == types.INT and inner == types.FLOAT:
        return resolve(today_schemas("aten::Float"), [value], {}) or value
    if have.kind is Kind.OPTIONAL and wanted.kind not in (Kind.OPTIONAL, Kind.ANY):
        return coerce(Cast(value, have.args[0]), wanted)
    if (
        inner.kind in _CODES
        and types.required(have).kind in _CODES
        and types.required(have) != inner
    ):
        if isinstance(value, Const):
            return Const(value.value, inner)
        if isinstance(value, Cast) and value.value.type == inner:
            return value.value
        return Cast(value, wanted if have.kind is Kind.OPTIONAL else inner)
    return value


def literal_as(value: Literal | tuple[Literal, ...], kind: Type) -> Expr:
    """A schema's default as an expression."""
    kind = types.required(kind)
    if isinstance(value, tuple):
        return MakeList(tuple(literal_as(item, kind.args[0]) for item in value), kind)
    if value is None:
        return Const(None, types.NONE)
    if kind.kind is Kind.NUMBER:
        kind = types.FLOAT if isinstance(value, float) else types.INT
    return Const(
        float(value) if kind.kind is Kind.FLOAT and isinstance(value, int) else value, kind
    )


def _place(
    schema: Schema, operands: Sequence[Expr], keywords: Mapping[str, Expr]
) -> list[Expr | None] | None:
    if len(operands) == len(schema.arguments) and not (keywords or schema.has_keywords):
        return list(operands)
    placed: list[Expr | None] = []
    taken = named = 0
    for argument in schema.arguments:
        if not argument.keyword_only and taken < len(operands):
            placed.append(operands[taken])
            taken += 1
        elif argument.name in keywords:
            placed.append(keywords[argument.name])
            named += 1
        elif argument.has_default:
            placed.append(None)
        else:
            return None
    if named < len(keywords) or (taken < len(operands) and not schema.variadic):
        return None
    return [*placed, *operands[taken:]]


def _repeats(operand: Expr, argument: Argument) -> bool:
    """Whether one number stands for a whole `int[N]`."""
    wanted = types.required(argument.type)
    return argument.size is not None and operand.type == wanted.args[0]


def _argument_cost(operand: Expr, argument: Argument, bindings: Bindings) -> int | None:
    if _repeats(operand, argument):
        return _CONVERTED
    return _value_cost(operand, argument.type, bindings)


def _fit(operand: Expr | None, argument: Argument, old: bool, bindings: Bindings) -> Expr | None:
    if operand is None:
        # An old default is spelled out, since today's may be another.
        if not old:
            return None
        default = argument.default
        if argument.size and not isinstance(default, tuple | None):
            default = (default,) * argument.size
        return literal_as(default, argument.type)
    if operand.type == argument.type:
        return operand
    if argument.size and _repeats(operand, argument):
        return MakeList((operand,) * argument.size, types.required(argument.type))
    if argument.type.kind is Kind.VARIABLE and argument.type.name != "t":
        return operand
    return coerce(operand, _substitute(argument.type, bindings))


def _value_cost(value: Expr, wanted: Type, bindings: Bindings) -> int | None:
    inner = types.required(wanted)
    if value.type != inner and isinstance(value, MakeList | MakeTuple) and inner.kind is Kind.LIST:
        if inner.args[0].kind is Kind.VARIABLE and isinstance(value, MakeList):
            return _cost(value.type, wanted, bindings)
        costs = [_value_cost(item, inner.args[0], bindings) for item in value.items]
        if any(cost is None or cost >= _LENIENT for cost in costs):
            return None
        return _CONVERTED + max((cost or 0 for cost in costs), default=0)
    if isinstance(value, Const) and value.value is None and wanted.kind is not Kind.VARIABLE:
        exact = _cost(value.type, wanted, bindings)
        return _cost(types.NONE, wanted, bindings) if exact is None else exact
    return _cost(value.type, wanted, bindings)


def _cost(have: Type, wanted: Type, bindings: Bindings) -> int | None:
    if have == wanted or have.kind is wanted.kind is Kind.MODULE:
        return _EXACT
    match wanted.kind:
        case Kind.VARIABLE:
            if wanted.name == "Any":
                return _CONVERTED
            bound = bindings.setdefault(wanted.name, have)
            return None if _cost(have, bound, {}) is None else _SUBTYPE
        case Kind.OPTIONAL:
            if have.kind is Kind.NONE:
                return _SUBTYPE
            cost = _cost(types.required(have), wanted.args[0], bindings)
            return None if cost is None else cost + _SUBTYPE
        case Kind.ANY:
            return _SUBTYPE
        case Kind.UNION if have.kind is not Kind.OPTIONAL:
            is_inside = all(_is_in_union(each, wanted) for each in types.alternatives(have))
            return _SUBTYPE if is_inside else None
        case Kind.NUMBER if have.kind in _NUMBERS:
            return _SUBTYPE
        case Kind.FLOAT if have.kind is Kind.INT:
            return _CONVERTED
        case Kind.TENSOR | Kind.GENERATOR if have.kind is Kind.NONE:
            return _LENIENT  # 1.0 had undefined tensors and generators in place of Optional
    if have.kind is Kind.OPTIONAL:
        return None if _cost(have.args[0], wanted, bindings) is None else _LENIENT
    if have.kind in _CODES and wanted.kind in _CODES:
        return _SUBTYPE if Kind.INT in (have.kind, wanted.kind) else None
    if have.kind is not wanted.kind or not have.args or len(have.args) != len(wanted.args):
        return None
    costs = [
        _cost(left, right, bindings) for left, right in zip(have.args, wanted.args, strict=True)
    ]
    if any(cost is None or cost >= _CONVERTED for cost in costs):
        return None
    return max(_SUBTYPE, sum(cost or 0 for cost in costs))


def _is_in_union(have: Type, union: Type) -> bool:
    costs = (_cost(have, each, {}) for each in union.args)
    return any(cost is not None and cost < _CONVERTED for cost in costs)


def _substitute(kind: Type, bindings: Bindings) -> Type:
    if kind.kind is Kind.VARIABLE:
        return bindings.get(kind.name, kind)
    if not kind.args or not bindings:
        return kind
    args = tuple(_substitute(arg, bindings) for arg in kind.args)
    return types.optional(args[0]) if kind.kind is Kind.OPTIONAL else replace(kind, args=args)
