"""The operators on numbers, strings, lists and dicts, as TorchScript computes them.

An entry raises one of `UNDECIDED` where Python and C++ part, as in an overflow or a division by
zero. That call, like any that has no entry, is left to the machine's client.
"""

from __future__ import annotations

import ctypes
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from modelconv.script.ir.tree import Schema
from modelconv.script.ir.types import Kind

Compute: TypeAlias = Callable[..., Any]
Table: TypeAlias = dict[str, Compute]
UNDECIDED = (ArithmeticError, TypeError, ValueError)


def text(value: object) -> str:
    """`str`, with floats and containers as TorchScript writes them."""
    match value:
        case float():
            return f"{int(value)}." if abs(value) < 2**63 and value % 1 == 0 else f"{value:.17g}"
        case complex():
            return f"{text(value.real)}{'+' if value.imag >= 0 else '-'}{text(abs(value.imag))}j"
        case dict():
            return "{" + ", ".join(f"{text(key)}: {text(x)}" for key, x in value.items()) + "}"
        case list():
            return f"[{', '.join(map(text, value))}]"
        case tuple():
            return f"({', '.join(map(text, value))}{',' * (len(value) == 1)})"
        case str() | int() | None:
            return str(value)
    raise TypeError


def as_float32(number: float) -> float:
    return ctypes.c_float(number).value


def _format(template: str, *fields: object) -> str:
    first, *rests = template.split("{}")
    return first + "".join(text(fields[index]) + rest for index, rest in enumerate(rests))


def _percent_format(template: str, *values: object) -> str:
    fields = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
    pieces = template.replace("%%", "\0").split("%")
    filled = (
        (text(x) if piece[0] == "s" else f"%{piece[0]}" % x) + piece[1:]
        for piece, x in zip(pieces[1:], fields, strict=True)
    )
    return (pieces[0] + "".join(filled)).replace("\0", "%")


def _changing(change: Compute) -> Compute:
    """An operator that gives back the container that it has changed."""

    def changed(container: object, *operands: object) -> object:
        change(container, *operands)
        return container

    return changed


def _on_ints(compute: Compute) -> Compute:
    """On floats, C++ rounds these two otherwise than Python."""
    return lambda left, right: compute(operator.index(left), operator.index(right))


def _on_ascii(compute: Compute) -> Compute:
    """C++ counts bytes, where Python counts characters."""
    return lambda text, *rest: compute(text.encode("ascii").decode(), *rest)


def _on_numeral(convert: Compute) -> Compute:
    """Python also takes spaces, underscores and the digits of other scripts."""
    return lambda text: convert(text if re.fullmatch(r"[-+.0-9A-Za-z]+", text) else "")


def _slice(items: Any, start: int | None, end: int | None, step: int) -> object:
    return items[start:end:step]


def _extreme(is_better: Compute) -> Compute:
    """`min` or `max`, comparing in the order of C++, which decides the result for a NaN."""

    def pick(first: Any, second: Any = None) -> object:
        if second is not None:
            best = first if is_better(first, second) else second
            return float(best) if isinstance(first, float) or isinstance(second, float) else best
        best = first[0]
        for item in first[1:]:
            best = item if is_better(item, best) else best
        return best

    return pick


def _is_same(left: object, right: object) -> bool:
    """Equal numbers are one object."""
    return left is right or (type(left) is type(right) in (int, float) and left == right)


def _pop_first(entries: dict[object, object]) -> object:
    key = list(entries)[0]  # noqa: RUF015 (an empty dict is to raise a LookupError)
    return key, entries.pop(key)


def _named(module: object, names: str) -> Table:
    return {name: getattr(module, name) for name in names.split()}


_ANY: Table = {
    "__is__": _is_same,
    "__isnot__": lambda left, right: not _is_same(left, right),
    "_unwrap_optional": lambda value: [value][value is None],
    "str": text,
    "dict": dict,
    "eq": operator.eq,
    "ne": operator.ne,
}
# Their overloads for a number of either kind go through a tensor, and round to float32.
_FUNCTIONS = _named(math, "sqrt log log10 exp sin cos tan")
NUMBERS: Table = {
    **_named(operator, "lt le gt ge add sub mul neg abs __and__ __or__ __xor__"),
    **_named(math, "floor ceil pow gcd"),
    **_FUNCTIONS,
    "div": lambda left, right: float(left) / right,
    "floordiv": _on_ints(operator.floordiv),
    "remainder": _on_ints(operator.mod),
    "min": _extreme(operator.lt),
    "max": _extreme(operator.gt),
    "round": lambda number: round(float(number), 0),
    "Bool": bool,
    "Float": float,
    "Int": int,
    "__not__": operator.not_,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "rangelist": lambda count: list(range(count)),
}
_STRINGS: Table = {
    **_named(operator, "lt le gt ge add"),
    "Float": _on_numeral(float),
    "Int": _on_numeral(int),
    "format": _format,
    "percentFormat": _percent_format,
    "len": _on_ascii(len),
    "slice": _on_ascii(_slice),
    "lower": _on_ascii(str.lower),
    "isnumeric": _on_ascii(str.isdigit),
}
_CONTAINERS: Table = {
    "len": len,
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "_set_item": _changing(operator.setitem),
    "Delete": operator.delitem,
    **{name: operator.methodcaller(name) for name in ("clear", "copy")},
}
_LISTS: Table = {
    **_CONTAINERS,
    **_named(list, "extend insert pop remove reverse"),
    **_named(operator, "add mul"),
    "add_": operator.iadd,
    "mul_": operator.imul,
    "append": _changing(list.append),
    "select": operator.getitem,
    "slice": _slice,
    "sort": lambda items, reverse: items.sort(reverse=reverse),
    "min": _extreme(operator.lt),
    "max": _extreme(operator.gt),
    **dict.fromkeys(("list", "Size"), list),
    "sorted": sorted,
    "all": all,
    "any": any,
    "sum": sum,
}
_DICTS: Table = {
    **_CONTAINERS,
    **_named(dict, "get pop setdefault update"),
    "popitem": _pop_first,
    "keys": list,
    "values": lambda entries: list(entries.values()),
    "items": lambda entries: list(entries.items()),
}
_BY_FIRST_ARGUMENT = {Kind.LIST: _LISTS, Kind.DICT: _DICTS, Kind.STR: _STRINGS}
# These take the same time for any length, and only pass on what stands after so many operands.
_LOOKS_AT = {"append": 1, "insert": 2, "_set_item": 2, "get": 2, "setdefault": 2, "pop": 2}
_LOOKS_AT |= dict.fromkeys(("len", "__getitem__", "__is__", "__isnot__", "_unwrap_optional"), 2)
# These move items without looking at them.
_MOVES = frozenset("add add_ mul mul_ copy extend list slice reverse keys values items".split())


def find(schema: Schema) -> Compute | None:
    """The entry for an overload. It takes every argument by position."""
    known: dict[str, Compute | None] = schema.__dict__  # as `cached_property` does
    if "_plain" not in known:
        known["_plain"] = _look_up(schema)
    return known["_plain"]


def _look_up(schema: Schema) -> Compute | None:
    if schema.foreign:
        return None
    name, kinds = schema.name.partition("::")[2], [x.type for x in schema.arguments]
    first = kinds[0].kind if kinds else None
    only_holds_tensors = first is Kind.DICT or (first is Kind.LIST and schema.mutates)
    if not only_holds_tensors and any(x.holds(Kind.TENSOR) for x in (*kinds, schema.returns)):
        return dict if name == "dict" else None
    if first is Kind.NUMBER and name in _FUNCTIONS:
        return None
    table = _BY_FIRST_ARGUMENT.get(first, NUMBERS) if first else NUMBERS
    return table.get(name) or _ANY.get(name)


def fitted(result: Any, kind: Kind) -> Any:
    """The result as the kind of number that its overload gives."""
    if kind is Kind.FLOAT and isinstance(result, int):
        return float(result)
    if isinstance(result, int) and not -(2**63) <= result < 2**63:
        raise OverflowError
    return result


def inspected(name: str, operands: Sequence[object]) -> Iterator[object]:
    """The values that decide the result, and so must be known. Their number is the call's cost."""
    if name in _LOOKS_AT:
        yield from operands[: _LOOKS_AT[name]]
        return
    pending = list(operands)
    while pending:
        yield (value := pending.pop())
        if name not in _MOVES and isinstance(value, list | tuple | dict):
            pending += value.items() if isinstance(value, dict) else value


def length_made(name: str, operands: Sequence[Any]) -> int:
    """About how many items the call copies or makes, told before it does."""
    if name in _LOOKS_AT:
        return 0
    length = sum(len(x) for x in operands if isinstance(x, list | dict | str))
    if name in ("mul", "mul_", "rangelist") and (length or name == "rangelist"):
        return max(length, 1) * max(x if isinstance(x, int) else 0 for x in operands)
    return length
