"""Attributes and trace constants: small ones stand in the code, and the others in a file."""

from __future__ import annotations

import math
import struct
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias

from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.emit.sharing import Sharing
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal, string
from modelconv.decompiler.spelling.source import Code
from modelconv.model import (
    FLOATING_DTYPES,
    SETSTATE,
    DType,
    EnumValue,
    Instance,
    Tensor,
    Value,
    parts,
    tensors_in,
)
from modelconv.script.ir import tree
from modelconv.script.ir.types import Kind, Type, required

_MAX_ITEMS = 24
_MAX_TEXT = 200
_MAX_ELEMENTS = 8
_FORMATS = {DType.float32: "f", DType.float64: "d", DType.int64: "q", DType.bool: "?"}
UNTYPED = Type(Kind.OPAQUE)
# Who reads a file: a module's `__init__`, the code that sets what is shared, or (None) a method.
Reader: TypeAlias = Node | Literal["shared"] | None


class Data:
    def __init__(self, plan: Plan, names: Names) -> None:
        self.plan, self.names = plan, names
        # Each module reads a file of its own, so that none is read twice.
        self.files: dict[str, dict[str, Value]] = {}
        self.file_of: dict[Reader, str] = {}
        self.sharing = Sharing(plan)
        # For each free function, the parameters that are given more than sizes and settings.
        self.varying = defaultdict[str, set[str]](set)
        self.constants: dict[Node, dict[int, tree.TensorConstant]] = {}
        tensors = set(plan.program.constants.values())
        for node in plan.nodes.values():
            tensors.update(node.tensors.values())
            tensors.update(t for each in node.attributes.values() for t in tensors_in(each.value))
        # The attributes that a module of a class keeps in its file, and so all of them do.
        self._stored = {
            (node.family, name)
            for node in plan.nodes.values()
            for name, attribute in node.attributes.items()
            if node.family and not self.is_literal(attribute.value, UNTYPED)
        }
        # The members that any code reads or assigns, by name alone.
        self.names_used = {name for _, name in plan.members_read()} | plan.assigned
        self._ranks = defaultdict[tuple[str, str], set[int]](set)
        for node in plan.nodes.values():
            for name, tensor in node.tensors.items() if node.family else ():
                self._ranks[node.family, name].add(len(tensor.shape))
        self._views = Counter(tensor.storage for tensor in tensors)
        devices = {tensor.device for tensor in tensors} or {"cpu"}
        # The device of every tensor, or None if they are on several.
        self.device = devices.pop() if len(devices) == 1 else None

    def constant(self, node: Node | None, constant: tree.TensorConstant) -> Code:
        """How a method reads a trace constant, which its module will hold."""
        if node is None:
            key = self._store(None, "constant", self.constant_value(constant))
            return source.subscript(source.call("read", string(self.file_of[None])), key)
        self.constants.setdefault(node, {}).setdefault(constant.index, constant)
        return source.raw(f"self.{self.names.members[node].constant(constant.index)}")

    def constant_value(self, constant: tree.TensorConstant) -> Tensor:
        tensor = self.plan.program.constants[constant.index]
        stays = not constant.follows_module and tensor.device != "cpu"
        return replace(tensor, device="cpu") if stays else tensor

    def has_one_rank(self, node: Node, name: str) -> bool:
        """Whether the file shows the module's class, and all of that class agree on this rank."""
        return len(self._ranks[node.family, name]) == 1

    def has_file(self, reader: Reader) -> bool:
        return reader in self.file_of

    def reading(self, file: Code, *device: Code) -> Code:
        as_saved = [literal(None)] * (self.device is None)
        return source.call("read", file, *(device or as_saved))

    def value(self, reader: Reader, name: str, value: Value, kind: Type = UNTYPED) -> Code:
        """The value where a variable holds the file of `reader`: `constants`, or `shared`."""
        if isinstance(value, Tensor) and (code := self._small_tensor(value)):
            return code
        if _has_objects(value, kind):
            return self.spelled(value, kind, partial(self.value, reader, f"{name}_part"))
        if self.is_literal(value, kind) and not self.is_stored(reader, name, value):
            return literal(value)
        variable = source.raw("shared" if reader == "shared" else "constants")
        code = source.subscript(variable, self._store(reader, name, value))
        # torch.save has no place for the flag of a sparse tensor.
        trains = isinstance(value, Tensor) and value.sparse and value.requires_grad
        return source.method(code, "requires_grad_") if trains else code

    def is_stored(self, reader: Reader, name: str, value: Value) -> bool:
        """Whether a short value goes into the file all the same, for the sake of one class."""
        is_plain = all(
            isinstance(x, str | int | float | tuple | list | dict) for x, _ in parts(value)
        )
        is_sized = isinstance(value, str | tuple | list | dict) and is_plain
        return isinstance(reader, Node) and is_sized and (reader.family, name) in self._stored

    def is_literal(self, value: Value, kind: Type) -> bool:
        leaves = [leaf for leaf, _ in islice(parts(value), _MAX_ITEMS + 1)]
        if len(leaves) > _MAX_ITEMS or any(tensors_in(value)) or _has_objects(value, kind):
            return False
        return sum(len(leaf) for leaf in leaves if isinstance(leaf, str)) <= _MAX_TEXT

    def spelled(self, value: Value, kind: Type, inner: Callable[[Value, Type], Code]) -> Code:
        """A container or an object, made of the code that `inner` gives for each of its parts."""
        kind = required(kind)

        def part(item: Value, index: int) -> Code:
            return inner(item, kind.args[index] if index < len(kind.args) else UNTYPED)

        match value:
            case EnumValue(class_name, member):
                return source.call(self.names.classes[class_name], literal(member))
            case Instance(class_name, fields) if SETSTATE in fields:
                state = inner(fields[SETSTATE], self.plan.program.classes[class_name].state_type)
                owner = self.names.classes[class_name]
                method = source.raw(f"{owner}.{self.names.fields[class_name][SETSTATE]}")
                return source.call("with_state", source.raw(owner), method, state)
            case Instance(class_name, fields):
                names = self.names.fields[class_name]
                kinds = self.plan.program.classes[class_name].fields
                given = (
                    source.keyword(names[key], inner(item, kinds[key]))
                    for key, item in fields.items()
                    if key in kinds
                )
                return source.call(
                    "with_fields", source.raw(self.names.classes[class_name]), *given
                )
            case list():
                return source.list_of(part(item, 0) for item in value)
            case dict():
                return source.dict_of((part(key, 0), part(item, 1)) for key, item in value.items())
            case tuple():
                items = [part(item, index) for index, item in enumerate(value)]
                name = self.names.classes.get(kind.name)
                return source.call(name, *items) if name else source.tuple_of(items)
        return literal(value)

    def _store(self, reader: Reader, name: str, value: Value) -> Code:
        if reader not in self.file_of:
            number = len(self.file_of) + 1
            self.file_of[reader] = f"constants{number if number > 1 else ''}.pt"
        entries = self.files.setdefault(self.file_of[reader], {})
        key = next((key for key, entry in entries.items() if entry is value), None)
        if key is None:
            key = unused(name or "value", entries)
            entries[key] = value
        return string(key)

    def _small_tensor(self, tensor: Tensor) -> Code | None:
        if not (0 < tensor.numel <= _MAX_ELEMENTS and tensor.storage.nbytes == tensor.nbytes):
            return None
        if tensor.sparse:
            return None
        if tensor.dtype not in _FORMATS or tensor.requires_grad or not tensor.is_contiguous:
            return None
        if self._views[tensor.storage] > 1 or (self.device is None and tensor.device != "cpu"):
            return None
        numbers = struct.unpack(f"<{tensor.numel}{_FORMATS[tensor.dtype]}", tensor.storage.read())
        if tensor.dtype is DType.float32:
            numbers = tuple(map(_shortest, numbers))
        is_flat = sum(size > 1 for size in tensor.shape) <= 1 < len(tensor.shape)
        nested = list(numbers) if is_flat else _nested(numbers, tensor.shape)
        # The program that loads the model may have another default dtype.
        options = [source.keyword("dtype", literal(tensor.dtype))] * (
            tensor.dtype in FLOATING_DTYPES
        )
        code = source.call("torch.tensor", literal(nested), *options, source.raw('device="cpu"'))
        return source.method(code, "view", *map(literal, tensor.shape)) if is_flat else code


def _has_objects(value: Value, kind: Type) -> bool:
    is_named = value is not None and _has_names(required(kind))
    return is_named or any(isinstance(leaf, Instance | EnumValue) for leaf, _ in parts(value))


def _has_names(kind: Type) -> bool:
    return bool(kind.kind is Kind.TUPLE and kind.name) or any(map(_has_names, kind.args))


def _shortest(number: float) -> float:
    """The shortest decimal that is read back as this float32."""
    if not math.isfinite(number) or abs(number) > 1e38:
        return number
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return next(x for x in candidates if struct.unpack("f", struct.pack("f", x))[0] == number)


def _nested(numbers: tuple[float, ...], shape: tuple[int, ...]) -> object:
    if not shape:
        return numbers[0]
    step = len(numbers) // shape[0]
    return [_nested(numbers[at : at + step], shape[1:]) for at in range(0, len(numbers), step)]
