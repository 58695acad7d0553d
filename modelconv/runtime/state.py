"""Runs the checked `__setstate__` methods on the evaluator, and takes the members they build."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from modelconv import script
from modelconv.errors import CodeError
from modelconv.model import (
    SETSTATE,
    Attribute,
    Instance,
    Model,
    Module,
    SavedState,
    Tensor,
)
from modelconv.runtime.describing import Describer
from modelconv.runtime.reference import Reference
from modelconv.script.evaluate.machine import Object, OutOfBudgetError, RaisedError
from modelconv.script.ir.tree import Program
from modelconv.script.ir.types import Kind
from modelconv.text import printable

Path = tuple[str, ...]
_FAILURES = (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError)


def restore(model: Model) -> Model:
    restorer = _Restorer(script.upgrade(model))
    return replace(model, root=restorer.describer.value(restorer.modules[()]))


def _title(path: Path) -> str:
    return f"the module '{printable('.'.join(path))}'" if path else "the model"


class _Restorer(Reference):
    """Restores the model as it is made, and then describes it again as a reader would."""

    def __init__(self, program: Program) -> None:
        self.describer = Describer(self._object)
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
        parameters = {x: self.describer.weight(y, members[x]) for x, y in old.parameters.items()}
        buffers = {x: self.describer.weight(y, members[x]) for x, y in old.buffers.items()}
        texts = {name: attribute.type for name, attribute in old.attributes.items()}
        attributes = {}
        for name, text in {**texts, **saved.members}.items():
            value = self.describer.value(members.get(name))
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
            submodules={name: self.describer.value(members[name]) for name in old.submodules},
            training=old.training if is_mode_kept else members["training"],
            saved_state=None,
        )

    def _object(self, live: object) -> Any:
        match live:
            case Object(kind, members) if kind.kind is Kind.MODULE:
                return self._module(kind.names, members)
            case Object(kind, members):
                names = (x for x in self.program.classes[kind.name].fields if x in members)
                return Instance(kind.name, {x: self.describer.value(members[x]) for x in names})
        raise CodeError(f"{SETSTATE} built a {type(live).__name__}, which cannot be saved")
