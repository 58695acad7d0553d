"""Converts what a caller passes to a loaded module to the declared types, as TorchScript did.

Lists and dicts are copied on their way in and out. A value that TorchScript refused is passed on.
"""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterator
from enum import Enum
from types import ModuleType, NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import torch

from modelconv.script.ir.types import ENUMS

CODES = {getattr(torch, name): code for names in ENUMS.values() for code, name in names.items()}
_NUMBERS = (numbers.Number, torch.Tensor, np.bool_, np.ndarray)
_SEQUENCES = (list, tuple, range, set, np.ndarray)
_NEVER_CONVERTED = (torch.Tensor, NoneType, Union, UnionType)


def convert_arguments(module: ModuleType) -> None:
    """Make the methods of a generated module's classes convert their arguments."""
    for kind in vars(module).values():
        for name, method in list(vars(kind).items()) if isinstance(kind, type) else ():
            if getattr(method, "__globals__", None) is vars(module) and name != "__init__":
                setattr(kind, name, _converting(method))


def _converting(method: Callable[..., object]) -> Callable[..., object]:
    kinds = get_type_hints(method)
    returns = kinds.pop("return", None)
    returns = returns if {list, dict, Any} & set(_parts(returns)) else None
    parts = (part for kind in kinds.values() for part in _parts(kind))
    if returns is None and all(part in _NEVER_CONVERTED for part in parts):
        return method
    names = list(inspect.signature(method).parameters)

    @functools.wraps(method)
    def converting(*arguments: object, **named: object) -> object:
        if torch.compiler.is_compiling() or _is_running(method.__globals__):
            return method(*arguments, **named)
        given = [converted(x, kinds.get(name)) for x, name in zip(arguments, names, strict=False)]
        named = {name: converted(x, kinds.get(name)) for name, x in named.items()}
        return converted(method(*given, *arguments[len(names) :], **named), returns)

    return converting


def _parts(kind: Any) -> Iterator[object]:
    yield get_origin(kind) or kind
    for inner in get_args(kind) or (_fields(kind) if _is_named_tuple(kind) else ()):
        yield from _parts(inner)


def _is_running(namespace: dict[str, Any]) -> bool:
    """Whether the model itself makes this call. Its methods share their lists."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is not namespace:
        frame = frame.f_back
    return frame is not None


def _is_named_tuple(kind: object) -> bool:
    return hasattr(kind, "_fields")


@functools.cache
def _fields(kind: type) -> tuple[Any, ...]:
    hints = get_type_hints(kind)
    return tuple(hints.get(name) for name in vars(kind).get("_fields", ()))


def converted(value: Any, kind: Any) -> Any:
    outer, inner = get_origin(kind), get_args(kind)
    if outer in (Union, UnionType):
        present = [each for each in inner if each is not NoneType]
        return None if value is None else converted(value, Any if present[1:] else present[0])
    if kind is Any and type(value) in (list, tuple, dict):
        outer, inner = type(value), (Any,) * (len(value) if type(value) is tuple else 2)
    if outer is list and isinstance(value, _SEQUENCES):
        return [converted(item, inner[0]) for item in value]
    if outer is dict and isinstance(value, dict):
        return {converted(key, inner[0]): converted(x, inner[1]) for key, x in value.items()}
    if outer is tuple or _is_named_tuple(kind):
        items = inner if outer else _fields(kind)
        if not isinstance(value, list | tuple) or len(value) != len(items):
            return value
        made = tuple(map(converted, value, items))
        return made if outer else kind(*made)
    return _converted_leaf(value, kind)


def _converted_leaf(value: Any, kind: Any) -> Any:
    if kind is int and isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return CODES.get(value, value)
    if kind in (int, float, complex, bool) and isinstance(value, _NUMBERS):
        return value if kind is int and isinstance(value, float) else kind(value)
    if kind is bool and value is None:
        return False
    if kind is str and isinstance(value, bytes):
        return value.decode()
    if kind is torch.device and isinstance(value, str):
        return torch.device(value)
    if isinstance(value, Enum) and isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value.value)
    return value
