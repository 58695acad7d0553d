"""Runs the checked `__setstate__` methods, and takes the members that they build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum

import torch

from modelconv import script
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.generate import print_plan
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.polish import idioms
from modelconv.decompiler.polish.passes import prepare
from modelconv.errors import CodeError
from modelconv.model import (
    Attribute,
    Device,
    EnumValue,
    Instance,
    Model,
    Module,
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
    plan.change(idioms.keep_copies)
    prepare(plan)
    generated = print_plan(model, plan)
    restorer = _Restorer(generated.names, holders)
    with torch.no_grad():
        return replace(model, root=restorer.module(plan.root, instantiate(generated)))


def _title(node: Node) -> str:
    return f"the module '{printable('.'.join(node.path))}'" if node.path else "the model"


class _Restorer:
    def __init__(self, names: Names, holders: dict[Node, str]) -> None:
        self._names = names
        self._holders = holders
        self._storages: dict[tuple[str, int], tuple[Storage, torch.Tensor]] = {}

    def module(self, node: Node, live: torch.nn.Module) -> Module:
        """The module with its state restored, after its children as in the old loader."""
        submodules = {
            name: self.module(node.children[name], child)
            for name, child in live._modules.items()
            if child is not None
        }
        saved = node.module.saved_state
        if saved is None:
            return replace(node.module, submodules=submodules)
        members, mode = self._names.members[node], live.training
        state = getattr(live, members.attributes[self._holders[node]])
        try:
            getattr(live, members.methods["__setstate__"])(state)
            # What may be None need not be assigned.
            built = {
                name: getattr(live, members.attributes[name])
                if node.attribute_types[name].kind not in (Kind.NONE, Kind.OPTIONAL)
                else getattr(live, members.attributes[name], None)
                for name in saved.members
                if name in node.attribute_types
            }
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
        parameters = self._changed(node.module.parameters, live._parameters)
        buffers = self._changed(node.module.buffers, live._buffers)
        attributes = dict(node.module.attributes)
        for name, found in built.items():
            value = self._value(found)
            if isinstance(value, Tensor) and name in saved.parameters:
                parameters[name] = value
            elif isinstance(value, Tensor) and name in saved.buffers:
                buffers[name] = value
            else:
                attributes[name] = Attribute(saved.members[name], value)
        return replace(
            node.module,
            parameters=parameters,
            buffers=buffers,
            attributes=attributes,
            submodules=submodules,
            training=node.module.training if live.training == mode else live.training,
            saved_state=None,
        )

    def _changed(
        self, before: Mapping[str, Tensor], live: Mapping[str, torch.Tensor | None]
    ) -> dict[str, Tensor]:
        return {
            name: self._tensor(t) for name, t in live.items() if name in before and t is not None
        }

    def _tensor(self, live: torch.Tensor) -> Tensor:
        tensor = from_torch(live)
        # The live tensor is kept, so that no other storage can get its address.
        place = (tensor.device, live.untyped_storage().data_ptr())
        return replace(tensor, storage=self._storages.setdefault(place, (tensor.storage, live))[0])

    def _value(self, live: object) -> Value:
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
