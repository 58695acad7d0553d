"""Plain numbers."""

import math

import torch
from torch import Tensor
from torch.types import Number

from modelconv.script.helpers.devices import float64_device


def round_half_away(number: float) -> float:
    """Halves rounded away from zero, not to even."""
    whole = abs(number) // 1.0
    if abs(number) - whole >= 0.5:
        whole = whole + 1.0
    return math.copysign(whole, number)


def closed_range(
    start: float, end: float, step: float, dtype: torch.dtype, device: torch.device | None
) -> Tensor:
    """A range that includes its end. It is worked out in float64."""
    count, target = math.floor((end - start) / step) + 1, torch.empty([0], device=device).device
    steps = torch.arange(count, dtype=torch.float64, device=float64_device(target))
    return (steps * step + start).to(dtype).to(target)


def or_one(number: Number | None) -> Number:
    if number is None:
        return 1
    return number
