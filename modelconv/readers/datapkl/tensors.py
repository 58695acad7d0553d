"""The globals by which torch's pickles describe a tensor, in an archive or a torch.save stream."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from modelconv.errors import DamagedError, ModelConvError, UnsupportedError
from modelconv.frozen import unique
from modelconv.model import (
    DIFFERENTIABLE_DTYPES,
    ChannelQuantization,
    DType,
    Quantization,
    Sparse,
    Storage,
    Tensor,
)
from modelconv.readers.damage import OR_SALVAGE
from modelconv.readers.unpickler import Global
from modelconv.readers.views import Unusable

_SCHEMES = ("per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams")
_LOW_HALVES, _HIGH_HALVES = bytes(x & 15 for x in range(256)), bytes(x >> 4 for x in range(256))
_RESAVE = "Load the file with the program that wrote it, and save"


@unique
class _TypedStorage:
    storage: Storage
    dtype: DType
    device: str


class StorageTable:
    """Resolves persistent ids. `find` takes a storage's key and the size that it claims."""

    def __init__(self, find: Callable[[str, int], Storage]) -> None:
        self._find = find
        self._found: dict[str, _TypedStorage] = {}

    @property
    def dtypes(self) -> dict[str, DType]:
        return {key: typed.dtype for key, typed in self._found.items()}

    def load(self, identity: Any) -> _TypedStorage | Unusable:
        match identity:
            case ("storage", Global(meaning="QUInt4x2"), str(key), str(device), int(count)):
                typed = self._typed(key, DType.quint8, device, count)
                return typed if isinstance(typed, Unusable) else _one_to_a_byte(typed)
            case ("storage", Global(meaning=str(name)), *_):
                fault = f"has an unsupported dtype ({name})"
                return Unusable(UnsupportedError, fault, f"{_RESAVE} it in another dtype.")
            case ("storage", Global(meaning=DType() as dtype), str(key), str(device), int(), *rest):
                if rest in ([], [None]):
                    return self._typed(key, dtype, device, identity[4] * dtype.itemsize)
        raise ValueError("a persistent id names no storage")

    def _typed(self, key: str, dtype: DType, device: str, nbytes: int) -> _TypedStorage | Unusable:
        if key not in self._found:
            try:
                self._found[key] = _TypedStorage(self._find(key, nbytes), dtype, device)
            except ModelConvError as error:
                return Unusable(type(error), f"cannot be read: {error.cause}", error.advice)
        typed = self._found[key]
        record = typed.storage
        if typed.dtype != dtype and record.nbytes:
            fault = f"reads record {record.name} as {dtype.name}, and another as {typed.dtype.name}"
            return Unusable(DamagedError, fault, OR_SALVAGE)
        if device == "meta" and nbytes > record.nbytes == 0:
            fault = "was saved on the meta device, without values"
            return Unusable(UnsupportedError, fault, f"{_RESAVE} it with values.", False)
        if not 0 <= nbytes <= record.nbytes:
            fault = f"needs {nbytes:,} bytes, and record {record.name} is short ({record.nbytes:,})"
            return Unusable(DamagedError, fault, OR_SALVAGE)
        return _TypedStorage(record, dtype, typed.device)


def _one_to_a_byte(typed: _TypedStorage) -> _TypedStorage:
    """A storage of 4-bit integers as one of 8-bit ones. The low half of a byte comes first."""
    packed = typed.storage

    def chunks() -> Iterator[bytes]:
        for chunk in map(bytes, packed.chunks()):
            wide = bytearray(2 * len(chunk))
            wide[::2], wide[1::2] = chunk.translate(_LOW_HALVES), chunk.translate(_HIGH_HALVES)
            yield bytes(wide)

    return replace(typed, storage=Storage(packed.name, 2 * packed.nbytes, chunks))


def with_grad_flag(tensor: Tensor, requires_grad: bool) -> Tensor:
    return replace(tensor, requires_grad=requires_grad and tensor.dtype in DIFFERENTIABLE_DTYPES)


def _tensor(
    source: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    _hooks: Any = None,
    metadata: Any = None,
) -> Tensor | Unusable:
    if isinstance(source, Unusable):
        return source
    numbers = (offset, *shape, *strides)
    if not isinstance(source, _TypedStorage) or any(type(number) is not int for number in numbers):
        raise TypeError("a tensor is described by values of the wrong type")
    if metadata:
        advice = f"{_RESAVE} it after resolve_conj() and resolve_neg()."
        return Unusable(UnsupportedError, "is a conjugate or negative view", advice)
    tensor = Tensor(
        source.storage, source.dtype, tuple(shape), tuple(strides), offset, device=source.device
    )
    return with_grad_flag(tensor, True) if requires_grad else tensor


def _quantized(
    source: Any, offset: Any, shape: Any, strides: Any, quantizer: Any, _grad: Any, _hooks: Any
) -> Tensor | Unusable:
    tensor = _tensor(source, offset, shape, strides)
    if isinstance(tensor, Unusable):
        return tensor
    match quantizer:
        case (Global(meaning="per_tensor_affine"), float(scale), int(zero_point)):
            return replace(tensor, quantization=Quantization(scale, zero_point))
        case (Global(meaning=scheme), scales, zero_points, int(axis)) if scheme in _SCHEMES[1:]:
            if isinstance(scales, list):  # as 1.3 wrote them
                scales = Tensor.of(list(map(float, scales)), DType.float64, (len(scales),))
                whole = [min(max(int(x), -(2**62)), 2**62) for x in zero_points]
                zero_points = Tensor.of(whole, DType.int64, (len(whole),))
            channels = ChannelQuantization(scales, zero_points, axis)
            return _unusable(scales, zero_points) or replace(tensor, quantization=channels)
    raise ValueError("a quantized tensor has no known scheme")


def _sparse(*given: Any) -> Tensor | Unusable:
    """TorchScript pickles a sparse tensor in one way, and torch.save in another."""
    trains = False
    match given:
        case (_, (indices, values, shape)):
            layout, found = "sparse_coo", {"indices": indices, "values": values}
        case (1, shape, trains, indices, values, _):
            layout, found = "sparse_coo", {"indices": indices, "values": values}
        case (2, shape, trains, rows, columns, values, _):
            layout = "sparse_csr"
            found = {"crow_indices": rows, "col_indices": columns, "values": values}
        case _:
            fault = "is sparse, in a layout that modelconv does not convert"
            return Unusable(UnsupportedError, fault, f"{_RESAVE} it after to_dense().")
    if any(type(size) is not int for size in shape):
        raise TypeError("a sparse tensor has a size that is no integer")
    whole = {"shape": tuple(shape), "strides": (0,) * len(shape), "sparse": Sparse(layout, found)}
    return _unusable(*found.values()) or with_grad_flag(replace(values, **whole), trains is True)


def _unusable(*tensors: Any) -> Unusable | None:
    for tensor in tensors:
        if isinstance(tensor, Unusable):
            return tensor
        if not isinstance(tensor, Tensor) or tensor.quantization or tensor.sparse:
            raise TypeError("a part of a tensor is no plain tensor")
    return None


def _parameter(tensor: Any, requires_grad: Any, _hooks: Any) -> object:
    return with_grad_flag(tensor, bool(requires_grad)) if isinstance(tensor, Tensor) else tensor


def _ordered_dict(items: Any = ()) -> dict[str, Any]:
    # Python 2 passed the items as an argument.
    if any(type(key) is not str for key, _ in items):
        raise TypeError("an OrderedDict has a key that is no string")
    return OrderedDict(items)


TENSOR_GLOBALS = {
    ("collections", "OrderedDict"): Global(call=_ordered_dict),
    ("torch._utils", "_rebuild_tensor"): Global(call=_tensor),
    ("torch._utils", "_rebuild_tensor_v2"): Global(call=_tensor),
    ("torch._utils", "_rebuild_qtensor"): Global(call=_quantized),
    ("torch._utils", "_rebuild_parameter"): Global(call=_parameter),
    ("torch._utils", "_rebuild_sparse_tensor"): Global(call=_sparse),
    ("torch.serialization", "_get_layout"): Global(call=lambda name: name),
    ("torch", "Size"): Global(call=lambda dims: dims),
    **{("torch", scheme): Global(meaning=scheme) for scheme in _SCHEMES},
    **{("torch", dtype.storage_class): Global(meaning=dtype) for dtype in DType},
}
