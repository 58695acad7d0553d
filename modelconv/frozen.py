"""Dataclasses that only mypy holds frozen, for all that is not public.

`dataclass(frozen=True)` compiles six methods for each class, which took half the time of importing
modelconv, and its objects take three times as long to make. These compile only `__init__`,
and only for the classes that are used.
"""

from dataclasses import MISSING, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class")


def _initializer(kind: Any) -> Any:
    """Compile the class's `__init__`, and put it in place."""
    scope: dict[str, Any] = {"MISSING": MISSING}
    parameters, body = ["self"], ["pass"]
    for each in fields(kind):
        name, is_made = each.name, each.default_factory is not MISSING
        scope[f"{name}_"], scope[f"{name}__"] = each.default, each.default_factory
        if each.init:
            parameters.append(f"{name}={name}_" if is_made or each.default is not MISSING else name)
        value = f"{name}__() if {name} is MISSING else {name}" if is_made else name
        body.append(f"self.{name} = {value if each.init else repr(each.default)}")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", scope)
    kind.__init__ = scope["__init__"]
    return kind.__init__


def _made(given: type[_Class], *, by_value: bool, slots: bool = False) -> type[_Class]:
    given.__doc__ = given.__doc__ or given.__name__  # or `dataclass` works one out
    kind: Any = dataclass(init=False, repr=False, eq=False, slots=slots)(given)
    shown = [x.name for x in fields(kind) if x.init and x.repr]
    methods: dict[str, object] = {
        "__init__": lambda *given, **named: _initializer(kind)(*given, **named),
        "__repr__": lambda x: f"{kind.__name__}({', '.join(repr(getattr(x, y)) for y in shown)})",
    }
    if by_value:
        key = attrgetter("__class__", *(x.name for x in fields(kind) if x.compare))
        methods["__eq__"] = lambda x, y: x is y or (type(y) is type(x) and key(x) == key(y))
        methods["__hash__"] = lambda x: hash(key(x))
    for name, method in methods.items():
        if not vars(kind).get(name):
            setattr(kind, name, method)
    return kind  # type: ignore[no-any-return]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[_Class]) -> type[_Class]:
    """Its objects are equal if their fields are."""
    return _made(kind, by_value=True)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def unique(kind: type[_Class]) -> type[_Class]:
    """Each of its objects is equal only to itself."""
    return _made(kind, by_value=False)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def changing(kind: type[_Class]) -> type[_Class]:
    """As `unique`, but not frozen."""
    return _made(kind, by_value=False)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node(kind: type[_Class]) -> type[_Class]:
    """As `frozen`, with slots, for the objects that are made by the million."""
    return _made(kind, by_value=True, slots=True)
