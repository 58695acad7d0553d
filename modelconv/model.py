"""The one description of a model that stands between readers and writers.

What was one tensor, list, dict, object or module in the file is one Python object here, in however
many places it stands. So `is` gives identity, and whatever rebuilds a model must keep it.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from enum import Enum
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, TypeAlias

from modelconv.errors import DamagedError
from modelconv.frozen import frozen, unique
from modelconv.releases import Releases
from modelconv.text import printable

if TYPE_CHECKING:
    import ast


class DType(Enum):
    """An element type, as torch has it: its ScalarType code, its bytes and its class of storage."""

    uint8 = (0, 1, "ByteStorage")
    int8 = (1, 1, "CharStorage")
    int16 = (2, 2, "ShortStorage")
    int32 = (3, 4, "IntStorage")
    int64 = (4, 8, "LongStorage")
    float16 = (5, 2, "HalfStorage")
    float32 = (6, 4, "FloatStorage")
    float64 = (7, 8, "DoubleStorage")
    complex64 = (9, 8, "ComplexFloatStorage")
    complex128 = (10, 16, "ComplexDoubleStorage")
    bool = (11, 1, "BoolStorage")
    qint8 = (12, 1, "QInt8Storage")
    quint8 = (13, 1, "QUInt8Storage")
    qint32 = (14, 4, "QInt32Storage")
    bfloat16 = (15, 2, "BFloat16Storage")

    def __init__(self, code: int, itemsize: int, storage_class: str) -> None:
        self.code, self.itemsize, self.storage_class = code, itemsize, storage_class

    __hash__ = object.__hash__  # Enum's own is written in Python


DTYPE_OF_CODE = {dtype.code: dtype for dtype in DType}
FLOATING_DTYPES = frozenset({DType.float16, DType.bfloat16, DType.float32, DType.float64})
HALF_DTYPES = frozenset({DType.float16, DType.bfloat16})
DIFFERENTIABLE_DTYPES = FLOATING_DTYPES | {DType.complex64, DType.complex128}
SETSTATE = "__setstate__"
# The least and the greatest integer of each quantized dtype.
RANGES = {DType.quint8: (0, 255), DType.qint8: (-128, 127), DType.qint32: (-(2**31), 2**31 - 1)}
QUANTIZED_DTYPES = frozenset(RANGES)
# What follows the key of a quantized weight where it is written as plain integers.
SCALE, ZERO_POINT = "_scale", "_zero_point"
NUMBER_FORMATS = {
    DType.uint8: "B",
    DType.int8: "b",
    DType.int16: "h",
    DType.int32: "i",
    DType.int64: "q",
    DType.float32: "f",
    DType.float64: "d",
}


@unique
class Storage:
    """Little-endian bytes, read on demand. Tensors share memory when they share this object."""

    name: str
    nbytes: int
    # A piece is valid until the next one is asked for. Damage raises DamagedError, at the
    # latest when the iterator ends, so a consumer must exhaust it.
    chunks: Callable[[], Iterator[bytes | memoryview]]
    # The CRC that `chunks` checks the bytes against, which a writer need not compute again.
    crc32: int | None = None
    # Where it can, this puts the same checked bytes into a buffer of `nbytes`, without a copy.
    fill: Callable[[memoryview], None] | None = None

    @classmethod
    def of(cls, name: str, data: bytes | memoryview) -> Storage:
        return cls(name, len(data), lambda: iter((data,)))

    def read(self) -> bytearray:
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
        return data

    def check_length(self, found: int) -> None:
        if found != self.nbytes:
            name = printable(self.name)
            raise DamagedError(f"record '{name}' has {found:,} bytes, not {self.nbytes:,}")


@frozen
class Quantization:
    scale: float
    zero_point: int


@frozen
class ChannelQuantization:
    """A scale and a zero point for each index along `axis`. An embedding's are both floats."""

    scales: Tensor
    zero_points: Tensor
    axis: int


@frozen
class Sparse:
    # As in torch: "sparse_coo" or "sparse_csr".
    layout: str
    # Its index tensors and then its values, by the names of the methods that give them.
    parts: Mapping[str, Tensor]


@unique
class Tensor:
    """A view that lies inside its storage. Strides and offset count elements."""

    storage: Storage
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    requires_grad: bool = False
    device: str = "cpu"
    quantization: Quantization | ChannelQuantization | None = None
    # The device in the file, where `device` has been changed since.
    saved_device: str | None = None
    # What the file says about the tensor beyond its values: PySyft's id, tags and description.
    labels: Mapping[str, str] = field(default_factory=dict)
    # Of a sparse tensor, the fields above give the shape, and the storage of the values.
    sparse: Sparse | None = None

    @classmethod
    def of(
        cls, numbers: Sequence[float], dtype: DType, shape: tuple[int, ...], device: str = "cpu"
    ) -> Tensor:
        data = struct.pack(f"<{len(numbers)}{NUMBER_FORMATS[dtype]}", *numbers)
        strides = contiguous_strides(shape)
        return cls(Storage.of("numbers", data), dtype, shape, strides, device=device)

    def numbers(self) -> tuple[int | float, ...] | None:
        """The elements of a small tensor, if they are plain numbers that lie in order."""
        if self.dtype not in NUMBER_FORMATS or not self.is_contiguous or self.sparse:
            return None
        start, data = self.offset * self.dtype.itemsize, b""
        for chunk in self.storage.chunks():
            data += chunk[max(start, 0) : max(start + self.nbytes, 0)]
            start -= len(chunk)
        return struct.unpack(f"<{self.numel}{NUMBER_FORMATS[self.dtype]}", data)

    @property
    def companions(self) -> tuple[Tensor, ...]:
        """The tensors without which its own elements mean nothing."""
        if isinstance(self.quantization, ChannelQuantization):
            return self.quantization.scales, self.quantization.zero_points
        return tuple(self.sparse.parts.values()) if self.sparse else ()

    @property
    def view(self) -> Hashable:
        """Equal for tensors that are the same elements of the same memory."""
        return self.storage, self.dtype, self.device, self.offset, self.shape, self.strides

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.sparse:
            return sum(part.nbytes for part in self.companions)
        return self.numel * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        if (wanted := contiguous_strides(self.shape)) == self.strides:
            return True
        pairs = zip(self.shape, self.strides, wanted, strict=True)
        return self.numel == 0 or all(size == 1 or got == want for size, got, want in pairs)


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


@frozen
class Device:
    """A `torch.device` held as an attribute."""

    name: str


@unique
class Instance:
    """An object of a script class, held as an attribute."""

    class_name: str
    # An object that its own code restores has one field, SETSTATE, with its state.
    fields: Mapping[str, Value]


@frozen
class EnumValue:
    """A member of one of the file's enums, by its value."""

    class_name: str
    value: int | float | str


Value: TypeAlias = (
    "bool | int | float | complex | str | Tensor | Device | Instance | EnumValue"
    " | list[Value] | tuple[Value, ...] | dict[Value, Value] | None"
)


@unique
class Attribute:
    """A member that is no part of the state_dict. `type` is the file's text, as `List[int]`."""

    type: str
    value: Value


@unique
class Source:
    """A record of code. It is read on demand, so that damaged code never blocks the weights."""

    name: str
    read: Callable[[], str]
    # What is compiled in its place, where a reader has moved the weights that it names.
    restated: ast.Module | None = None


@frozen
class Convolution:
    """The settings that are packed with its weight, in the order that packing takes them."""

    stride: list[int]
    padding: list[int]
    # Only a transposed one has this.
    output_padding: list[int] | None
    dilation: list[int]
    groups: int

    @property
    def operands(self) -> list[list[int] | int]:
        return [value for value in vars(self).values() if value is not None]


@frozen
class Packing:
    """What a packed object holds beside its tensors."""

    # Its weights are used as float16 ...
    half: bool = False
    # ... but their members keep all their digits, since the code may read them too.
    unrounded: bool = False
    # A recurrent cell quantizes its input to 7 bits.
    reduce_range: bool = False
    convolution: Convolution | None = None
    # Only XNNPACK's have these: the bounds to which the result is clamped.
    limits: tuple[float | None, float | None] | None = None


@unique
class Handle:
    """Stands for a packed object, whose tensors have become members of its layer."""

    # The name of each member by its role, such as "weight" or "bias_ih".
    members: Mapping[str, str] = field(default_factory=dict)
    packing: Packing = Packing()


@unique
class SavedState:
    """What a module's `__getstate__` returned, and the members that `__setstate__` builds."""

    value: Value
    # Name -> type text.
    members: Mapping[str, str]
    # The members that are in the state_dict once they are built.
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()


@unique
class Module:
    """One node of the module tree. Every mapping is in the file's order."""

    parameters: Mapping[str, Tensor] = field(default_factory=dict)
    buffers: Mapping[str, Tensor] = field(default_factory=dict)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    submodules: Mapping[str, Module] = field(default_factory=dict)
    # None where the file does not record the mode. It is never among the members above.
    training: bool | None = None
    # A ModelDef has the methods in a record of their own ...
    code: Source | None = None
    # ... and the data.pkl layout in a class of `Model.libraries`, by this qualified name.
    class_name: str | None = None
    saved_state: SavedState | None = None
    # A PySyft Plan: `forward` takes the parameters and buffers named here as a last list.
    state_argument: tuple[str, ...] = ()
    # The order of its own tensors, where the file interleaves parameters and buffers.
    order: tuple[str, ...] = ()
    # The attributes that cannot be carried over, each with why, as "is a sparse tensor".
    left_out: Mapping[str, str] = field(default_factory=dict)
    # Its packed objects, by the names on the way to each.
    handles: Mapping[tuple[str, ...], Handle] = field(default_factory=dict)
    # The attributes of a quantized layer that never change, by the names on the way to each.
    settings: Mapping[tuple[str, ...], Value] = field(default_factory=dict)

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Module]]:
        """This module and all below it, depth first, each with its path of names."""
        yield path, self
        for name, child in self.submodules.items():
            yield from child.walk((*path, name))

    def changed(self, change: Callable[[Module], Module]) -> Module:
        """The tree with `change` applied once to each module, and to owners first."""

        @cache
        def visit(module: Module) -> Module:
            module = change(module)
            return replace(module, submodules={x: visit(y) for x, y in module.submodules.items()})

        return visit(self)

    def state(self) -> Iterator[tuple[str, Tensor]]:
        """The entries of the state_dict, in torch's order."""
        for path, module in self.walk():
            tensors = {**module.parameters, **module.buffers}
            for name in module.order or tensors:
                yield ".".join((*path, name)), tensors[name]


@unique
class Model:
    """Everything that a file holds. It is valid while its reader is open."""

    root: Module
    name: str = ""
    # In words, for people: "ModelDef archive" and "PyTorch 1.1".
    format: str = ""
    producer: str = ""
    # Those that may have written it. None where the file has no code at all.
    releases: Releases | None = None
    # `CONSTANTS.cN` by N. A ModelDef has one table, so there these include the weights.
    constants: Mapping[int, Tensor] = field(default_factory=dict)
    # Those that are no tensors, from 1.5 on. The tensors inside them are in `constants` too.
    other_constants: Mapping[int, Value] = field(default_factory=dict)
    # The layers and parameters of the root that were made for the constants of a frozen file.
    thawed: frozenset[str] = frozenset()
    # Its quantized weights have been made floats, and its code is to round nothing.
    is_dequantized: bool = False
    # Its tensors of 16-bit floats have been made float32, and its code is to make no new ones.
    is_widened: bool = False
    # Records of classes and functions by qualifier: `libs/__torch__/a.py` is "__torch__.a".
    libraries: Mapping[str, Source] = field(default_factory=dict)
    extra_files: Mapping[str, Storage] = field(default_factory=dict)
    checksummed: bool = False
    # Further facts for `inspect`, such as the value of a message that holds no tensor.
    details: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # Why there is no whole model here, for a file that can only be inspected.
    nothing_to_convert: str = ""
    # It is a message of PySyft, whose keys may be mere numbers.
    is_message: bool = False
    has_numbered_keys: bool = False
    # Some of its parts belong to nothing, as after a slip in editing the archive.
    shows_a_slip: bool = False
    # Why its `releases` do not settle the keys of its state_dict. No output is written then.
    open_keys: str = ""
    # Where its `releases` leave a meaning open, it gets that of torch's last loader.
    follows_last_loader: bool = False
    # The schemas that are registered in each namespace whose operators the user has allowed.
    library_schemas: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Why no output can carry its code. The weights still convert.
    code_refusal: str = ""
    # The files and folders that were read, none of which an output may replace.
    inputs: tuple[str, ...] = ()


_HOLDERS = (Instance, dict, list, tuple)


def parts(value: object) -> Iterator[tuple[object, int]]:
    """The value and everything inside it, in order, each with its depth."""
    pending = [(value, 0)]
    while pending:
        value, depth = pending.pop()
        yield value, depth
        if not isinstance(value, _HOLDERS):
            continue
        if isinstance(value, Instance):
            value = list(value.fields.values())
        elif isinstance(value, dict):
            value = [*value, *value.values()]
        pending += zip(reversed(value), repeat(depth + 1))


def type_of(value: Value) -> str:
    """The TorchScript type of a value that the file declares none for."""

    def common(items: Iterable[Value], otherwise: str) -> str:
        found = set(map(type_of, items)) or {otherwise}
        return found.pop() if len(found) == 1 else "Any"

    match value:
        case Instance() | EnumValue():
            return value.class_name
        case tuple():
            return f"Tuple[{', '.join(map(type_of, value)) or '()'}]"
        case list():
            return f"List[{common(value, 'Tensor')}]"
        case dict():
            return f"Dict[{common(value, 'str')}, {common(value.values(), 'Tensor')}]"
    return type(value).__name__


def tensors_in(value: object) -> Iterator[Tensor]:
    return (part for part, _ in parts(value) if isinstance(part, Tensor))
