"""Values as Python literals. Every string from a file enters the code through `string`."""

from __future__ import annotations

import math

from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.source import Code, Level, raw
from modelconv.decompiler.syntax import ENUM_NAMES
from modelconv.errors import CodeError
from modelconv.model import Device, DType
from modelconv.script.ir.types import Kind


def escaped(text: str) -> str:
    """The inside of a string literal in double quotes, with nothing invisible left in it."""
    return "".join('\\"' if char == '"' else repr(char)[1:-1] for char in text)


def string(text: str) -> Code:
    return raw(f'"{escaped(text)}"')


def enum(kind: Kind, code: int) -> Code:
    if code not in ENUM_NAMES[kind]:
        raise CodeError(f"the code uses {code} as a {kind.value}, and there is no such one")
    return raw(f"torch.{ENUM_NAMES[kind][code]}")


def literal(value: object) -> Code:
    match value:
        case None | bool():
            return raw(repr(value))
        case float() if math.isnan(value):
            return raw("math.nan")
        case int() | float():
            text = repr(value).replace("inf", "math.inf")
            return Code((text,), Level.UNARY if text.startswith("-") else Level.ATOM)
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
