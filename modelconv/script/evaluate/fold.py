"""Computing what is known before the model runs, where every release agrees on the result."""

from __future__ import annotations

import math
import re

from modelconv.script.evaluate import plain
from modelconv.script.ir.tree import Call, Const, Expr, MakeList, Uninitialized
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

_PLAIN = (Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.STR)
_NEVER_NONE = (
    *_PLAIN,
    Kind.TENSOR,
    Kind.LIST,
    Kind.TUPLE,
    Kind.DICT,
    Kind.DEVICE,
    Kind.DTYPE,
    Kind.UNION,
    Kind.ENUM,
    Kind.COMPLEX,
    Kind.MODULE,
)
# The entries of `plain` that are used here. The rules see the others, whose meaning may be older.
_FOLDED = frozenset(
    f"aten::{name}"
    for name in "eq ne lt le gt ge add sub mul neg __and__ __or__ __not__ Bool Float Int".split()
)
_FOLDED_ON_NATURAL_NUMBERS = ("aten::floordiv", "aten::remainder")
_LONGEST_STRING = 1000


def fold(call: Call) -> Expr:
    name = call.schema.name
    if call.type.kind is Kind.TENSOR and name != "aten::__getitem__":
        return call
    operands = [operand for operand in call.operands if operand is not None]
    match operands:
        case [left, right] if name in ("aten::__is__", "aten::__isnot__"):
            same = _identical(left, right)
            return call if same is None else build.expression(same == (name == "aten::__is__"))
        case [MakeList(items)] if name == "aten::len":
            return build.expression(len(items))
        case [MakeList(items), Const(int(index))] if name == "aten::__getitem__":
            return items[index] if -len(items) <= index < len(items) else call
        case [MakeList(items), Const(str() | int() as wanted)] if name == "aten::__contains__":
            if all(isinstance(item, Const) and item.type.kind in _PLAIN for item in items):
                return build.expression(wanted in map(build.literal, items))
        case [Const(str(template)), *fields] if name == "aten::format":
            return _with_texts_filled_in(call, template, fields)
        case [value] if name in ("aten::Int", "aten::Float") and value.type == call.type:
            return value
    values = [x.value for x in operands if isinstance(x, Const) and x.type.kind in _PLAIN]
    if len(values) < len(operands) or call.type.kind not in _PLAIN:
        return call
    are_natural = all(type(value) is int and value >= 0 for value in values)
    is_folded = name in _FOLDED or (are_natural and name in _FOLDED_ON_NATURAL_NUMBERS)
    if not is_folded or not (compute := plain.find(call.schema)):
        return call
    try:
        result = build.expression(compute(*values))
    except plain.UNDECIDED:
        return call
    return result if result.type == call.type and _is_in_range(build.literal(result)) else call


def _with_texts_filled_in(call: Call, template: str, fields: list[Expr]) -> Expr:
    """`format` with the fields that are literal texts written into its template."""
    text, *rests = template.split("{}")
    left = []
    for field, rest in zip(fields, rests, strict=False):
        value = build.literal(field) if field.type.kind is Kind.STR else None
        if isinstance(value, str) and re.fullmatch(r"[\w ]{1,100}", value):
            text += value + rest
        else:
            text += "{}" + rest
            left.append(field)
    if len(fields) != len(rests) or len(left) == len(fields):
        return call
    filled = build.expression(text)
    return Call(call.schema, (filled, *left), call.type) if left else filled


def _is_in_range(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_STRING
    return not isinstance(value, int) or math.fabs(value) < 2**63


def _identical(left: Expr, right: Expr) -> bool | None:
    if isinstance(left, Uninitialized) or isinstance(right, Uninitialized):
        return None
    nothing = [build.is_none(x) or x.type.kind is Kind.NONE for x in (left, right)]
    if all(nothing):
        return True
    if any(nothing) and (right if nothing[0] else left).type.kind in _NEVER_NONE:
        return False
    if isinstance(left, Const) and isinstance(right, Const) and left.type.kind is Kind.BOOL:
        return left.value is right.value
    return None
