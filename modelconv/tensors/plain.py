"""Quantized and sparse tensors as several plain ones, for outputs that know neither."""

from collections.abc import Mapping
from dataclasses import replace

from modelconv.errors import UnsupportedError
from modelconv.model import SCALE, ZERO_POINT, DType, Quantization, Tensor
from modelconv.text import printable

INTEGERS = {DType.qint8: DType.int8, DType.quint8: DType.uint8, DType.qint32: DType.int32}


def as_plain_tensors(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    plain = {}
    for key, tensor in state.items():
        for suffix, part in plain_parts(tensor).items():
            if suffix and key + suffix in state:
                raise UnsupportedError(
                    f"a part of '{printable(key)}' needs the key '{printable(key + suffix)}'",
                    "Give one of them another name with --rename OLD=NEW.",
                )
            plain[key + suffix] = part
    return plain


def plain_parts(tensor: Tensor) -> dict[str, Tensor]:
    """The parts, by what follows the tensor's key. Scales broadcast against their integers."""
    if tensor.sparse:
        size = Tensor.of(tensor.shape, DType.int64, (len(tensor.shape),))
        return {f"_{name}": part for name, part in {**tensor.sparse.parts, "size": size}.items()}
    if (quantization := tensor.quantization) is None:
        return {"": tensor}
    if isinstance(quantization, Quantization):
        scale = Tensor.of([quantization.scale], DType.float64, (), tensor.device)
        zero_point = Tensor.of([quantization.zero_point], DType.int64, (), tensor.device)
    else:
        ones = (1,) * (len(tensor.shape) - quantization.axis - 1)
        scale, zero_point = (
            replace(part, shape=part.shape + ones, strides=part.strides + ones)
            for part in tensor.companions
        )
    integers = replace(tensor, dtype=INTEGERS[tensor.dtype], quantization=None)
    return {"": integers, SCALE: scale, ZERO_POINT: zero_point}
