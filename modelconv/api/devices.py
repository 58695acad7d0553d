"""Puts a model's tensors on another device, which changes only what is recorded about them."""

import re
from collections import Counter
from dataclasses import replace

from modelconv.errors import OptionError
from modelconv.model import Device, Model, Tensor
from modelconv.tensors.changing import with_changed_tensors
from modelconv.text import counted, printable

KEEP = "keep"
_DEVICE = re.compile(r"(cpu|cuda|hpu|meta|mps|mtia|xla|xpu)(:(0|[1-9][0-9]{0,2}))?")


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
