"""The weights that torch packed for fbgemm, QNNPACK or XNNPACK, as plain tensors.

These functions take values from a file, and raise TypeError for those that do not fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeGuard

from modelconv.frozen import unique
from modelconv.model import Convolution, DType, Instance, Packing, Quantization, Tensor

Kind = Literal["linear", "conv", "embedding", "cell"]


@unique
class Packed(Instance):
    """An object of one of torch's C++ classes. Its fields are its tensors by role."""

    class_name: Kind
    fields: Mapping[str, Tensor]
    packing: Packing


def is_packed(value: object) -> TypeGuard[Packed]:
    return isinstance(value, Packed)


def layer(kind: Kind, weight: Any, bias: Any = None, **packing: Any) -> Packed:
    if not isinstance(weight, Tensor) or not isinstance(bias, Tensor | None):
        raise TypeError("a packed layer holds something that is no tensor")
    return Packed(kind, {"weight": weight, **({"bias": bias} if bias else {})}, Packing(**packing))


def conv(weight: Any, bias: Any, settings: Sequence[Any], **packing: Any) -> Packed:
    """`settings` are as `Convolution.operands`."""
    *sizes, groups = settings
    if any(type(x) is not int for values in (*sizes, [groups]) for x in values):
        raise TypeError("a packed convolution has a setting that is no integer")
    stride, padding, *extra, dilation = map(list, sizes)
    convolution = Convolution(stride, padding, extra[0] if extra else None, dilation, groups)
    return layer("conv", weight, bias, convolution=convolution, **packing)


def cell(from_input: Packed, from_hidden: Packed, reduce_range: bool = False) -> Packed:
    """One direction of one layer of an LSTM or a GRU."""
    tensors = {
        f"{role}_{side}": part.fields[role]
        for role in ("weight", "bias")
        for side, part in (("ih", from_input), ("hh", from_hidden))
        if role in part.fields
    }
    return Packed("cell", tensors, replace(from_input.packing, reduce_range=reduce_range))


def early_cell(tensors: Sequence[Any], scales: Sequence[Any], zero_points: Sequence[Any]) -> Packed:
    """A cell of torch.jit.quantized. `tensors` starts with its two weights and two biases."""
    weights = map(as_qint8, tensors[:2], scales, zero_points)
    first, second = (layer("linear", *pair) for pair in zip(weights, tensors[2:4], strict=True))
    return cell(first, second)


def as_qint8(weight: Tensor, scale: float, zero_point: float) -> Tensor:
    if weight.dtype is not DType.int8:
        raise TypeError("a quantized weight is not int8")
    quantization = Quantization(float(scale), int(zero_point))
    return replace(weight, dtype=DType.qint8, quantization=quantization)
