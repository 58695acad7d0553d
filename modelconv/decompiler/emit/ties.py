"""The statements that make one object of what was one in the file.

Each module makes its own members, so the root's `__init__` ends by setting those that are shared.
Loading replaces the weights, so `load` sets them again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial

from modelconv.decompiler.emit.data import UNTYPED, Data
from modelconv.decompiler.emit.names import in_table
from modelconv.decompiler.emit.sharing import memory_of
from modelconv.decompiler.identifiers import identifier, unused
from modelconv.decompiler.plan import Node
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal, string
from modelconv.decompiler.spelling.source import Code, lines
from modelconv.model import Tensor, Value
from modelconv.script.ir.types import Type


class Ties:
    def __init__(self, data: Data, is_loaded: bool) -> None:
        self._data, self._names = data, data.names
        self._is_loaded = is_loaded
        self._depth, self._root = (1, "model") if is_loaded else (2, "self")
        # By id, the weight or the variable that holds each object.
        self._homes: dict[int, Code] = {}
        # The first tensor that is each view, and that lies in each piece of memory.
        self._views: dict[Hashable, Code] = {}
        self._memory: dict[Hashable, Code] = {}
        self._variables = {"model", "device", "shared"}
        self._text: list[str] = []
        self._reads_file = False

    def modules(self) -> Iterator[str]:
        for owner in self._data.sharing.nodes:
            for node in owner.children.values():
                if node.original:
                    first = self._module(node.original)
                    yield from source.assignment(self._depth, self._module(node), first)

    def members(self) -> list[str]:
        """Tie the weights, and set the attributes that their modules have left as None."""
        sharing = self._data.sharing
        for table in ("parameters", "buffers"):
            for node in sharing.nodes:
                for name, tensor in getattr(node.module, table).items():
                    self._weight(node, name, tensor)
        for node in sharing.nodes:
            for name, attribute in node.attributes.items():
                if sharing.is_involved(attribute.value):
                    kind = node.attribute_types.get(name, UNTYPED)
                    self._set(self._member(node, name), self._value(name, attribute.value, kind))
        if not (self._reads_file and self._data.has_file("shared")):
            return self._text
        file = self._data.reading(
            string(self._data.file_of["shared"]), *[source.raw("device")] * self._is_loaded
        )
        return [*lines(self._depth, "shared = ", file), *self._text]

    def constants(self) -> Iterator[str]:
        """Point trace constants at the memory that they shared in the file. After `members`."""
        first: dict[int, Code] = {}
        for node in self._data.sharing.nodes:
            own = {}
            for index, constant in self._data.constants.get(node, {}).items():
                tensor = self._data.constant_value(constant)
                name = self._names.members[node].constant(index)
                target = source.attribute(self._module(node), name)
                if shared := first.get(index) or self._view(tensor):
                    yield from source.assignment(self._depth, target, shared)
                first.setdefault(index, target)
                own[tensor] = target
            for tensor, target in own.items():  # which come from one file, and so share already
                self._note(tensor, target)

    def _module(self, node: Node) -> Code:
        return self._names.module(self._data.plan.root, source.raw(self._root), node.path)

    def _member(self, node: Node, name: str) -> Code:
        return self._names.members[node].get(self._module(node), name)

    def _set(self, target: Code, value: Code) -> None:
        self._text += source.assignment(self._depth, target, value)

    def _weight(self, node: Node, name: str, tensor: Tensor) -> None:
        if not (self._data.sharing.is_repeated(tensor) or self._data.sharing.shares_memory(tensor)):
            return
        place = self._member(node, name)
        home = self._homes.setdefault(id(tensor), place)
        if home is place:
            self._note(tensor, place)
        elif name in node.module.buffers:  # which must stay one, even if `home` is a Parameter
            self._set(in_table(self._module(node), "_buffers", name), home)
        else:
            self._set(place, home)

    def _note(self, tensor: Tensor, place: Code) -> None:
        if tensor.numel and not tensor.sparse:
            self._views.setdefault(tensor.view, place)
            self._memory.setdefault(memory_of(tensor), place)

    def _value(self, name: str, value: Value, kind: Type) -> Code:
        if id(value) in self._homes:
            return self._homes[id(value)]
        sharing = self._data.sharing
        if isinstance(value, Tensor):
            view = self._view(value)
            code = source.method(view, "requires_grad_") if view and value.requires_grad else view
            code = code or self._unshared(name, value, kind)
        elif sharing.has_shared_parts(value):
            code = self._data.spelled(value, kind, partial(self._value, name))
        else:
            code = self._unshared(name, value, kind)
        is_viewed = isinstance(value, Tensor) and not view and sharing.shares_memory(value)
        if not (sharing.is_repeated(value) or is_viewed):
            return code
        variable = unused(identifier(name, "value"), self._variables, self._names.globals)
        self._variables.add(variable)
        self._homes[id(value)] = home = source.raw(variable)
        self._set(home, code)
        if isinstance(value, Tensor) and is_viewed:
            self._note(value, home)
        return home

    def _unshared(self, name: str, value: Value, kind: Type) -> Code:
        self._reads_file = True
        return self._data.value("shared", name, value, kind)

    def _view(self, tensor: Tensor) -> Code | None:
        """The tensor as a view of one that has a place already."""
        if not tensor.numel or tensor.sparse:
            return None
        if same := self._views.get(tensor.view):
            return source.method(same, "detach")
        # Until the weights are loaded, each has memory of its own.
        if self._is_loaded and (other := self._memory.get(memory_of(tensor))):
            layout = map(literal, (tensor.shape, tensor.strides, tensor.offset))
            return source.method(source.method(other, "detach"), "as_strided", *layout)
        return None
