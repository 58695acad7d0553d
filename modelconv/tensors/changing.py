"""Changes every tensor of a model, and keeps what was one object one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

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

_Part = TypeVar("_Part")
Change = Callable[[Tensor | Device], Tensor | Device]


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
