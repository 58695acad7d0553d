"""The options that a migration passes to `convert`, and when they count as the same."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from modelconv import remote
from modelconv.api.convert import as_arguments, as_texts, convert
from modelconv.api.devices import device_name
from modelconv.migration.store import open_store
from modelconv.writers import Format

_FOR_ONE_FILE = ("source", "destination", "records")
_DEPENDING_ON_FORMAT = ("constants", "dequantize", "rename", "salvage", "inputs")


def _pairs(renames: Any) -> tuple[tuple[str, ...], ...]:
    return tuple(map(tuple, renames.items() if isinstance(renames, Mapping) else renames))


def _absolute(location: Any) -> str | None:
    """A worker may have another working directory."""
    return location if location is None or remote.is_url(location) else os.path.abspath(location)


_NORMAL_FORMS: dict[str, Callable[[Any], object]] = {
    "example_inputs": as_arguments,
    "inputs": as_texts,
    "map_location": device_name,
    "names_from": _absolute,
    "rename": _pairs,
}


def checked_options(to: Format, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from `convert`'s defaults, each in one form that any worker can use."""
    parameters = inspect.signature(convert).parameters
    options = {}
    for name, value in given.items():
        if name not in parameters or name in _FOR_ONE_FILE:
            raise TypeError(f"Migration() got an unexpected keyword argument {name!r}")
        if name in _NORMAL_FORMS:
            value = _NORMAL_FORMS[name](value)
        if value != parameters[name].default:
            options[name] = value
    to.check_options(**{name: name in options for name in _DEPENDING_ON_FORMAT})
    return options


def fingerprint(to: Format, options: Mapping[str, Any]) -> str:
    """The journal stores this, so the same options must give the same text for ever."""
    facts = dict(options)
    if location := facts.get("names_from"):
        folder, name = os.path.split(location)
        with remote.reaching(location):
            facts["names_from"] = open_store(folder).sha256(name)
    return hashlib.sha256("\n".join(_spell((to.name, facts))).encode()).hexdigest()[:16]


def _spell(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _spell(item)
    elif hasattr(value, "tolist"):  # a tensor's repr leaves values out
        yield f"{value.dtype} {tuple(value.shape)} {value.tolist()}"
    else:
        yield ascii(value)
