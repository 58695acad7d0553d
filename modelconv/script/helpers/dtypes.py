"""Results that had the dtype of their tensor."""

import torch
from torch import Tensor
from torch.types import Number

from modelconv.script.helpers.arithmetic import divide
from modelconv.script.helpers.devices import float64_device


def truncate_for(number: Number, like: Tensor) -> Number:
    """A number lost its fraction beside an integer tensor."""
    if like.is_floating_point():
        return number
    return int(number)


def truncate_bound(number: Number | None, like: Tensor) -> Number | None:
    if number is None:
        return None
    return truncate_for(number, like)


def power_in_dtype(x: Tensor, exponent: Number) -> Tensor:
    """A power of integers was truncated to integers."""
    if x.is_floating_point():
        return torch.pow(x, exponent)
    wide = x.to(float64_device(x.device)).to(torch.float64)
    return torch.pow(wide, exponent).to(x.dtype).to(x.device)


def old_clamp(x: Tensor, low: Number | None, high: Number | None) -> Tensor:
    """What was below `low` became `low`, even if that was above `high`."""
    result = x
    if high is not None:
        result = torch.clamp_max(x, truncate_for(high, x))
    if low is not None:
        bound = truncate_for(low, x)
        result = result.masked_fill(x < bound, bound)
    return result


def old_addcdiv(x: Tensor, a: Tensor, b: Tensor, value: Number) -> Tensor:
    """Integers were divided as integers."""
    return x + divide(a * truncate_for(value, a), b)


def shift_left(x: Tensor, count: Tensor) -> Tensor:
    """Shifting a float multiplied it by a power of two."""
    if x.is_floating_point():
        return x * torch.pow(2.0, count)
    return torch.bitwise_left_shift(x, count)


def shift_right(x: Tensor, count: Tensor) -> Tensor:
    """Zeros were shifted in, even below zero. A float was divided by a power of two."""
    if x.is_floating_point():
        return x / torch.pow(2.0, count)
    shifted = torch.bitwise_right_shift(x, count)
    sign_bits = torch.bitwise_left_shift(torch.full_like(x, 2), 8 * x.element_size() - 1 - count)
    return torch.where(x < 0, shifted + sign_bits, shifted)


def signed_shift_right(x: Tensor, count: Tensor) -> Tensor:
    """Shifting a float divided it by a power of two."""
    if x.is_floating_point():
        return x / torch.pow(2.0, count)
    return torch.bitwise_right_shift(x, count)


def old_angle(x: Tensor) -> Tensor:
    """The angle of a real number was 0, even below zero."""
    if x.is_complex():
        return torch.angle(x)
    return torch.zeros_like(x)


def int_or(number: int | None, default: int) -> int:
    if number is None:
        return default
    return number


def dtype_or(dtype: torch.dtype | None, default: torch.dtype) -> torch.dtype:
    if dtype is None:
        return default
    return dtype
