"""Plain numbers."""

import math


def round_half_away(number: float) -> float:
    """Halves rounded away from zero, not to even."""
    if abs(number) % 1.0 >= 0.5:
        return math.copysign(abs(number) // 1.0 + 1.0, number)
    return math.copysign(abs(number) // 1.0, number)
