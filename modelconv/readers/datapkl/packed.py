"""Packed weights, from each layout in which a release pickled them."""

from typing import Any

from modelconv.model import Tensor
from modelconv.readers.views import ViewChecker
from modelconv.tensors.prepacked import Packed, cell, conv, early_cell, layer

_LONGEST_SETTINGS = 16


def described(name: str, state: Any) -> Packed | None:
    """The object of the C++ class `name`, or None if the class or its layout is unknown."""
    match name, state:
        case "quantized.LinearPackedParamsBase", (Tensor() as weight, bias):
            return layer("linear", weight, bias, half=weight.quantization is None)
        case "quantized.Conv2dPackedParamsBase" | "quantized.Conv3dPackedParamsBase", _:
            return _quantized_conv(state)
        case "quantized.EmbeddingPackedParamsBase", (1, [Tensor() as weight], [], [4 | 8]):
            return layer("embedding", weight)
        case "rnn.CellParamsBase", _:
            return _cell(state)
        case "xnnpack.LinearOpContext", (Tensor() as weight, bias, low, high):
            return layer("linear", weight, bias, limits=_limits(low, high))
        case "xnnpack.Conv2dOpContext", (weight, bias, _, _, _, _, low, high):
            return conv(weight, bias, state[2:-2], limits=_limits(low, high))
        case "xnnpack.TransposeConv2dOpContext", (weight, bias, _, _, _, _, _, low, high):
            return conv(weight, bias, state[2:-2], limits=_limits(low, high))
    return None


def _limits(*limits: Any) -> tuple[float | None, ...]:
    return tuple(None if limit is None else float(limit) for limit in limits)


def _quantized_conv(state: Any) -> Packed | None:
    match state:
        case ("2", [Tensor() as settings, Tensor() as weight], [bias]):
            return _conv_of_numbers(weight, bias, _integers([settings]))
        case (3, list(settings), [_, Tensor() as weight, bias]):
            return _conv_of_numbers(weight, bias, settings)
        case (Tensor() as weight, bias, list(), list(), list(), groups):
            (count,) = _integers([groups])
            return conv(weight, bias, [*map(_integers, state[2:5]), count])
    return None


def _conv_of_numbers(weight: Tensor, bias: Any, numbers: list[Any]) -> Packed | None:
    match numbers:
        case [2 | 3 as dims, *sizes, groups, 0 | 1 as transposed] if len(sizes) == 4 * dims:
            stride, padding, dilation, extra = (sizes[at * dims :][:dims] for at in range(4))
            output_padding = [extra] if transposed else []
            return conv(weight, bias, [stride, padding, *output_padding, dilation, groups])
    return None


def _integers(tensors: list[Any]) -> list[int]:
    if not all(isinstance(x, Tensor) and x.numel <= _LONGEST_SETTINGS for x in tensors):
        raise TypeError("a packed convolution has no settings")
    checked = (ViewChecker().check(x, "a packed convolution") for x in tensors)
    return [int(number) for tensor in checked for number in tensor.numbers() or ()]


def _cell(state: Any) -> Packed | None:
    match state:
        case ("quantized", [Tensor(), Tensor(), _, _, _, _] as found, [_, _] as scales, zeros, _):
            return early_cell(found, scales, zeros)
        case ("quantized_dynamic" | "quantized_fp16", _, _, list(flags), [Packed(), Packed()]):
            return cell(state[4][0], state[4][1], reduce_range=any(flags))
    return None
