"""Plain numbers."""

import math

import torch
from torch import Tensor


def round_half_away(number: float) -> float:
    """Halves rounded away from zero, not to even."""
    whole = abs(number) // 1.0
    if abs(number) - whole >= 0.5:
        whole = whole + 1.0
    return math.copysign(whole, number)


def closed_range(start: float, end: float, step: float, device: torch.device | None) -> Tensor:
    """A range that includes its end, in float64."""
    count = math.floor((end - start) / step) + 1
    return torch.arange(count, dtype=torch.float64, device=device) * step + start
