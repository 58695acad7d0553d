"""The statistics that a normalization gives beside its result."""

from torch import Tensor


def flat_if_empty(statistic: Tensor) -> Tensor:
    """Those of an empty batch were a vector."""
    if statistic.numel() == 0:
        return statistic.flatten()
    return statistic
