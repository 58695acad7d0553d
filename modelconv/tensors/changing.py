"""Changes every tensor of a model, and keeps what was one object one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from modelconv import model as parts
from modelconv.model import Device, Model, Tensor

# The fields through which each kind of part can hold tensors.
_HOLDING: dict[type, tuple[str, ...]] = {
    Model: ("constants", "other_constants", "root"),
    parts.Module: ("parameters", "buffers", "attributes", "submodules", "saved_state"),
    parts.Attribute: ("value",),
    parts.SavedState: ("value",),
    parts.ChannelQuantization: ("scales", "zero_points"),
    parts.Sparse: ("parts",),
}


def with_changed_tensors(
    model: Model, change: Callable[[Tensor | Device], Tensor | Device]
) -> Model:
    """The model with `change` applied once to each of its tensors and devices."""
    # By id, so that what was one object stays one. The original is kept to keep its id.
    done: dict[int, tuple[object, Any]] = {}

    def changed(part: Any) -> Any:
        if part is None or isinstance(part, (str, int, float)):
            return part
        if id(part) not in done:
            done[id(part)] = part, rebuilt(part)
        return done[id(part)][1]

    def rebuilt(part: Any) -> Any:
        if fields := _HOLDING.get(type(part)):
            return with_changed(part, fields)
        match part:
            case Tensor() if part.companions:
                return change(with_changed(part, ("quantization", "sparse")))
            case Tensor() | Device():
                return change(part)
            case list() | tuple():
                return type(part)(map(changed, part))
            case dict() | Mapping():
                return {changed(key): changed(item) for key, item in part.items()}
        return with_changed(part, ("fields",)) if isinstance(part, parts.Instance) else part

    def with_changed(part: Any, fields: tuple[str, ...]) -> Any:
        return replace(part, **{name: changed(getattr(part, name)) for name in fields})

    return cast(Model, changed(model))
