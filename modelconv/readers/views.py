"""The checks that make a tensor's description safe to act on."""

import math
import re
from functools import lru_cache
from operator import mul

from modelconv import limits
from modelconv.errors import DamagedError, ModelConvError, UnsupportedError
from modelconv.frozen import unique
from modelconv.model import RANGES, ChannelQuantization, DType, Tensor
from modelconv.readers.damage import OR_SALVAGE

Sizes = tuple[int, ...]

_INT64_END = 1 << 63
_DEVICE = re.compile(r"[a-z][a-z_]{1,15}(:(0|[1-9][0-9]{0,2}))?")
_CHANNEL_DTYPES = (
    (DType.float64, DType.int64),
    (DType.float32, DType.int64),
    (DType.float32, DType.float32),
)
_ZERO_POINTS = {dtype: range(low, high + 1) for dtype, (low, high) in RANGES.items()}


@unique
class Unusable:
    """Stands for a value that cannot be carried over, until its name is known for the message."""

    kind: type[ModelConvError]
    # Completes a sentence about the value, as in "is a sparse tensor".
    fault: str
    advice: str
    holds_weights: bool = True
    # The weights of a quantized or mobile layer, which live outside its state_dict.
    is_packed: bool = False

    def error(self, what: str) -> ModelConvError:
        return self.kind(f"{what} {self.fault}", self.advice)


class ViewChecker:
    """Checks each tensor once, and what all of them expand to together."""

    def __init__(self) -> None:
        self._checked: set[Tensor] = set()
        self._expansion = 0

    def check(self, value: object, what: str) -> Tensor:
        """Return `value` if it is a sound tensor. `what` is as in "tensor fc.bias"."""
        if isinstance(value, Unusable):
            raise value.error(what)
        if not isinstance(value, Tensor):
            raise DamagedError(f"{what} holds something that is no tensor", OR_SALVAGE)
        if value not in self._checked:
            _check_view(value, what)
            if added := _expansion(value):
                views = f"the views up to {what}" if self._expansion else what
                size = f"the expanded size of {views} (stride 0 or overlapping rows)"
                limits.require(self._expansion + added, limits.MAX_EXPANDED_BYTES, size)
                self._expansion += added
            self._checked.add(value)
        return value


def _check_view(tensor: Tensor, what: str) -> None:
    limits.require(len(tensor.shape), limits.MAX_RANK, f"the rank of {what}")
    for part in tensor.companions:
        _check_view(part, what)
    fault = _sparse_fault(tensor) if tensor.sparse else _layout_fault(tensor)
    if fault := fault or _quantization_fault(tensor):
        raise DamagedError(f"{what} {fault}", OR_SALVAGE)
    if not _DEVICE.fullmatch(tensor.device):
        raise UnsupportedError(
            f"{what} is on the unknown device {tensor.device[:40]!r}", OR_SALVAGE
        )


def _expansion(tensor: Tensor) -> int:
    """How many bytes more than its storage a view takes when it is written whole."""
    own = 0 if tensor.sparse else max(0, tensor.nbytes - tensor.storage.nbytes)
    return sum(map(_expansion, tensor.companions), own)


def _layout_fault(tensor: Tensor) -> str:
    shape, strides, offset = tensor.shape, tensor.strides, tensor.offset
    storage, itemsize = tensor.storage, tensor.dtype.itemsize
    if len(shape) != len(strides):
        return f"has {len(shape)} dims but {len(strides)} strides"
    if fault := _range_fault(shape, strides, offset, itemsize):
        return fault
    if 0 not in shape:
        last = offset + sum(map(mul, shape, strides)) - sum(strides)
        if (last + 1) * itemsize > storage.nbytes:
            return (
                f"lies outside its storage: dims {list(shape)}, strides {list(strides)} and offset"
                f" {offset} need {(last + 1) * itemsize:,} bytes, and record {storage.name}"
                f" is short, with {storage.nbytes:,}"
            )
    if storage.nbytes % itemsize:
        return (
            f"is {tensor.dtype.name}, but the {storage.nbytes:,} bytes of record {storage.name}"
            " are no whole number of elements"
        )
    return ""


@lru_cache(maxsize=256)
def _range_fault(shape: Sizes, strides: Sizes, offset: int, itemsize: int) -> str:
    for name, numbers in (("dims", shape), ("strides", strides), ("offset", (offset,))):
        if numbers and max(map(abs, numbers)) * itemsize >= _INT64_END:
            return f"has {name} overflowing 64 bits"
        if numbers and min(numbers) < 0:
            return f"has negative {name}: {list(numbers)}"
    if math.prod(size or 1 for size in shape) * itemsize >= _INT64_END:
        return f"has dims overflowing 64 bits: {list(shape)}"
    return ""


def _sparse_fault(tensor: Tensor) -> str:
    """torch checks the indices themselves when it builds the tensor."""
    *indices, values = tensor.companions
    if any(x.dtype not in (DType.int32, DType.int64) or not x.shape for x in indices):
        return "has indices that are no integers"
    if values.shape[:1] != indices[-1].shape[-1:]:
        return "has not as many values as indices"
    sound = (
        min(tensor.shape, default=0) >= 0 and math.prod(x or 1 for x in tensor.shape) < _INT64_END
    )
    return "" if sound else f"has the dims {list(tensor.shape)}"


def _channel_fault(tensor: Tensor, channels: ChannelQuantization) -> str:
    if not 0 <= channels.axis < len(tensor.shape) or tensor.dtype not in _ZERO_POINTS:
        return f"is quantized along axis {channels.axis}, which it lacks"
    if any(part.shape != (tensor.shape[channels.axis],) for part in tensor.companions):
        return "has not one scale and one zero point for each channel"
    kinds = channels.scales.dtype, channels.zero_points.dtype
    return "" if kinds in _CHANNEL_DTYPES else "has scales or zero points of the wrong dtype"


def _quantization_fault(tensor: Tensor) -> str:
    dtype, quantization = tensor.dtype, tensor.quantization
    if isinstance(quantization, ChannelQuantization):
        return _channel_fault(tensor, quantization)
    if quantization is None:
        return f"is {dtype.name} but has no scale" if dtype in _ZERO_POINTS else ""
    if quantization.zero_point not in _ZERO_POINTS.get(dtype, ()):
        return f"has a zero point that {dtype.name} cannot hold"
    if not math.isfinite(quantization.scale):
        return f"has the scale {quantization.scale}"
    return ""
