"""Of equal extremes the last one won, but only in a contiguous tensor. The first NaN always won."""

import torch
from torch import Tensor


def last_max(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """`torch.max`, with the index of the last of equal maxima if `x` is contiguous."""
    values, first = torch.max(x, dim, keepdim)
    if x.dim() == 0 or not x.is_contiguous():
        return values, first
    last = x.size(dim) - 1 - torch.max(x.flip([dim]), dim, keepdim)[1]
    return values, torch.where(values.ne(values), first, last)


def last_min(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """`torch.min`, with the index of the last of equal minima if `x` is contiguous."""
    values, first = torch.min(x, dim, keepdim)
    if x.dim() == 0 or not x.is_contiguous():
        return values, first
    last = x.size(dim) - 1 - torch.min(x.flip([dim]), dim, keepdim)[1]
    return values, torch.where(values.ne(values), first, last)


def last_argmax(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return last_max(x.reshape([-1]), 0, False)[1]
    return last_max(x, dim, keepdim)[1]


def last_argmin(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return last_min(x.reshape([-1]), 0, False)[1]
    return last_min(x, dim, keepdim)[1]
