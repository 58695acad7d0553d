"""Operators on numbers, strings, lists and dicts, which a dry run really computes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from modelconv.script.clues.dry_run.values import UNKNOWN

_LONGEST = 10_000


def _multiply(left: Any, right: Any) -> object:
    for items, count in ((left, right), (right, left)):
        if isinstance(items, list | str) and len(items) * count > _LONGEST:
            return UNKNOWN
    return left * right


def _set_item(container: Any, key: Any, value: object) -> object:
    container[key] = value
    return container


def _append(items: list[object], item: object) -> object:
    items.append(item)
    return items


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "neg", "floordiv")},
    **dict.fromkeys(("Int", "IntImplicit"), int),
    **dict.fromkeys(("Float", "FloatImplicit"), float),
    **dict.fromkeys(("_unwrap_optional", "unchecked_unwrap_optional"), lambda value: value),
    **dict.fromkeys(("is_grad_enabled", "is_autocast_enabled", "is_nested"), lambda *_: False),
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "pow", "log")},
    "mul": _multiply,
    "div": operator.truediv,
    "remainder": lambda left, right: (left + 0) % right,  # so that it formats no string
    "abs": abs,
    "min": min,
    "max": max,
    "Bool": bool,
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__not__": operator.not_,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "len": len,
    "list": list,
    "add_": operator.iadd,
    "append": _append,
    "_set_item": _set_item,
    "extend": list.extend,
    "insert": list.insert,
    "pop": lambda container, *rest: container.pop(*rest),
    "slice": lambda items, start=None, end=None, step=1: items[start:end:step],
    "keys": list,
    "values": lambda entries: list(entries.values()),
    "items": lambda entries: list(entries.items()),
}
_STORING = ("append", "_set_item", "insert")


def compute(name: str, operands: list[Any]) -> object:
    """The result. It raises a TypeError if that cannot be told."""
    # What is stored is only passed on, and everything else is looked at.
    looked_at = operands[:-1] if name in _STORING else operands
    if name in (*COMPARISONS, "__contains__"):
        looked_at = [*operands, *(x for y in operands if isinstance(y, list | tuple) for x in y)]
    if name not in _OPERATORS or any(value is UNKNOWN for value in looked_at):
        raise TypeError(name)
    result = _OPERATORS[name](*operands)
    for value in (result, *operands[:1]):
        if isinstance(value, list | str) and len(value) > _LONGEST:
            raise OverflowError(name)
    return UNKNOWN if isinstance(result, int) and abs(result) >= 2**63 else result
