"""Operators on complex tensors that torch cannot translate to ONNX, on the two parts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from modelconv.runtime.values import DTYPES_BY_CODE

# They only move the items of their first operand.
_LINEAR = "unsqueeze select index_select index repeat diagonal narrow".split()


def parts(z: Any) -> tuple[Any, Any]:
    if not isinstance(z, Tensor):
        return z.real, z.imag
    return torch.view_as_real(z).unbind(-1) if z.is_complex() else (z, torch.zeros_like(z))  # type: ignore[return-value]


def joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


def _to(z: Tensor, *options: Any, position: int) -> Any:
    dtype = getattr(options[position], "dtype", None) or DTYPES_BY_CODE.get(options[position])
    if dtype in (None, z.dtype, torch.bool) or not (z.is_complex() or dtype.is_complex):
        return NotImplemented
    if not dtype.is_complex:
        return parts(z)[0].to(dtype)
    return joined(*(x.to(dtype.to_real()) for x in parts(z)))


def _linear(name: str, z: Tensor, *options: Any) -> Any:
    run = getattr(torch.ops.aten, name)
    return joined(*(run(x, *options) for x in parts(z)))


def _pad(z: Tensor, *options: Any) -> Any:
    if isinstance(options[-1], int | float) and options[-1]:
        return NotImplemented
    run = torch.ops.aten.pad if len(options) == 3 else torch.ops.aten.constant_pad_nd
    return joined(*(run(x, *options) for x in parts(z)))


def _product(multiply: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Tensor:
    (a, b), (c, d) = parts(left), parts(right)
    return joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _divide(left: Any, right: Any, *mode: Any) -> Tensor:
    (a, b), (c, d) = parts(left), parts(right)
    if isinstance(right, int | float) or not torch.as_tensor(right).is_complex():
        return joined(a / c, b / c)
    size = c * c + d * d
    return joined((a * c + b * d) / size, (b * c - a * d) / size)


def _add(sign: int, left: Any, right: Any, alpha: Any) -> Tensor:
    (a, b), (c, d) = parts(left), parts(right)
    return joined(a + sign * alpha * c, b + sign * alpha * d)


def _einsum(equation: str, tensors: list[Tensor], path: Any) -> Any:
    if len(tensors) != 2 or not any(x.is_complex() for x in tensors):
        return NotImplemented
    return _product(partial(torch.einsum, equation), *tensors)


def _full(shape: list[int], value: Any, code: int | None, *options: Any) -> Any:
    if code is None or not (dtype := DTYPES_BY_CODE[code]).is_complex:
        return NotImplemented
    return joined(*(torch.full(shape, x, dtype=dtype.to_real()) for x in parts(value)))


def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return joined(size * angle.cos(), size * angle.sin())


def _if_complex(function: Callable[..., Any], *operands: Any) -> Any:
    is_any = any(
        isinstance(x, complex) or (isinstance(x, Tensor) and x.is_complex()) for x in operands
    )
    return function(*operands) if is_any else NotImplemented


_ON_COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: partial(_linear, name) for name in _LINEAR},
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    "mul": partial(_product, lambda x, y: x * y),
    "matmul": partial(_product, torch.matmul),
    "div": _divide,
    "add": partial(_add, 1),
    "sub": partial(_add, -1),
    "real": lambda z: parts(z)[0],
    "imag": lambda z: parts(z)[1],
    "conj": lambda z: joined(parts(z)[0], -parts(z)[1]),
    "exp": lambda z: _polar(parts(z)[0].exp(), parts(z)[1]),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_if_complex, function) for name, function in _ON_COMPLEX.items()},
    **dict.fromkeys(
        ("to.dtype", "to.dtype_layout", "to.other", "type_as"), partial(_to, position=0)
    ),
    "to.device": partial(_to, position=1),
    "einsum.": _einsum,
    "full.": _full,
    "polar.": _polar,
    "complex.": joined,
}
