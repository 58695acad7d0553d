"""Puts a model's tensors on another device, which changes only what is recorded about them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from modelconv.errors import OptionError
from modelconv.model import Attribute, Device, Instance, Model, Module, SavedState, Tensor
from modelconv.text import counted, printable

KEEP = "keep"
_DEVICE = re.compile(r"(cpu|cuda|hpu|meta|mps|mtia|xla|xpu)(:(0|[1-9][0-9]{0,2}))?")
_Part = TypeVar("_Part")


def device_name(map_location: object) -> str:
    """`map_location`, a string or a `torch.device`, as a device's name or "keep"."""
    name = str(map_location)
    if name != KEEP and not _DEVICE.fullmatch(name):
        advice = f"Name one such as cpu, cuda or cuda:1, or '{KEEP}' for those in the file."
        raise OptionError(f"'{printable(name)}' is no device", advice)
    # torch restores a storage to "cpu" under that name alone.
    return "cpu" if name.startswith("cpu") else name


def on_device(model: Model, device: str) -> tuple[Model, tuple[str, ...]]:
    """The model with every tensor on `device`, and the moves in words."""
    if device == KEEP:
        return model, ()
    mover = _Mover(device)
    root = mover.move(model.root)
    frozen = mover.move(model.frozen_weights)
    moves = tuple(
        f"{counted(count, 'tensor')} moved from {printable(origin)} to {device}"
        for origin, count in mover.origins.items()
    )
    constants = mover.move(model.constants)
    others = mover.move(model.other_constants)
    moved = replace(model, root=root, constants=constants, other_constants=others)
    return replace(moved, frozen_weights=frozen), moves


class _Mover:
    def __init__(self, device: str) -> None:
        self.origins: Counter[str] = Counter()
        self._device = device
        # By id, so that what was one object stays one. The original is kept to keep its id.
        self._moved: dict[int, tuple[object, Any]] = {}

    def move(self, part: _Part) -> _Part:
        if part is None or isinstance(part, int | float | str):
            return part
        if id(part) not in self._moved:
            self._moved[id(part)] = (part, self._rebuild(part))
        moved: _Part = self._moved[id(part)][1]
        return moved

    def _rebuild(self, part: object) -> object:
        match part:
            case Tensor() if part.device != self._device:
                self.origins[part.device] += 1
                return replace(
                    part, device=self._device, saved_device=part.saved_device or part.device
                )
            case Device() if part.name != "cpu":
                return Device(self._device)
            case Module():
                return replace(
                    part,
                    parameters=self.move(part.parameters),
                    buffers=self.move(part.buffers),
                    attributes=self.move(part.attributes),
                    submodules=self.move(part.submodules),
                    saved_state=self.move(part.saved_state),
                )
            case Attribute() | SavedState():
                return replace(part, value=self.move(part.value))
            case Instance():
                return replace(part, fields=self.move(part.fields))
            case list() | tuple():
                return type(part)([self.move(item) for item in part])
            case Mapping():
                return {self.move(key): self.move(item) for key, item in part.items()}
        return part
