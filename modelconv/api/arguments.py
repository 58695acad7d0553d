"""Checks on what callers pass, so that a wrong type is an OptionError like any wrong value."""

import math
import os
from collections.abc import Iterable, Mapping

from modelconv.errors import OptionError
from modelconv.redaction import shown


def _wrong(name: str, wanted: str, given: object) -> OptionError:
    return OptionError(f"{name} must be {wanted}, not {type(given).__name__}")


def as_location(value: object, name: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise _wrong(name, "a path or a URL", text)
    if "\0" in text:
        raise OptionError(f"{name} has a null character, which no path can hold")
    return text


def as_destination(value: object, *, is_folder: bool) -> str:
    text = as_location(value, "the destination")
    if isinstance(value, str) and text == "-":
        advice = "Name the output. For one that is called -, write ./-"
        raise OptionError("the output cannot go to stdout, which - stands for", advice)
    if not is_folder and text.replace(os.sep, "/").endswith(("/", "/.")):
        advice = "Add the file's name. The format that makes a folder is --to python."
        raise OptionError(f"{shown(text)} names a folder, and the output is a file", advice)
    return text


def check_location_or_file(value: object, name: str, method: str) -> None:
    if isinstance(value, str | os.PathLike):
        as_location(value, name)
    elif not hasattr(value, method):
        raise _wrong(name, "a path or an open file", value)


def check_callback(value: object, name: str) -> None:
    if value is not None and not callable(value):
        raise _wrong(name, "a function", value)


def as_renames(rename: object) -> tuple[tuple[str, str], ...]:
    given = rename.items() if isinstance(rename, Mapping) else rename
    pairs = []
    for pair in given if isinstance(given, Iterable) else [given]:
        match pair:
            case (str(old), str(new)):
                pairs.append((old, new))
            case _:
                advice = 'Write it as {"old": "new"} or [("old", "new")].'
                raise OptionError("rename must be a dict or pairs of texts", advice)
    return tuple(pairs)


def as_texts(value: object, name: str = "inputs") -> tuple[str, ...]:
    """A lone text stands for a list of one."""
    texts = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for text in texts:
        if not isinstance(text, str):
            raise _wrong(name, "texts", text)
    return texts


def as_tolerance(value: object) -> float | None:
    if value is None or (isinstance(value, int | float) and 0 <= value < math.inf):
        return value
    raise OptionError(f"the tolerance must be a number from 0 on, not {value!r}")


def as_method(value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise _wrong("method", "a name", value)
    return value


def as_arguments(example_inputs: object) -> tuple[object, ...] | None:
    """A lone tensor stands for the one argument, as in `torch.onnx.export`."""
    if example_inputs is None:
        return None
    return tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
