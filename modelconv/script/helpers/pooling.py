"""Pooling windows at the edge of the input."""

import math

import torch
from torch import Tensor


def along(values: list[int], axis: int) -> int:
    """A single value stands for every axis."""
    return values[min(axis, len(values) - 1)]


def fitted_kernel(
    x: Tensor, axes: int, kernel: list[int], padding: list[int], dilation: list[int]
) -> list[int]:
    """A kernel that was larger than the input pooled what was there."""
    fitted = [0] * axes
    for axis in range(axes):
        padded = x.size(axis - axes) + 2 * along(padding, axis)
        fitted[axis] = min(along(kernel, axis), (padded - 1) // along(dilation, axis) + 1)
    return fitted


def overshoots(
    x: Tensor,
    axes: int,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> list[int]:
    """How far past the edge each axis had its last window start; negative if it was inside."""
    found = [-1] * axes
    if not ceil_mode or len(stride) == 0:
        return found
    for axis in range(axes):
        if along(padding, axis) == 0:
            size, step = x.size(axis - axes), along(stride, axis)
            span = (along(kernel, axis) - 1) * along(dilation, axis) + 1
            found[axis] = (size - span + step - 1) // step * step - size
    return found


def add_windows(pooled: Tensor, overshoot: list[int], value: float) -> Tensor:
    """`value` for each window that started past the edge."""
    padding = [0] * (2 * len(overshoot))
    for axis in range(len(overshoot)):
        padding[-1 - 2 * axis] = min(max(overshoot[axis] + 1, 0), 1)
    return torch.constant_pad_nd(pooled, padding, value)


def add_empty_maxima(pooled: Tensor, overshoot: list[int], is_finite: bool) -> Tensor:
    """The maximum of nothing was the lowest finite number, and later -inf."""
    if not is_finite:
        return add_windows(pooled, overshoot, -math.inf)
    if pooled.dtype == torch.float64:
        return add_windows(pooled, overshoot, -1.7976931348623157e308)
    return add_windows(pooled, overshoot, -3.4028234663852886e38)


def add_empty_averages(pooled: Tensor, overshoot: list[int], by_count: bool) -> Tensor:
    """The average of nothing was 0 / 0 just at the edge, and 0 beyond it."""
    if not by_count:
        return add_windows(pooled, overshoot, 0.0)
    beyond, at_edge = [0] * len(overshoot), [0] * len(overshoot)
    for axis in range(len(overshoot)):
        beyond[axis] = overshoot[axis] - 1
        at_edge[axis] = -abs(overshoot[axis])
    return add_windows(add_windows(pooled, beyond, 0.0), at_edge, math.nan)
