"""The options that a migration passes to `convert`, and when they count as the same."""

import hashlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from modelconv.api.arguments import as_arguments, as_location, as_renames, as_texts
from modelconv.api.convert import convert
from modelconv.api.devices import device_name
from modelconv.api.formats import Format
from modelconv.api.libraries import as_namespaces
from modelconv.api.written_by import as_release, settles
from modelconv.migration.journal import COPY, Finished
from modelconv.releases import Releases
from modelconv.storage import locate
from modelconv.storage.faults import reaching
from modelconv.storage.ownership import sha256
from modelconv.storage.urls import is_url

_FOR_ONE_FILE = ("source", "destination", "records", "check_code")
_FLAGS = {
    "example_inputs": "example_inputs",
    "from_format": "--from",
    "inputs": "--input",
    "map_location": "--device",
}


def _absolute(location: Any) -> str | None:
    """A worker may have another working directory."""
    if location is None:
        return None
    text = as_location(location, "names_from")
    return text if is_url(text) else os.path.abspath(text)


_NORMAL_FORMS: dict[str, Callable[[Any], object]] = {
    "allow_operators": as_namespaces,
    "example_inputs": as_arguments,
    "inputs": as_texts,
    "map_location": device_name,
    "names_from": _absolute,
    "rename": as_renames,
    "written_by": as_release,
}


def checked_options(to: Format, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that differ from `convert`'s defaults, in a form that any worker can use."""
    parameters = inspect.signature(convert).parameters
    options = {}
    for name, value in given.items():
        if name not in parameters or name in _FOR_ONE_FILE:
            raise TypeError(f"Migration() got an unexpected keyword argument {name!r}")
        if name in _NORMAL_FORMS:
            value = _NORMAL_FORMS[name](value)
        if value != parameters[name].default:
            options[name] = value
    to.check_options(**options)
    return options


class Recipe(NamedTuple):
    # The journal stores this, so the same options must give the same text for ever.
    fingerprint: str
    # The format and each option given, as "--device cuda".
    flags: tuple[str, ...]
    options: Mapping[str, Any]


class Recipes(NamedTuple):
    """`written_by` goes only to the files that it settles. The others are made as without it."""

    plain: Recipe
    settled: Recipe

    def of(self, releases: str) -> Recipe:
        """For a file that `releases` may have written. While those are unknown, it is `settled`."""
        release = self.settled.options.get("written_by")
        if release and releases and not settles(release, Releases.of(releases)):
            return self.plain
        return self.settled


def recipes_of(to: Format, options: Mapping[str, Any]) -> Recipes:
    plain = {name: value for name, value in options.items() if name != "written_by"}
    recipe = _recipe_of(to, plain)
    return Recipes(recipe, _recipe_of(to, options) if "written_by" in options else recipe)


def _recipe_of(to: Format, options: Mapping[str, Any]) -> Recipe:
    facts = dict(options)
    if location := facts.get("names_from"):
        with reaching(location):
            facts["names_from"] = sha256(locate(location))
    flags = (_in_words(name, value) for name, value in {"to": to.name, **facts}.items())
    return Recipe(_checksum((to.name, facts)), tuple(flags), options)


def changed_options(previous: Finished, to: str, recipe: Recipe) -> tuple[str, ...]:
    """How the recipe differs from that of an earlier output, as "--to onnx -> export"."""
    if to == COPY and previous.to != COPY:
        return (f"--to {previous.to} -> a copy, by --copy-others",)
    if COPY in (previous.to, to) or previous.options == recipe.fingerprint:
        return ()
    if previous.flags:
        changes = _changed_flags(previous.flags, recipe.flags)
    else:
        changes = _changed_flags([f"--to {previous.to}"], [f"--to {to}"])
    return changes or ("the journal does not say which",)


def _changed_flags(before: Sequence[str], after: Sequence[str]) -> tuple[str, ...]:
    old, new = (dict(flag.partition(" ")[::2] for flag in flags) for flags in (before, after))
    return tuple(
        f"{name} {old.get(name, 'not given')} -> {new.get(name, 'not given')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    )


def _in_words(name: str, value: Any) -> str:
    if name in ("example_inputs", "names_from"):
        value = f"with checksum {_checksum(value)}"
    elif name == "rename":
        value = " ".join(map("=".join, value))
    elif name in ("allow_operators", "inputs"):
        value = " ".join(value)
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return f"{flag} {'given' if value is True else value}"


def _checksum(value: object) -> str:
    return hashlib.sha256("\n".join(_spell(value)).encode()).hexdigest()[:16]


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
