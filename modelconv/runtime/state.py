"""Runs the checked `__setstate__` methods on the evaluator, and takes the members they build."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from modelconv import script
from modelconv.errors import CodeError
from modelconv.model import (
    SETSTATE,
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
from modelconv.runtime.reference import Reference
from modelconv.runtime.tensors import from_torch
from modelconv.script.evaluate.machine import Object, OutOfBudgetError, RaisedError
from modelconv.script.ir.tree import Program
from modelconv.script.ir.types import Kind
from modelconv.text import printable

Path = tuple[str, ...]
_FAILURES = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def restore(model: Model) -> Model:
    restorer = _Restorer(script.upgrade(model))
    return replace(model, root=restorer.described(restorer.modules[()]))


def _title(path: Path) -> str:
    return f"the module '{printable('.'.join(path))}'" if path else "the model"


class _Restorer(Reference):
    """Restores the model as it is made, and then describes it again as a reader would."""

    def __init__(self, program: Program) -> None:
        self._storages: dict[tuple[str, int], tuple[Storage, torch.Tensor]] = {}
        # By id, with the live object, which keeps its id from being used again.
        self._described: dict[int, tuple[object, Any]] = {}
        self._restoring: Path = ()
        for path, code in program.modules.items():
            method = code.methods.get(SETSTATE)
            if code.module.saved_state and (not method or len(method.parameters) != 1):
                raise CodeError(f"{_title(path)} has a saved state and no {SETSTATE} that takes it")
        try:
            super().__init__(program)
        except (RaisedError, OutOfBudgetError, *_FAILURES) as error:
            reason = printable(str(error).partition("\n")[0]) or "its calls are nested too deeply"
            raise CodeError(f"{SETSTATE} of {_title(self._restoring)} failed: {reason}") from error

    def module(self, path: Path) -> Object:
        outer, self._restoring = self._restoring, path
        live, code = super().module(path), self.program.modules[path]
        for name in code.module.saved_state.members if code.module.saved_state else ():
            kind = code.attribute_types.get(name)
            if kind and kind.kind not in (Kind.NONE, Kind.OPTIONAL):
                self.member(live, name)  # raises if it was not assigned
        self._restoring = outer
        return live

    def _module(self, path: Path, members: dict[str, Any]) -> Module:
        old = self.program.modules[path].module
        saved = old.saved_state or SavedState(None, {})
        parameters = {x: self._weight(y, members[x]) for x, y in old.parameters.items()}
        buffers = {x: self._weight(y, members[x]) for x, y in old.buffers.items()}
        texts = {name: attribute.type for name, attribute in old.attributes.items()}
        attributes = {}
        for name, text in {**texts, **saved.members}.items():
            value = self.described(members.get(name))
            if isinstance(value, Tensor) and name in saved.parameters:
                parameters[name] = value
            elif isinstance(value, Tensor) and name in saved.buffers:
                buffers[name] = value
            else:
                attributes[name] = Attribute(text, value)
        is_mode_kept = members["training"] == (old.training is not False)
        return replace(
            old,
            parameters=parameters,
            buffers=buffers,
            attributes=attributes,
            submodules={name: self.described(members[name]) for name in old.submodules},
            training=old.training if is_mode_kept else members["training"],
            saved_state=None,
        )

    def _weight(self, old: Tensor, live: torch.Tensor) -> Any:
        tensor = replace(self._tensor(live), saved_device=old.saved_device)
        return self._described.setdefault(id(live), (live, tensor))[1]

    def _tensor(self, live: torch.Tensor) -> Tensor:
        if live.layout is not torch.strided:
            csr = "crow_indices", "col_indices", "values"
            names = ("_indices", "_values") if live.is_sparse else csr
            parts = {x.lstrip("_"): self._tensor(getattr(live.detach(), x)()) for x in names}
            sparse = Sparse(str(live.layout).removeprefix("torch."), parts)
            whole = replace(parts["values"], shape=tuple(live.shape), strides=(0,) * live.dim())
            return replace(whole, requires_grad=live.requires_grad, sparse=sparse)
        tensor = from_torch(live)
        # The live tensor is kept, so that no other storage can get its address.
        place = (tensor.device, live.untyped_storage().data_ptr())
        return replace(tensor, storage=self._storages.setdefault(place, (tensor.storage, live))[0])

    def described(self, live: object) -> Any:
        """A module or a value as it is now. What is one object stays one."""
        if id(live) not in self._described:
            self._described[id(live)] = live, self._description(live)
        return self._described[id(live)][1]

    def _description(self, live: object) -> Value | Module:
        match live:
            case None | bool() | int() | float() | complex() | str() | EnumValue():
                return live
            case torch.Tensor():
                return self._tensor(live)
            case torch.device():
                return Device(str(live))
            case list():
                return [self.described(item) for item in live]
            case tuple():
                return tuple(self.described(item) for item in live)
            case dict():
                return {self.described(key): self.described(item) for key, item in live.items()}
            case Object(kind, members) if kind.kind is Kind.MODULE:
                return self._module(kind.names, members)
            case Object(kind, members):
                names = (x for x in self.program.classes[kind.name].fields if x in members)
                return Instance(kind.name, {name: self.described(members[name]) for name in names})
        raise CodeError(f"{SETSTATE} built a {type(live).__name__}, which cannot be saved")
