"""The evaluator on real tensors: what a model's answers are held against.

It calls each operator's overload directly, on the reader's objects, and shares nothing with the
decompiler.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cache, cmp_to_key
from typing import Any

import torch

from modelconv import model
from modelconv.errors import CodeError
from modelconv.runtime.arguments import converted
from modelconv.runtime.tensors import TensorBuilder
from modelconv.script.evaluate import plain
from modelconv.script.evaluate.machine import PYTHON_TYPES, Machine, Object, RaisedError
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Program
from modelconv.script.ir.types import ENUMS, Kind, Type

_LEAVES = {**PYTHON_TYPES, **dict.fromkeys(ENUMS, int), Kind.DEVICE: torch.device}
_DTYPES = {Kind.INT: torch.int64, Kind.BOOL: torch.bool}
# They change no answer, and their text is the file's.
SILENCED = ("aten::warn", "prim::Print", "aten::_print")
TEXTS = ("aten::str", "aten::format", "aten::percentFormat")


class Reference(Machine):
    """A model that runs, from its saved state on. It is made while the model's reader is open.

    A call raises `RaisedError` where the code raises, and torch's own errors otherwise.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._builder = TensorBuilder()
        with torch.no_grad():  # for `__setstate__`
            self.modules = {path: self.module(path) for path in _in_loading_order(program)}
        for module in self.modules.values():
            for name in module.saved:
                self.member(module, name)
        for constant in program.constants.values():
            self.loaded(constant)

    def __call__(self, *arguments: object) -> Any:
        """`forward` between the root's hooks."""
        code, root = self.program.modules[()], self.modules[()]
        given = self._arguments(code.methods["forward"], arguments)
        for name in code.pre_hooks:
            if (changed := self.call_method(root, name, [given])) is not None:
                given = changed if isinstance(changed, tuple) else (changed,)
        result = self.call_method(root, "forward", given)
        for name in code.hooks:
            if (changed := self.call_method(root, name, [given, result])) is not None:
                result = changed
        return result

    def run(self, method: str, *arguments: object) -> Any:
        """A method of the root, without hooks."""
        function = self.program.modules[()].methods[method]
        return self.call(self.modules[()], function, self._arguments(function, arguments))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The parameters and buffers themselves, so that gradients reach them."""
        return {key: value for key, value, is_state in self._members() if is_state}

    def attributes(self) -> dict[str, Any]:
        """Every other member but modules and modes, by a key like those of the state_dict."""
        return {key: value for key, value, is_state in self._members() if not is_state}

    def train(self, mode: bool = True) -> None:
        for module in self.modules.values():
            module.members["training"] = mode

    def _members(self) -> Iterator[tuple[str, Any, bool]]:
        for path, code in self.program.modules.items():
            saved, built = code.module, code.module.saved_state
            state = [*(saved.order or (*saved.parameters, *saved.buffers))]
            state += [*built.parameters, *built.buffers] if built else []
            members = self.modules[path].members
            for name in dict.fromkeys([*state, *code.attribute_types]):
                if name in members:
                    yield ".".join((*path, name)), members[name], name in state

    def _arguments(self, function: tree.Function, given: tuple[object, ...]) -> tuple[Any, ...]:
        pairs = zip(given, function.parameters[: len(given)], strict=True)
        return tuple(self._as_declared(value, x.variable.type) for value, x in pairs)

    def _as_declared(self, value: Any, kind: Type) -> Any:
        """An argument as TorchScript took it: converted, with its containers copied."""
        if value is None and kind != types.BOOL:
            return None
        kind = types.required(kind)
        match value:
            case Enum():
                return model.EnumValue(kind.name, value.value)
            case Iterable() if kind.kind is Kind.LIST:
                return [self._as_declared(item, kind.args[0]) for item in value]
            case list() | tuple() if kind.kind is Kind.TUPLE:
                return tuple(self._as_declared(*x) for x in zip(value, kind.args, strict=True))
            case Mapping() if kind.kind is Kind.DICT:
                return dict(self._as_declared(x, types.tuple_of(*kind.args)) for x in value.items())
        return converted(value, _LEAVES.get(kind.kind, Any))

    def tensor(self, saved: model.Tensor) -> torch.Tensor:
        return self._builder.tensor(saved)

    def device(self, name: str) -> torch.device:
        return torch.device(name)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def operator(self, call: Call, operands: list[Any]) -> Any:
        schema = call.schema
        if schema.name in SILENCED:
            return None
        if schema.name in ("aten::tensor", "aten::as_tensor") and "data" in schema.positions:
            return self._from_list(call, *operands)
        if schema.name == "aten::sort" and schema.overload == "any":
            return operands[0].sort(key=cmp_to_key(self._order), reverse=operands[1])
        if schema.name in TEXTS and (entry := plain.find(schema)):
            return entry(*map(self._printable, operands))
        if schema.mutates and plain.find(schema):  # torch would change a copy
            raise RaisedError(f"{call.short_name} finds no such item")
        count = sum(not argument.keyword_only for argument in schema.arguments)
        if schema.variadic:
            count = len(operands)
        names = (argument.name for argument in schema.arguments[count:])
        named = dict(zip(names, operands[count:], strict=True))
        return _overload(schema.name, schema.overload)(*operands[:count], **named)

    def _order(self, left: Any, right: Any) -> int:
        """Objects have their own `__lt__`. Sorting only asks whether this is negative."""
        if isinstance(left, Object):
            return -1 if self.call_method(left, "__lt__", [right]) else 0
        return -1 if left < right else 0

    def _printable(self, value: Any) -> Any:
        """`value` with each part that is no plain value as its text."""
        match value:
            case list() | tuple():
                return type(value)(map(self._printable, value))
            case dict():
                return dict(map(self._printable, value.items()))
            case model.EnumValue(class_name=name):
                return f"Enum<{name.rpartition('.')[2]}.{self.member(value, 'name')}>"
            case torch.Tensor():  # only the script interpreter reaches libtorch's printer
                return torch._C.CompilationUnit("def text(x):\n  return str(x)\n").text(value)
        return value if isinstance(value, int | float | complex) else str(value)

    def _from_list(self, call: Call, data: Any, dtype: Any, device: Any, grad: bool = False) -> Any:
        """torch.ops cannot take a list whose type the schema leaves open."""
        kind = call["data"].type
        if kind.kind is not Kind.LIST:
            return _overload("aten::as_tensor", "")(data, dtype=dtype, device=device)
        wanted = _DTYPES.get(types.innermost(kind).kind)
        made = torch.tensor(data, dtype=wanted, device=device)
        if dtype is not None:
            made = made.to(getattr(torch, ENUMS[Kind.DTYPE][dtype]))
        return made.requires_grad_(grad)


def _in_loading_order(program: Program, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """torch's loader restores a module's children in their order, and then the module."""
    for name in program.modules[path].module.submodules:
        yield from _in_loading_order(program, (*path, name))
    yield path


@cache
def _overload(name: str, overload: str) -> Callable[..., Any]:
    namespace, _, name = name.partition("::")
    if namespace == "torchvision":
        try:
            importlib.import_module("torchvision")  # which registers its operators
        except ModuleNotFoundError:
            cause = "its code calls operators of torchvision, which is not installed"
            raise CodeError(cause, "Install the torchvision that goes with your torch.") from None
    found: Callable[..., Any] = getattr(
        getattr(getattr(torch.ops, namespace), name), overload or "default"
    )
    return found
