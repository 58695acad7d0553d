"""Evaluates the `__setstate__` of a quantized layer, which copies settings and packs weights."""

from __future__ import annotations

import ast
import re
from copy import copy
from typing import Any

from modelconv.errors import CodeError
from modelconv.model import SETSTATE, Device, Instance, Model, Module, SavedState, Source
from modelconv.releases import Release, Releases
from modelconv.script.evaluate.machine import Machine, Object, OutOfBudgetError, RaisedError
from modelconv.script.frontend.allow_list import Check
from modelconv.script.frontend.archive import Archive
from modelconv.script.frontend.refusals import refuse
from modelconv.script.frontend.typer.program import ArchiveContext
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Program
from modelconv.script.quantization.unpack.saved_code import member
from modelconv.tensors.prepacked import Packed, conv, layer

_BUDGET = 20_000


def members_built(module: Module, saved: SavedState, archive: Archive) -> dict[str, Any] | None:
    """What the method assigns. None if it computes with tensors other than to pack them."""
    built = Object(types.module_at(()))
    try:
        machine = _Packer(_typed(module, saved, archive), _BUDGET)
        machine.call_method(built, SETSTATE, [machine.loaded(saved.value)])
    except (CodeError, OutOfBudgetError, RaisedError, LookupError, TypeError, ValueError):
        return None
    return built.members


def _typed(module: Module, saved: SavedState, archive: Archive) -> Program:
    """Only `__setstate__` with the methods and members it names, as weights outlive other code."""
    others = archive.methods(module)
    needed: list[ast.stmt] = []
    names = [SETSTATE]
    for name in names:
        if method := others.pop(name, None):
            needed.append(method := copy(method))
            method.body = [node for node in method.body if not _sets_overloads(node)]
            names += filter(None, map(member, ast.walk(method)))
    declared = {name: x.type for name, x in module.attributes.items()} | dict(saved.members)
    named = SavedState(None, {name: declared[name] for name in names if name in declared})
    code = Source(SETSTATE, lambda: "", restated=ast.Module(needed, []))
    root = Module(module.parameters, module.buffers, code=code, saved_state=named)
    alone = Archive(Model(root, releases=archive.model.releases))
    if (check := Check(alone)).offences:
        raise refuse(check.offences)
    release = Release(archive.model.releases or Releases.of("1.2"))
    return ArchiveContext(alone, release, check.assigned_members, {(): ()}).program()


def _sets_overloads(node: ast.stmt) -> bool:
    """The LSTM of 1.3 restores this member, which nothing reads and the allow-list refuses."""
    return isinstance(node, ast.Assign) and member(node.targets[0]) == "__overloads__"


class _Packer(Machine):
    """Its tensors are the reader's, and its only operators are those that pack them."""

    def loaded(self, saved: object) -> Any:
        return saved if isinstance(saved, Instance | Device) else super().loaded(saved)

    def operator(self, call: Call, operands: list[Any]) -> Packed:
        name = call.schema.name.removeprefix("quantized::")
        if name in ("linear_prepack", "fbgemm_linear_prepack", "linear_prepack_fp16"):
            return layer("linear", *operands, half=name.endswith("fp16"))
        if name == "embedding_bag_prepack":
            return layer("embedding", *operands)
        if name == "fbgemm_conv_prepack":
            return conv(operands[0], None, operands[1:])
        if re.fullmatch(r"conv(_transpose)?([123]d)?_prepack", name):
            return conv(operands[0], operands[1], operands[2:])
        raise RaisedError(f"{name} packs no weights")
