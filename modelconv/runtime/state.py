"""Runs the checked `__setstate__` methods, and takes the members that they build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from typing import Any

import torch

from modelconv import script
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.generate import print_plan
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Node, Plan
from modelconv.errors import CodeError
from modelconv.model import (
    Attribute,
    Device,
    EnumValue,
    Instance,
    Model,
    Module,
    SavedState,
    Sparse,
    Storage,
    Tensor,
    Value,
)
from modelconv.runtime.memory import instantiate
from modelconv.runtime.tensors import from_torch
from modelconv.script.ir.types import Kind
from modelconv.text import printable


def restore(model: Model) -> Model:
    plan = Plan(script.upgrade(model))
    holders: dict[Node, str] = {}
    for node in plan.nodes.values():
        if (saved := node.module.saved_state) is not None:
            method = node.methods.get("__setstate__")
            if method is None or len(method.parameters) != 1:
                raise CodeError(
                    f"{_title(node)} has a saved state and no __setstate__ that takes it"
                )
            name = holders[node] = unused(
                "state", node.attribute_types, node.tensors, node.children
            )
            node.attributes[name] = Attribute("", saved.value)
            node.attribute_types[name] = method.parameters[0].variable.type
    generated = print_plan(model, plan)
    restorer = _Restorer(generated.names, holders)
    live = instantiate(generated)
    modes = {module: module.training for module in live.modules()}
    with torch.no_grad():
        restorer.run(plan.root, live)
    return replace(model, root=restorer.module(plan.root, live, modes))


def _title(node: Node) -> str:
    return f"the module '{printable('.'.join(node.path))}'" if node.path else "the model"


class _Restorer:
    def __init__(self, names: Names, holders: dict[Node, str]) -> None:
        self._names = names
        self._holders = holders
        self._storages: dict[tuple[str, int], tuple[Storage, torch.Tensor]] = {}
        self._modules: dict[Node, Module] = {}
        # By id, with the live object, which keeps its id from being used again.
        self._values: dict[int, tuple[object, Any]] = {}

    def run(self, node: Node, live: torch.nn.Module) -> None:
        """Restore the module's state, after its children as in the old loader."""
        for name, child in live._modules.items():
            if child is not None and not node.children[name].original:
                self.run(node.children[name], child)
        if node.module.saved_state is None:
            return
        members = self._names.members[node]
        state = getattr(live, members.attributes[self._holders[node]])
        try:
            getattr(live, members.methods["__setstate__"])(state)
            for name in node.module.saved_state.members.keys() & node.attribute_types.keys():
                # What may be None need not be assigned.
                if node.attribute_types[name].kind not in (Kind.NONE, Kind.OPTIONAL):
                    getattr(live, members.attributes[name])
        except (
            ArithmeticError,
            AssertionError,
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            reason = printable(str(error).partition("\n")[0])
            raise CodeError(f"__setstate__ of {_title(node)} failed: {reason}") from error

    def module(self, node: Node, live: Any, modes: Mapping[Any, bool]) -> Module:
        """The module with the members that it has now. `modes` are those before restoring."""
        if node.original:
            return self._modules[node.original]
        old, names = node.module, self._names.members[node].attributes
        saved = old.saved_state or SavedState(None, {})
        parameters = {x: self._weight(y, live._parameters[x]) for x, y in old.parameters.items()}
        buffers = {x: self._weight(y, live._buffers[x]) for x, y in old.buffers.items()}
        attributes = dict(old.attributes)
        texts = {name: attribute.type for name, attribute in attributes.items()} | dict(
            saved.members
        )
        for name in (name for name in texts if name in node.attribute_types):
            value = self._value(getattr(live, names[name], None))
            if isinstance(value, Tensor) and name in saved.parameters:
                parameters[name] = value
            elif isinstance(value, Tensor) and name in saved.buffers:
                buffers[name] = value
            else:
                attributes[name] = Attribute(texts[name], value)
        self._modules[node] = replace(
            old,
            parameters=parameters,
            buffers=buffers,
            attributes=attributes,
            submodules={
                x: self.module(y, live._modules[x], modes) for x, y in node.children.items()
            },
            training=old.training if live.training == modes[live] else live.training,
            saved_state=None,
        )
        return self._modules[node]

    def _weight(self, old: Tensor, live: torch.Tensor) -> Tensor:
        if id(live) not in self._values:
            self._values[id(live)] = (
                live,
                replace(self._tensor(live), saved_device=old.saved_device),
            )
        tensor: Tensor = self._values[id(live)][1]
        return tensor

    def _tensor(self, live: torch.Tensor) -> Tensor:
        if live.layout is not torch.strided:
            names = (
                ("_indices", "_values")
                if live.is_sparse
                else ("crow_indices", "col_indices", "values")
            )
            parts = {x.lstrip("_"): self._tensor(getattr(live.detach(), x)()) for x in names}
            sparse = Sparse(str(live.layout).removeprefix("torch."), parts)
            whole = replace(parts["values"], shape=tuple(live.shape), strides=(0,) * live.dim())
            return replace(whole, requires_grad=live.requires_grad, sparse=sparse)
        tensor = from_torch(live)
        # The live tensor is kept, so that no other storage can get its address.
        place = (tensor.device, live.untyped_storage().data_ptr())
        return replace(tensor, storage=self._storages.setdefault(place, (tensor.storage, live))[0])

    def _value(self, live: object) -> Value:
        if id(live) not in self._values:
            self._values[id(live)] = live, self._new_value(live)
        value: Value = self._values[id(live)][1]
        return value

    def _new_value(self, live: object) -> Value:
        match live:
            case None | bool() | int() | float() | complex() | str():
                return live
            case torch.Tensor():
                return self._tensor(live)
            case torch.device():
                return Device(str(live))
            case list():
                return [self._value(item) for item in live]
            case tuple():
                return tuple(self._value(item) for item in live)
            case dict():
                return {self._value(key): self._value(item) for key, item in live.items()}
        for name, python_name in self._names.classes.items():
            if python_name == type(live).__name__ and isinstance(live, Enum):
                return EnumValue(name, live.value)
            if python_name == type(live).__name__:
                fields = self._names.fields[name].items()
                found = {
                    old: self._value(vars(live)[new]) for old, new in fields if new in vars(live)
                }
                return Instance(name, found)
        raise CodeError(f"__setstate__ built a {type(live).__name__}, which cannot be saved")
