"""Plain numbers."""

import math


def round_half_away(number: float) -> float:
    """Halves rounded away from zero, not to even."""
    whole = abs(number) // 1.0
    if abs(number) - whole >= 0.5:
        whole = whole + 1.0
    return math.copysign(whole, number)
