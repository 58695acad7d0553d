"""Packed weights as plain descriptions, from each layout in which a release pickled them.

A description is an `Instance` whose fields are the tensors and the settings of one layer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from modelconv.model import DType, Instance, Quantization, Tensor
from modelconv.readers.views import check_view

# No class of a file has such a name.
LINEAR, CONV, EMBEDDING, CELL = KINDS = tuple(
    f"packed {name}" for name in ("linear", "conv", "embedding", "cell")
)
_LONGEST_SETTINGS = 16


def is_packed(value: object) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and value.class_name in KINDS


def linear(weight: Any, bias: Any = None, **settings: Any) -> Instance:
    return _layer(LINEAR, weight, bias, settings)


def embedding(weight: Any) -> Instance:
    return _layer(EMBEDDING, weight, None, {})


def conv(
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    output_padding: Any = None,
    **settings: Any,
) -> Instance:
    """With an `output_padding`, it is transposed."""
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if output_padding is not None:
        sizes["output_padding"] = output_padding
    if any(type(x) is not int for values in (*sizes.values(), [groups]) for x in values):
        raise TypeError("a packed convolution has a setting that is no integer")
    listed = {name: list(values) for name, values in sizes.items()}
    return _layer(CONV, weight, bias, {**listed, "groups": groups, **settings})


def described(name: str, state: Any) -> Instance | None:
    """The object of the C++ class `name`, or None if the class or its layout is unknown."""
    match name, state:
        case "quantized.LinearPackedParamsBase", (Tensor() as weight, bias):
            return linear(weight, bias, half=weight.quantization is None)
        case "quantized.Conv2dPackedParamsBase" | "quantized.Conv3dPackedParamsBase", _:
            return _quantized_conv(state)
        case "quantized.EmbeddingPackedParamsBase", (1, [Tensor() as weight], [], [4 | 8]):
            return embedding(weight)
        case "rnn.CellParamsBase", _:
            return _cell(state)
        case "xnnpack.LinearOpContext", (Tensor() as weight, bias, low, high):
            return linear(weight, bias, limits=_limits(low, high))
        case "xnnpack.Conv2dOpContext", (Tensor() as weight, b, s, p, d, groups, low, high):
            return conv(weight, b, s, p, d, groups, limits=_limits(low, high))
        case "xnnpack.TransposeConv2dOpContext", (Tensor() as weight, b, s, p, o, d, g, low, high):
            return conv(weight, b, s, p, d, g, o, limits=_limits(low, high))
    return None


def as_signed_quantized(weight: Tensor, scale: float, zero_point: int) -> Tensor:
    if weight.dtype is not DType.int8:
        raise TypeError("a quantized weight is not int8")
    return replace(weight, dtype=DType.qint8, quantization=Quantization(scale, zero_point))


def _layer(kind: str, weight: Any, bias: Any, settings: dict[str, Any]) -> Instance:
    if not isinstance(weight, Tensor) or not isinstance(bias, Tensor | None):
        raise TypeError("a packed layer holds something that is no tensor")
    return Instance(kind, {"weight": weight, **({"bias": bias} if bias else {}), **settings})


def _limits(*limits: Any) -> tuple[float | None, ...]:
    return tuple(None if limit is None else float(limit) for limit in limits)


def _quantized_conv(state: Any) -> Instance | None:
    match state:
        case ("2", [Tensor() as settings, Tensor() as weight], [bias]):
            return _conv_of_numbers(weight, bias, list(_integers([settings])))
        case (3, list(settings), [_, Tensor() as weight, bias]):
            return _conv_of_numbers(weight, bias, settings)
        case (Tensor() as weight, bias, list(stride), list(padding), list(dilation), groups):
            sizes = (list(_integers(each)) for each in (stride, padding, dilation))
            return conv(weight, bias, *sizes, *_integers([groups]))
    return None


def _conv_of_numbers(weight: Tensor, bias: Any, numbers: list[Any]) -> Instance | None:
    match numbers:
        case [2 | 3 as dims, *sizes, groups, 0 | 1 as transposed] if len(sizes) == 4 * dims:
            stride, padding, dilation, rest = (sizes[at * dims :][:dims] for at in range(4))
            output_padding = rest if transposed else None
            return conv(weight, bias, stride, padding, dilation, groups, output_padding)
    return None


def _integers(tensors: Sequence[Any]) -> Iterator[int]:
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor.numel > _LONGEST_SETTINGS:
            raise TypeError("a packed convolution has no settings")
        yield from map(int, check_view(tensor, "a packed convolution").numbers() or ())


def _cell(state: Any) -> Instance | None:
    """One direction of one layer of an LSTM or a GRU."""
    match state:
        case ("quantized", [Tensor(), Tensor(), _, _, _, _] as found, [_, _] as scales, zeros, _):
            weights = map(as_signed_quantized, found[:2], map(float, scales), map(int, zeros))
            return cell(*map(linear, weights, found[2:4]))
        case ("quantized_dynamic" | "quantized_fp16", _, _, list(flags), [first, second]):
            return cell(first, second, reduce_range=any(flags))
    return None


def cell(from_input: Any, from_hidden: Any, **settings: Any) -> Instance | None:
    if not is_packed(from_input) or not is_packed(from_hidden):
        return None
    tensors = {
        f"{role}_{side}": part.fields[role]
        for role in ("weight", "bias")
        for side, part in (("ih", from_input), ("hh", from_hidden))
        if role in part.fields
    }
    return Instance(CELL, {**tensors, "half": bool(from_input.fields.get("half")), **settings})
