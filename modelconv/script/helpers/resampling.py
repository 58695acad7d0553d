"""Upsampling and sampling grids."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def scaled_size(x: Tensor, factors: list[float]) -> list[int]:
    size = [0] * (x.dim() - 2)
    for axis in range(len(size)):
        size[axis] = math.floor(x.size(axis + 2) * factors[min(axis, len(factors) - 1)])
    return size


def multiplied_size(x: Tensor, factors: list[int]) -> list[int]:
    size = [0] * (x.dim() - 2)
    for axis in range(len(size)):
        size[axis] = x.size(axis + 2) * factors[min(axis, len(factors) - 1)]
    return size


def resize_nearest(x: Tensor, size: list[int]) -> Tensor:
    if x.dim() == 3:
        return torch.ops.aten.upsample_nearest1d(x, size)
    if x.dim() == 4:
        return torch.ops.aten.upsample_nearest2d(x, size)
    return torch.ops.aten.upsample_nearest3d(x, size)


def resize_area(x: Tensor, size: list[int]) -> Tensor:
    if x.dim() == 3:
        return F.adaptive_avg_pool1d(x, size)
    if x.dim() == 4:
        return F.adaptive_avg_pool2d(x, size)
    return F.adaptive_avg_pool3d(x, size)


def first_if_single(x: Tensor, size: list[int]) -> Tensor:
    """Interpolating an axis to a size of 1 gave its first element, not its centre."""
    for axis in range(len(size)):
        if size[axis] == 1:
            x = x.narrow(axis + 2, 0, 1)
    return x


def cubic_edge_if_single(x: Tensor, size: list[int], align_corners: bool) -> Tensor:
    """Interpolating an axis to a size of 1 sampled half a step before its first element."""
    for axis in range(len(size)):
        if size[axis] == 1 and x.size(axis + 2) > 1 and not align_corners:
            x = 1.09375 * x.narrow(axis + 2, 0, 1) - 0.09375 * x.narrow(axis + 2, 1, 1)
    return x


def level_if_single(
    x: Tensor, size: list[int] | None, factors: list[float] | None, align_corners: bool, cubic: bool
) -> Tensor:
    """An axis that is to shrink to a size of 1, filled with what that gave: its first element."""
    sizes = list(x.size()[2:])
    if size is not None:
        sizes = size
    if factors is not None:
        sizes = scaled_size(x, factors)
    if cubic:
        return cubic_edge_if_single(x, sizes, align_corners).expand_as(x)
    return first_if_single(x, sizes).expand_as(x)


def old_affine_grid(theta: Tensor, size: list[int]) -> Tensor:
    """Corners were aligned, and an axis of size 1 had the coordinate -1."""
    wider = list(size)
    for axis in range(2, len(size)):
        wider[axis] = max(size[axis], 2)
    grid = torch.affine_grid_generator(theta, wider, True)
    for axis in range(2, len(size)):
        grid = grid.narrow(axis - 1, 0, size[axis])
    return grid


def old_grid_sampler(
    x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """Nearest sampling of a volume rounded halves away from zero, not to even."""
    if x.dim() != 5 or mode != 1:
        return torch.grid_sampler(x, grid, mode, padding_mode, align_corners)
    centres = [
        nearest_centre(grid.select(-1, 0), x.size(4), padding_mode == 2, align_corners),
        nearest_centre(grid.select(-1, 1), x.size(3), padding_mode == 2, align_corners),
        nearest_centre(grid.select(-1, 2), x.size(2), padding_mode == 2, align_corners),
    ]
    return torch.grid_sampler(x, torch.stack(centres, -1), mode, min(padding_mode, 1), False)


def nearest_centre(coordinate: Tensor, size: int, reflect: bool, align_corners: bool) -> Tensor:
    """The centre of the nearest element, as a coordinate without aligned corners."""
    span, margin = size, 0.5
    if align_corners:
        span, margin = size - 1, 0.0
    position = (coordinate + 1) / 2 * span
    if reflect:
        position = span - (position.abs() % max(2 * span, 1) - span).abs()
    position = position - margin
    index = position.sign() * (position.abs() + 0.5).floor()
    return (2 * index + 1) / size - 1
