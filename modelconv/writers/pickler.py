"""Pickles that `torch.load(weights_only=True)` and libtorch read, written without torch.

Python's own pickler names a global only by importing it, and chooses opcodes that libtorch
does not know.
"""

import pickle
import struct
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache

from modelconv.frozen import frozen, unique
from modelconv.model import (
    ChannelQuantization,
    Device,
    DType,
    EnumValue,
    Instance,
    Quantization,
    Sparse,
    Storage,
    Tensor,
)


@unique
class Tagged:
    """A list or dict with its TorchScript type, such as "List[int]"."""

    value: object
    type: str


@unique
class Stateful:
    """An object of a script class that its `__setstate__` builds from `state`."""

    class_name: str
    state: object


@frozen
class Pickled:
    data: bytes
    # The records that the pickle refers to, by their names in the archive.
    records: Mapping[str, Storage]


def dump(value: object, folder: str = "data", *, for_script: bool = False) -> Pickled:
    """Pickle a model's `Value`, in which `OrderedDict`, `Tagged` and `Stateful` may occur too.

    An object or a storage that occurs twice is written once, and is one object when loaded.
    """
    pickler = _Pickler(folder, for_script)
    pickler.save(value)
    return Pickled(pickle.PROTO + b"\2" + pickler.out + pickle.STOP, pickler.records)


class _Pickler:
    def __init__(self, folder: str, for_script: bool) -> None:
        self._for_script = for_script
        self.out = bytearray()
        self.records: dict[str, Storage] = {}
        self._folder = folder
        self._memo: dict[Hashable, int] = {}

    def save(self, value: object) -> None:
        if value is None:
            self.out += pickle.NONE
        elif isinstance(value, bool):
            self.out += pickle.NEWTRUE if value else pickle.NEWFALSE
        elif isinstance(value, int):
            self.out += _integer(value)
        elif isinstance(value, float):
            self.out += pickle.BINFLOAT + struct.pack(">d", value)
        elif isinstance(value, str):
            self._string(value)
        # Whatever is memoized by its id is part of the value being dumped, so it stays alive.
        elif not self._recall(id(value)):
            self._compound(value)
            self._remember(id(value))

    def _compound(self, value: object) -> None:
        match value:
            case Tensor(sparse=Sparse(layout)):
                self._sparse(value, layout)
            case Tensor():
                self._tensor(value)
            case tuple():
                self._tuple(value)
            case list():
                self.out += pickle.EMPTY_LIST + pickle.MARK
                for item in value:
                    self.save(item)
                self.out += pickle.APPENDS
            case OrderedDict():
                self._call("collections.OrderedDict")
                self._items(value)
            case dict():
                self.out += pickle.EMPTY_DICT
                self._items(value)
            case Device():
                self._call("torch.device", value.name)
            case complex():
                self._call("builtins.complex", value.real, value.imag)
            case EnumValue():
                self._global(value.class_name)
                self.save(value.value)
                self.out += pickle.REDUCE
            case Tagged():
                self._call("torch.jit._pickle.restore_type_tag", value.value, value.type)
            case Instance():
                self._new(value.class_name)
                self.out += pickle.EMPTY_DICT
                self._items(value.fields)
                self.out += pickle.BUILD
            case Stateful():
                self._new(value.class_name)
                self.save(value.state)
                self.out += pickle.BUILD
            case _:
                raise TypeError(f"cannot pickle a {type(value).__name__}")

    def _tensor(self, tensor: Tensor) -> None:
        quantization = tensor.quantization
        self._global(f"torch._utils._rebuild_{'qtensor' if quantization else 'tensor_v2'}")
        self.out += pickle.MARK
        self._storage(tensor)
        self.out += _geometry(tensor.offset, tensor.shape, tensor.strides)
        if quantization:
            self._quantizer(quantization)
        self.save(tensor.requires_grad)
        self._call("collections.OrderedDict")  # the backward hooks
        self.out += pickle.TUPLE + pickle.REDUCE

    def _quantizer(self, quantization: Quantization | ChannelQuantization) -> None:
        self.out += pickle.MARK
        if isinstance(quantization, Quantization):
            self._global("torch.per_tensor_affine")
            self.save(float(quantization.scale))
            self.save(quantization.zero_point)
        else:
            has_floats = quantization.zero_points.dtype is DType.float32
            self._global(f"torch.per_channel_affine{'_float_qparams' * has_floats}")
            for part in (quantization.scales, quantization.zero_points, quantization.axis):
                self.save(part)
        self.out += pickle.TUPLE

    def _sparse(self, tensor: Tensor, layout: str) -> None:
        self._global("torch._utils._rebuild_sparse_tensor")
        self.out += pickle.MARK
        if self._for_script:
            self.save(1 if layout == "sparse_coo" else 2)
            self._tuple(tensor.shape)
            for part in (tensor.requires_grad, *tensor.companions):
                self.save(part)
            self._call("collections.OrderedDict")
        else:
            self._call("torch.serialization._get_layout", f"torch.{layout}")
            self._tuple((*tensor.companions, tensor.shape))
        self.out += pickle.TUPLE + pickle.REDUCE

    def _storage(self, tensor: Tensor) -> None:
        # The loaders give a record one dtype and one device, so each pair needs its own.
        identity = (tensor.storage, tensor.dtype, tensor.device)
        if self._recall(identity):
            return
        key = str(len(self.records))
        count = tensor.storage.nbytes // tensor.dtype.itemsize
        self.records[f"{self._folder}/{key}"] = _cut(tensor.storage, count * tensor.dtype.itemsize)
        self.out += pickle.MARK
        self._string("storage")
        self._global(f"torch.{tensor.dtype.storage_class}")
        self._string(key)
        self._string(tensor.device)
        self.save(count)
        self.out += pickle.TUPLE + pickle.BINPERSID
        self._remember(identity)

    def _tuple(self, items: Iterable[object]) -> None:
        self.out += pickle.MARK
        for item in items:
            self.save(item)
        self.out += pickle.TUPLE

    def _items(self, mapping: Mapping[str, object]) -> None:
        self.out += pickle.MARK
        for key, item in mapping.items():
            self.save(key)
            self.save(item)
        self.out += pickle.SETITEMS

    def _string(self, text: str) -> None:
        if not self._recall(text):
            data = text.encode(errors="surrogateescape" if self._for_script else "surrogatepass")
            self.out += pickle.BINUNICODE + struct.pack("<I", len(data)) + data
            self._remember(text)

    def _global(self, qualified_name: str) -> None:
        if not self._recall((pickle.GLOBAL, qualified_name)):
            if "\n" in qualified_name:
                raise ValueError(f"{qualified_name!r} cannot name a global")
            module, _, name = qualified_name.rpartition(".")
            self.out += pickle.GLOBAL + f"{module}\n{name}\n".encode()
            self._remember((pickle.GLOBAL, qualified_name))

    def _call(self, function: str, *arguments: object) -> None:
        self._global(function)
        self._tuple(arguments)
        self.out += pickle.REDUCE

    def _new(self, class_name: str) -> None:
        self._global(class_name)
        self.out += pickle.EMPTY_TUPLE + pickle.NEWOBJ

    def _remember(self, identity: Hashable) -> None:
        index = self._memo[identity] = len(self._memo)
        self.out += pickle.LONG_BINPUT + struct.pack("<I", index)

    def _recall(self, identity: Hashable) -> bool:
        index = self._memo.get(identity)
        if index is not None:
            self.out += pickle.LONG_BINGET + struct.pack("<I", index)
        return index is not None


@lru_cache(maxsize=256)
def _geometry(offset: int, *tuples: tuple[int, ...]) -> bytes:
    """An offset, a shape and strides. Most tensors of a large model share theirs."""
    parts = (pickle.MARK + b"".join(map(_integer, each)) + pickle.TUPLE for each in tuples)
    return _integer(offset) + b"".join(parts)


def _integer(value: int) -> bytes:
    if 0 <= value < 256:
        return pickle.BININT1 + bytes((value,))
    if -(2**31) <= value < 2**31:
        return pickle.BININT + struct.pack("<i", value)
    # libtorch reads no other length than 8.
    length = 8 if -(2**63) <= value < 2**63 else value.bit_length() // 8 + 1
    return pickle.LONG1 + bytes((length,)) + value.to_bytes(length, "little", signed=True)


def _cut(storage: Storage, nbytes: int) -> Storage:
    """The storage without the bytes after its last whole element, which the loaders reject."""
    if nbytes == storage.nbytes:
        return storage

    def chunks() -> Iterator[bytes | memoryview]:
        left = nbytes
        for chunk in storage.chunks():
            yield chunk[:left]
            left -= min(left, len(chunk))

    return Storage(storage.name, nbytes, chunks)
