"""Dataclasses that only mypy holds frozen, for all that is not public.

`dataclass(frozen=True)` compiles six methods for each class, which took half the time of importing
modelconv, and its objects take three times as long to make. These compile only `__init__`.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class")


def _made(kind: Any, *, by_value: bool, slots: bool = False) -> Any:
    kind.__doc__ = kind.__doc__ or kind.__name__  # or `dataclass` works one out
    kind = dataclass(repr=False, eq=False, slots=slots)(kind)
    shown = [x.name for x in fields(kind) if x.init and x.repr]
    methods: dict[str, object] = {
        "__repr__": lambda x: f"{kind.__name__}({', '.join(repr(getattr(x, y)) for y in shown)})"
    }
    if by_value:
        key = attrgetter("__class__", *(x.name for x in fields(kind) if x.compare))
        methods["__eq__"] = lambda x, y: x is y or (type(y) is type(x) and key(x) == key(y))
        methods["__hash__"] = lambda x: hash(key(x))
    for name, method in methods.items():
        if not vars(kind).get(name):
            setattr(kind, name, method)
    return kind


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[_Class]) -> type[_Class]:
    """Its objects are equal if their fields are."""
    return _made(kind, by_value=True)  # type: ignore[no-any-return]


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def unique(kind: type[_Class]) -> type[_Class]:
    """Each of its objects is equal only to itself."""
    return _made(kind, by_value=False)  # type: ignore[no-any-return]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node(kind: type[_Class]) -> type[_Class]:
    """As `frozen`, with slots, for the objects that are made by the million."""
    return _made(kind, by_value=True, slots=True)  # type: ignore[no-any-return]
