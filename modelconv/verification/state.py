"""The state of a running model, and what its calls write to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import torch

from modelconv.runtime.reference import Reference
from modelconv.runtime.values import copied, is_same, leaves, plain


def members_of(source: Reference) -> dict[str, Any]:
    return {**source.state_dict(), **source.attributes()}


def members_named(module: object, keys: Iterable[str]) -> dict[str, Any]:
    """The module's members under these keys. An edit or a renaming may have removed some."""
    found = {}
    for key in keys:
        # TorchScript raises a RuntimeError for a value of a class that Python does not know.
        with suppress(AttributeError, RuntimeError):
            value = reduce(getattr, key.split("."), module)
            if not callable(value) and not isinstance(value, torch.ScriptObject):
                found[key] = value
    return found


def parts(members: Mapping[str, object]) -> dict[str, Any]:
    """Every tensor and plain value in the members, by names such as `cell.history[0]`."""
    return {name: x for key, value in members.items() for name, x in leaves(plain(value), key)}


class Writes:
    """Watches members. A write counts even if the value stays, as it may for an input of zeros."""

    def __init__(self, members: Callable[[], Mapping[str, object]]) -> None:
        self._members = members
        self._before = {name: (x, _mark(x)) for name, x in parts(members()).items()}

    def so_far(self) -> dict[str, Any]:
        """A copy of each part that has been written to. One that is gone is None."""
        now = dict.fromkeys(self._before) | parts(self._members())
        written = {name: x for name, x in now.items() if not self._is_untouched(name, x)}
        copies = {id(x): copied(x) for x in written.values()}  # One tensor stays one.
        return {name: copies[id(x)] for name, x in written.items()}

    def _is_untouched(self, name: str, value: object) -> bool:
        if name not in self._before:
            return False
        before, mark = self._before[name]
        if isinstance(value, torch.Tensor):
            return value is before and _mark(value) == mark
        return value is before or is_same(value, before)


def _mark(value: object) -> object:
    """A tensor's version and sum. Batch norms, and writes through `.data`, keep the version."""
    if not isinstance(value, torch.Tensor):
        return None
    with suppress(RuntimeError):  # Some dtypes have no sum.
        return value._version, repr(value.detach().sum().item())
    return value._version
