"""Arithmetic before type promotion, and before `/` became true division."""

import torch
from torch import Tensor
from torch.types import Number


def cast_number(number: Number, like: Tensor) -> Tensor:
    """A number took the dtype of the tensor that it met: 2.5 was 2 beside integers."""
    if like.is_floating_point():  # a product may overflow, where making the tensor would raise
        return torch.scalar_tensor(1, dtype=like.dtype, device=like.device) * number
    if like.dtype == torch.bool:
        return torch.scalar_tensor(int(number != 0), dtype=torch.bool, device=like.device)
    return torch.scalar_tensor(number, dtype=torch.int64, device=like.device).to(like.dtype)


def cast_operands(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A 0-dim tensor took the dtype of a tensor with dimensions."""
    if a.dim() > 0 and b.dim() == 0:
        return a, b.to(a.dtype)
    if a.dim() == 0 and b.dim() > 0:
        return a.to(b.dtype), b
    return a, b


def as_float(x: Tensor) -> Tensor:
    """Integers became float32 beside a float, whatever the default dtype is now."""
    return x if x.is_floating_point() else x.to(torch.float32)


def old_add(a: Tensor, b: Tensor) -> Tensor:
    a, b = cast_operands(a, b)
    return a + b


def old_sub(a: Tensor, b: Tensor) -> Tensor:
    a, b = cast_operands(a, b)
    return a - b


def old_mul(a: Tensor, b: Tensor) -> Tensor:
    a, b = cast_operands(a, b)
    return a * b


def old_div(a: Tensor, b: Tensor) -> Tensor:
    a, b = cast_operands(a, b)
    return divide(a, b)


def divide(a: Tensor, b: Tensor) -> Tensor:
    """`a / b`, which rounded towards zero when both were integers."""
    if a.is_floating_point() or b.is_floating_point():
        return a / b
    return torch.div(a, b, rounding_mode="trunc")


def divide_(a: Tensor, b: Tensor) -> Tensor:
    """`a /= b`, which rounded integers towards zero."""
    if a.is_floating_point():
        return a.div_(b)
    return a.div_(b, rounding_mode="trunc")


def divide_by_number(a: Tensor, number: Number) -> Tensor:
    """`a / number`, which kept the dtype of `a` and so rounded integers towards zero."""
    if a.is_floating_point():
        return a / number
    return torch.div(a, cast_number(number, a), rounding_mode="trunc")


def divide_by_int(a: Tensor, number: int) -> Tensor:
    """`a / number`, which rounded integers towards zero."""
    if a.is_floating_point():
        return a / number
    return torch.div(a, number, rounding_mode="trunc")


def round_to_float32(number: float) -> float:
    """The nearest float32, by Veltkamp's splitting: the trace computed this size in float32."""
    scaled = number * 536870913.0
    return scaled - (scaled - number)
