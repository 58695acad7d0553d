"""The state of a running module: what its calls write to, and whether that matters later."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import Any

import torch

from modelconv.runtime.values import copied, differences, leaves

_MODULE_INTERNALS = frozenset({*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"})


def state(root: torch.nn.Module) -> dict[str, Any]:
    """Every tensor and plain value in the members, by names such as `cell.history[0]`."""
    found: dict[str, Any] = {}
    for path, module in root.named_modules():
        plain = {k: x for k, x in vars(module).items() if k not in _MODULE_INTERNALS}
        for name, value in {**plain, **module._parameters, **module._buffers}.items():
            found.update(_parts(value, f"{path}.{name}" if path else name))
    return found


def _parts(value: object, name: str) -> Iterator[tuple[str, object]]:
    for place, leaf in leaves(value, name):
        if type(leaf).__module__.startswith("modelconv_model") and not isinstance(leaf, Enum):
            for field, item in vars(leaf).items():
                yield from _parts(item, f"{place}.{field}")
        else:
            yield place, leaf


class Writes:
    """Watches a module. A write counts even if the value stays, as it may for an input of zeros."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._before = {name: (x, _version(x)) for name, x in state(module).items()}

    def so_far(self) -> dict[str, Any]:
        """A copy of each part that has been written to. One that is gone is None."""
        now = dict.fromkeys(self._before) | state(self._module)
        return {name: copied(x) for name, x in now.items() if not self._is_untouched(name, x)}

    def _is_untouched(self, name: str, value: object) -> bool:
        if name not in self._before:
            return False
        before, version = self._before[name]
        if isinstance(value, torch.Tensor):
            return value is before and _version(value) == version
        return value is before or is_same(value, before)


def is_same(left: object, right: object) -> bool:
    return not any(differences(left, right, "", tolerance=0))


def _version(value: object) -> int | None:
    return value._version if isinstance(value, torch.Tensor) else None
