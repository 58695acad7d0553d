"""Values as Python literals. Every string from a file enters the code through `string`."""

from __future__ import annotations

import math
from functools import lru_cache

from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.source import Code, Level, raw
from modelconv.decompiler.syntax import ENUM_NAMES
from modelconv.errors import CodeError
from modelconv.model import Device, DType
from modelconv.script.ir.types import Kind


def escaped(text: str) -> str:
    """The inside of a string literal in double quotes, with nothing invisible left in it."""
    if text.isprintable() and "\\" not in text:
        return text.replace('"', '\\"')
    return "".join('\\"' if char == '"' else repr(char)[1:-1] for char in text)


def string(text: str) -> Code:
    return raw(f'"{escaped(text)}"')


def enum(kind: Kind, code: int) -> Code:
    if code not in ENUM_NAMES[kind]:
        raise CodeError(f"the code uses {code} as a {kind.value}, and there is no such one")
    return raw(f"torch.{ENUM_NAMES[kind][code]}")


@lru_cache(maxsize=4096)
def _plain(text: str) -> Code:
    text = f"math.{text}" if text == "nan" else text.replace("inf", "math.inf")
    text = "math.pi" if text == repr(math.pi) else text
    return Code((text,), Level.UNARY if text.startswith("-") else Level.ATOM)


def literal(value: object) -> Code:
    if value is None or isinstance(value, (int, float)):
        return _plain(repr(value))
    match value:
        case complex():
            return source.call("complex", literal(value.real), literal(value.imag))
        case str():
            return string(value)
        case DType():
            return raw(f"torch.{value.name}")
        case Device():
            return source.call("torch.device", string(value.name))
        case tuple():
            return source.tuple_of(map(literal, value))
        case list():
            return source.list_of(map(literal, value))
        case dict():
            return source.dict_of((literal(key), literal(item)) for key, item in value.items())
    raise TypeError(f"a {type(value).__name__} has no literal")
