"""The shipped schemas, parsed by name on first use.

`today.txt` holds what torch 2.13 and the newest release share. In `old.txt`, the ranges after `@`
are the releases that registered the line. `tools/generate_operator_tables.py` writes both.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from modelconv.releases import Releases, Version
from modelconv.script.ir import types
from modelconv.script.ir.tree import Argument, Literal, Schema
from modelconv.script.ir.types import Kind, Type

_TYPES = {
    "Tensor": types.TENSOR,
    "int": types.INT,
    "SymInt": types.INT,
    "DeviceIndex": types.INT,
    "QScheme": types.INT,
    "float": types.FLOAT,
    "bool": types.BOOL,
    "SymBool": types.BOOL,
    "Scalar": types.NUMBER,
    "str": types.STR,
    "NoneType": types.NONE,
    "Device": types.DEVICE,
    "ScalarType": types.DTYPE,
    "Layout": types.LAYOUT,
    "MemoryFormat": types.MEMORY_FORMAT,
}
_NAMED_DEFAULTS = {"float": 6, "long": 4, "strided": 0, "contiguous_format": 0, "Mean": 1}
# Many schemas say `int` for these.
_ENUM_ARGUMENTS = {
    "dtype": types.DTYPE,
    "type1": types.DTYPE,
    "type2": types.DTYPE,
    "layout": types.LAYOUT,
    "memory_format": types.MEMORY_FORMAT,
}
_ENUM_RESULTS = {
    "prim::dtype": types.DTYPE,
    "aten::result_type": types.DTYPE,
    "aten::promote_types": types.DTYPE,
    "prim::layout": types.LAYOUT,
}
# The old schemas do not say reliably what an operator changes; its name does.
_IN_PLACE = re.compile(
    r"aten::(\w*[^_]_|__i(and|or|xor|lshift|rshift)__|_set_item|append|extend|insert|pop|popitem"
    r"|clear|remove|reverse|update|setdefault|Delete)"
)
_ALIAS_MARK = re.compile(r"\((?:[a-z](?:!|\|[a-z])?(?: -> [a-z*|]+)?|\*)\)")
_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[()\[\],]|[^'"()\[\],]+""")


@cache
def _lines(table: str) -> dict[str, list[str]]:
    by_name = defaultdict(list)
    for line in (Path(__file__).parent / table).read_text().splitlines():
        by_name[line.partition("(")[0].partition(".")[0]].append(line)
    return dict(by_name)


def old_names() -> frozenset[str]:
    return frozenset(_lines("old.txt"))


def is_old_name(name: str) -> bool:
    return name in _lines("old.txt")


@cache
def today_schemas(name: str) -> tuple[Schema, ...]:
    return tuple(parse_schema(line) for line in _lines("today.txt").get(name, ()))


@cache
def old_schemas(name: str, release: Version | None = None) -> tuple[Schema, ...]:
    """The overloads that `release` registered, or that any release did."""
    lines = (line.rpartition(" @") for line in _lines("old.txt").get(name, ()))
    return tuple(
        parse_schema(text, old=True)
        for text, _, ranges in lines
        if release is None or any(release in Releases.of(part) for part in ranges.split(","))
    )


def parse_schema(text: str, old: bool = False) -> Schema:
    head, _, result = text.rpartition(") -> ")
    title, _, listed = head.partition("(")
    name, _, overload = title.partition(".")
    arguments: list[Argument] = []
    keyword_only = variadic = False
    for item in _split(listed):
        if item == "*":
            keyword_only = True
        elif item == "...":
            variadic = True
        else:
            changes = old and not arguments and _changes_first_operand(name, item)
            arguments.append(_argument(item, keyword_only, old, changes))
    returns = _ENUM_RESULTS.get(name) or _result(result)
    aliases = _ALIAS_MARK.search(result) is not None
    return Schema(name, overload, tuple(arguments), returns, variadic, aliases, old)


def _changes_first_operand(name: str, first: str) -> bool:
    return bool(_IN_PLACE.fullmatch(name)) or (name == "aten::sort" and "[]" in first)


def _split(text: str) -> list[str]:
    """The comma-separated items, leaving brackets and strings whole."""
    items, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([") - (piece in ")]")
        if piece == "," and depth == 0:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def _argument(text: str, keyword_only: bool, old: bool, mutated: bool) -> Argument:
    declaration, equals, default = text.partition("=")
    spelled, _, name = declaration.rpartition(" ")
    kind = _type(spelled)
    if name in _ENUM_ARGUMENTS and types.required(kind) == types.INT:
        enum = _ENUM_ARGUMENTS[name]
        kind = enum if kind == types.INT else types.optional(enum)
    size = re.search(r"\[(\d+)\]", spelled)
    is_out = old and keyword_only and kind in (types.TENSOR, types.list_of(types.TENSOR))
    return Argument(
        name,
        kind,
        has_default=bool(equals),
        default=_default(default) if equals else None,
        keyword_only=keyword_only,
        size=int(size[1]) if size else None,
        mutated=mutated or is_out or "!" in spelled,
    )


def _default(text: str) -> Literal | tuple[Literal, ...]:
    if text in _NAMED_DEFAULTS:
        return _NAMED_DEFAULTS[text]
    value: Literal | list[Literal] = ast.literal_eval(text)
    return tuple(value) if isinstance(value, list) else value


def _result(text: str) -> Type:
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    items = [_type(re.sub(r"(?<=[\w)\]?]) \w+$", "", item)) for item in _split(text)]
    if not items or text == "...":
        return types.NONE
    return items[0] if len(items) == 1 else types.tuple_of(*items)


@cache
def _type(text: str) -> Type:
    if text.startswith("Future("):  # forks run in place, so a future is its value
        return _type(text[7:-1])
    text = _ALIAS_MARK.sub("", text)
    if text.endswith("?"):
        return types.optional(_type(text[:-1]))
    if text.endswith("]"):
        return types.list_of(_type(text[: text.rindex("[")]))
    if text.startswith("Dict("):
        return types.dict_of(*map(_type, _split(text[5:-1])))
    if text.startswith("("):
        return types.tuple_of(*map(_type, _split(text[1:-1])))
    if re.fullmatch(r"t\d?|tVal|Any", text):
        return Type(Kind.VARIABLE, name=text)
    return _TYPES.get(text) or Type(Kind.OPAQUE, name=text)
