"""Puts a model's tensors on another device, which changes only what is recorded about them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from modelconv.errors import OptionError
from modelconv.model import (
    Attribute,
    ChannelQuantization,
    Device,
    Instance,
    Model,
    Module,
    SavedState,
    Sparse,
    Tensor,
)
from modelconv.text import counted, printable

KEEP = "keep"
_DEVICE = re.compile(r"(cpu|cuda|hpu|meta|mps|mtia|xla|xpu)(:(0|[1-9][0-9]{0,2}))?")
_Part = TypeVar("_Part")
Change = Callable[[Tensor | Device], Tensor | Device]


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
    origins: Counter[str] = Counter()

    def moved(part: Tensor | Device) -> Tensor | Device:
        if isinstance(part, Device):
            return part if part.name == "cpu" else Device(device)
        if part.device == device:
            return part
        origins[part.device] += 1
        return replace(part, device=device, saved_device=part.saved_device or part.device)

    model = with_changed_tensors(model, moved)
    return model, tuple(
        f"{counted(count, 'tensor')} moved from {printable(origin)} to {device}"
        for origin, count in origins.items()
    )


def with_changed_tensors(model: Model, change: Change) -> Model:
    """The model with `change` applied once to each of its tensors and devices."""
    apply = _Changer(change).apply
    constants, others = apply(model.constants), apply(model.other_constants)
    return replace(model, root=apply(model.root), constants=constants, other_constants=others)


class _Changer:
    def __init__(self, change: Change) -> None:
        self._change = change
        # By id, so that what was one object stays one. The original is kept to keep its id.
        self._done: dict[int, tuple[object, Any]] = {}

    def apply(self, part: _Part) -> _Part:
        if part is None or isinstance(part, int | float | str):
            return part
        if id(part) not in self._done:
            self._done[id(part)] = (part, self._rebuild(part))
        done: _Part = self._done[id(part)][1]
        return done

    def _rebuild(self, part: object) -> object:
        match part:
            case Tensor() if part.companions:
                return self._change(self._with_changed(part, "quantization", "sparse"))
            case Tensor() | Device():
                return self._change(part)
            case ChannelQuantization():
                return self._with_changed(part, "scales", "zero_points")
            case Sparse():
                return self._with_changed(part, "parts")
            case Module():
                members = "parameters", "buffers", "attributes", "submodules", "saved_state"
                return self._with_changed(part, *members)
            case Attribute() | SavedState():
                return self._with_changed(part, "value")
            case Instance():
                return self._with_changed(part, "fields")
            case list() | tuple():
                return type(part)([self.apply(item) for item in part])
            case Mapping():
                return {self.apply(key): self.apply(item) for key, item in part.items()}
        return part

    def _with_changed(self, part: Any, *fields: str) -> Any:
        return replace(part, **{name: self.apply(getattr(part, name)) for name in fields})
