"""The shipped schemas, parsed by name on first use.

`today.txt` holds what torch 2.13 and the newest release share. `old.txt` is for 1.0 to 1.4, and
`later.txt` for 1.5 on; the ranges after `@` are the releases that registered the line.
`tools/generate_operator_tables.py` writes all three.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from modelconv.releases import VERSIONS, Release, Releases, Version
from modelconv.script.ir import types
from modelconv.script.ir.tree import Argument, Literal, Schema
from modelconv.script.ir.types import Kind, Type

OLD, LATER = Releases.of("1.0-1.4"), Releases.of("1.5-")
# Those that the tables hold. Any other is refused as a whole.
NAMESPACES = ("aten", "prim", "profiler", "quantized", "torchvision")

_TYPES = {
    # Schemas spell these as code does.
    **{str(x): x for x in (types.TENSOR, types.INT, types.FLOAT, types.COMPLEX, types.BOOL)},
    **{str(x): x for x in (types.STR, types.DEVICE, types.GENERATOR, *map(Type, types.ENUMS))},
    **dict.fromkeys(("SymInt", "DeviceIndex", "QScheme"), types.INT),
    "SymBool": types.BOOL,
    "Scalar": types.NUMBER,
    "NoneType": types.NONE,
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


@cache
def old_names() -> frozenset[str]:
    return frozenset(_lines("old.txt"))


@cache
def today_schemas(name: str) -> tuple[Schema, ...]:
    return tuple(parse_schema(line) for line in _lines("today.txt").get(name, ()))


@cache
def old_schemas(name: str, release: Version | None = None) -> tuple[Schema, ...]:
    """The overloads that `release` registered, or that any of 1.0 to 1.4 did."""
    texts = _registered("old.txt", name, OLD if release is None else Releases(release, release))
    return tuple(parse_schema(text, old=True, marked=False) for text in texts)


def later_names() -> frozenset[str]:
    return frozenset(_lines("later.txt"))


@lru_cache(maxsize=16384)
def later_schemas(name: str, releases: Releases = LATER) -> tuple[Schema, ...]:
    """The overloads that any of these releases from 1.5 on registered."""
    return tuple(parse_schema(text, old=True) for text in _registered("later.txt", name, releases))


def saved_schemas(name: str, release: Release) -> tuple[tuple[Schema, ...], ...]:
    """The overloads that a saved call may mean, in groups: the first with one that fits counts."""
    return _groups(name, release.possible, release.assumed)


@lru_cache(maxsize=4096)
def _groups(name: str, possible: Releases, assumed: Version) -> tuple[tuple[Schema, ...], ...]:
    if assumed in OLD:  # nightly builds stand between the releases
        return old_schemas(name, assumed), old_schemas(name)
    others = [at for at in reversed(VERSIONS) if at in possible], [_with_nightly(possible).last]
    groups = (later_schemas(name, Releases(at, at)) for at in chain([assumed], *others))
    return tuple(dict.fromkeys(group for group in groups if group))


def is_saved_name(name: str, releases: Releases) -> bool:
    """Whether a file of one of these releases could call it."""
    if releases.last in OLD:
        return name in old_names()
    return bool(_registered("later.txt", name, _with_nightly(releases)))


def _with_nightly(releases: Releases) -> Releases:
    """A nightly build has the signs of one release, and some operators of the next."""
    following = next((at for at in VERSIONS if at > releases.last), releases.last)
    return Releases(releases.first, following)


def _registered(table: str, name: str, releases: Releases) -> list[str]:
    first, last = releases.first, releases.last
    found = (x for x, span in _ranges(table, name) if span.first <= last and first <= span.last)
    return list(dict.fromkeys(found))


@lru_cache(maxsize=4096)
def _ranges(table: str, name: str) -> list[tuple[str, Releases]]:
    lines = (line.rpartition(" @") for line in _lines(table).get(name, ()))
    return [(text, Releases.of(span)) for text, _, spans in lines for span in spans.split(",")]


@lru_cache(maxsize=16384)
def parse_schema(text: str, old: bool = False, marked: bool = True) -> Schema:
    """An `old` schema is a release's, not today's. A `marked` one says which arguments are out."""
    head, _, result = text.rpartition(") -> ")
    title, _, listed = head.partition("(")
    name, _, overload = title.partition(".")
    arguments: list[Argument] = []
    keyword_only = variadic = False
    for item in split_items(listed):
        if item == "*":
            keyword_only = True
        elif item == "...":
            variadic = True
        else:
            changes = old and not arguments and _changes_first_operand(name, item)
            arguments.append(_argument(item, keyword_only, marked, changes))
    returns = _ENUM_RESULTS.get(name) or _result(result)
    aliases = _ALIAS_MARK.search(result) is not None
    return Schema(name, overload, tuple(arguments), returns, variadic, aliases, old)


def _changes_first_operand(name: str, first: str) -> bool:
    return bool(_IN_PLACE.fullmatch(name)) or (name == "aten::sort" and "[]" in first)


def split_items(text: str) -> list[str]:
    """The comma-separated items, leaving brackets and strings whole."""
    items, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([") - (piece in ")]")
        if piece == "," and depth == 0:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


@lru_cache(maxsize=16384)
def _argument(text: str, keyword_only: bool, marked: bool, mutated: bool) -> Argument:
    declaration, equals, default = text.partition("=")
    spelled, _, name = declaration.rpartition(" ")
    kind = _type(spelled)
    if name in _ENUM_ARGUMENTS and types.required(kind) == types.INT:
        enum = _ENUM_ARGUMENTS[name]
        kind = enum if kind == types.INT else types.optional(enum)
    size = re.search(r"\[(\d+)\]", spelled)
    is_out = not marked and keyword_only and kind in (types.TENSOR, types.list_of(types.TENSOR))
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
    items = [_type(re.sub(r"(?<=[\w)\]?]) \w+$", "", item)) for item in split_items(text)]
    if not items or text == "...":
        return types.NONE
    return items[0] if len(items) == 1 else types.tuple_of(*items)


@cache
def _type(text: str) -> Type:
    if held := re.fullmatch(r"(?:Future|Await)\((.*)\)", text):  # forks run in place
        return _type(held[1])
    text = _ALIAS_MARK.sub("", text)
    if text.endswith("?"):
        return types.optional(_type(text[:-1]))
    if text.endswith("]"):
        return types.list_of(_type(text[: text.rindex("[")]))
    if text.startswith(("__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn.")):
        return types.TENSOR  # as packed weights were before 1.6
    if text.startswith("Dict("):
        return types.dict_of(*map(_type, split_items(text[5:-1])))
    if text.startswith("("):
        return types.tuple_of(*map(_type, split_items(text[1:-1])))
    if re.fullmatch(r"t\d?|tVal|Any", text):
        return Type(Kind.VARIABLE, name=text)
    return _TYPES.get(text) or Type(Kind.OPAQUE, name=text)
