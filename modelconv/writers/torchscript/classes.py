"""The classes of a TorchScript archive, and the objects of them that `data.pkl` holds."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from modelconv.errors import DamagedError, UnsupportedError
from modelconv.model import SETSTATE, Device, EnumValue, Instance, Module, Tensor, Value, type_of
from modelconv.script.evaluate.machine import PYTHON_TYPES
from modelconv.script.frontend.allow_list import HOOK_LISTS
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, module_title
from modelconv.script.ir.tree import Const, Expr, Function, MakeTuple, ModuleCode, Program
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.passes.devices import anchor
from modelconv.writers.pickler import Stateful, Tagged
from modelconv.writers.torchscript.printer import (
    HELPERS,
    Printer,
    class_name,
    is_plain,
    member,
    string,
    type_text,
)

_MODULES = "__torch__.modelconv.modules"
_STATE_METHODS = {"__getstate__": "_saved_getstate", "__setstate__": "_saved_setstate"}
_PYTHON_TYPES: dict[Kind, tuple[type, ...]] = {
    **{kind: (python,) for kind, python in PYTHON_TYPES.items()},
    Kind.TENSOR: (Tensor,),
    Kind.NUMBER: (int, float),
    Kind.DEVICE: (Device,),
}

Path = tuple[str, ...]


class Classes:
    def __init__(self, program: Program, is_checkpoint: bool) -> None:
        self._program = program
        self._is_checkpoint = is_checkpoint
        self._modules: dict[Module, tuple[str, object]] = {}
        self._constants = {index: number for number, index in enumerate(program.constants)}
        self._files: dict[str, list[str]] = defaultdict(list)
        # The name of each module class by its text, so that equal modules share one.
        self._module_classes: dict[str, str] = {}
        self._values: dict[int, object] = {}
        for name, helper in program.helpers.items():
            self._add(f"{HELPERS}.{name}", Printer({}).function(helper.function, is_method=False))
        for name, kind in program.named_tuples.items():
            self._add_class(
                name, "(NamedTuple)", _fields(dict(zip(kind.names, kind.args, strict=True)))
            )
        for name, members in program.enums.items():
            values = (Printer({}).expression(build.expression(value)) for value in members.values())
            self._add_class(name, "(Enum)", list(map("{} = {}".format, members, values)))
        for name, found in program.classes.items():
            methods = self._methods(found.methods, (), None)
            self._add_class(name, "", [*_fields(found.fields), *methods])
        for name, function in program.functions.items():
            self._add(name, Printer({}).function(function, False, name.rpartition(".")[2]))
        self.root = self._module(())[1]

    def records(self) -> Iterator[tuple[str, bytes]]:
        for qualifier, lines in self._files.items():
            yield f"code/{qualifier.replace('.', '/')}.py", "\n".join([*lines, ""]).encode()

    def _add(self, name: str, lines: Iterable[str]) -> None:
        self._files[class_name(name).rpartition(".")[0]] += lines

    def _add_class(self, name: str, base: str, body: list[str]) -> None:
        head = f"class {name.rpartition('.')[2]}{base}:"
        self._add(name, [head, *(f"  {line}" for line in body or ["pass"])])

    def _methods(
        self, methods: Mapping[str, Function], path: Path, module: Module | None
    ) -> Iterator[str]:
        for name, method in methods.items():
            printer = Printer(self._constants, anchor(method, path, module))
            renamed = _STATE_METHODS.get(name, name) if module else name
            yield from printer.function(method, is_method=True, name=renamed)

    def _module(self, path: Path) -> tuple[str, object]:
        """The class of a module, and its object."""
        code = self._program.modules[path]
        if code.module not in self._modules:
            self._modules[code.module] = self._new_module(code, path)
        return self._modules[code.module]

    def _new_module(self, code: ModuleCode, path: Path) -> tuple[str, object]:
        module = code.module
        stored: dict[str, tuple[str, object]] = {}
        # `torch::load` takes each member of an optimizer's state for an entry, so none is added.
        if module.training is not None or not (self._is_checkpoint and module.class_name):
            # A file that does not record the mode loaded as training.
            stored["training"] = "bool", module.training is not False
        for name, tensor in {**module.parameters, **module.buffers}.items():
            stored[name] = "Tensor", tensor
        for name, attribute in module.attributes.items():
            kind = code.attribute_types[name]
            stored[name] = type_text(kind), self._value(attribute.value, kind, name)
        for name in module.submodules:
            stored[name] = self._module((*path, name))
        declared = {name: text for name, (text, _) in stored.items()}
        declared |= {name: type_text(kind) for name, kind in code.attribute_types.items()}
        saved = module.saved_state
        parameters = [*module.parameters, *(saved.parameters if saved else ())]
        buffers = [*module.buffers, *(saved.buffers if saved else ())]
        body = [
            f"__parameters__ = [{', '.join(map(string, parameters))}]",
            f"__buffers__ = [{', '.join(map(string, buffers))}]",
            *(_declaration(name, text) for name, text in declared.items()),
            *self._class_constants(code),
            *self._methods(code.methods, path, module),
        ]
        values = {name: value for name, (_, value) in stored.items()}
        if not saved:
            name = self._module_class(path, body)
            return name, Instance(name, values)  # type: ignore[arg-type]
        state_type = _state_type(code, path)
        kept = {name: declared[name] for name in stored}
        name = self._module_class(path, [*body, *_state_methods(kept, state_type, path)])
        state = self._value(saved.value, state_type, "the saved state")
        return name, Stateful(name, (state, *values.values()))

    def _class_constants(self, code: ModuleCode) -> Iterator[str]:
        for kind, names in zip(HOOK_LISTS, (code.pre_hooks, code.hooks), strict=True):
            if names:
                yield f"{kind} = [{', '.join(map(string, names))}]"
        for name, value in code.finals.items():
            if is_plain(name) and _is_literal(value):
                yield f"{name} : Final[{type_text(value.type)}] = {Printer({}).expression(value)}"

    def _module_class(self, path: Path, body: list[str]) -> str:
        saved = (self._program.modules[path].module.class_name or "").rpartition(".")[2]
        text = "\n".join([saved, *body])
        if text not in self._module_classes:
            title = re.sub(r"[^A-Za-z]", "", path[-1].title())[:40] if path else "Model"
            number = len(self._module_classes)
            name = f"{_MODULES}.{title or 'Layer'}{f'_{number}' if path else ''}"
            if is_plain(saved):  # callers read it as `original_name`
                name = f"{_MODULES}.___torch_mangle_{number}.{saved}"
            self._module_classes[text] = name
            self._add_class(name, "(Module)", body)
        return self._module_classes[text]

    def _value(self, value: Value, kind: Type, name: str) -> object:
        """`value` with the type tags that the loader needs. A wrong type could crash it."""
        if kind.kind is Kind.OPTIONAL:
            return None if value is None else self._value(value, kind.args[0], name)
        if type(value) in _PYTHON_TYPES.get(kind.kind, ()):
            return value
        made = self._compound(value, kind, name)
        is_mutable = isinstance(value, list | dict | Instance)
        return self._values.setdefault(id(value), made) if is_mutable else made

    def _compound(self, value: Value, kind: Type, name: str) -> object:
        def typed(item: Value, wanted: Type) -> object:
            return self._value(item, wanted, name)

        match kind.kind, value:
            case Kind.LIST, list():
                return Tagged([typed(item, kind.args[0]) for item in value], type_text(kind))
            case Kind.DICT, dict():
                items = {typed(k, kind.args[0]): typed(v, kind.args[1]) for k, v in value.items()}
                return Tagged(items, type_text(kind))
            case Kind.TUPLE, tuple() if len(value) == len(kind.args):
                return tuple(map(typed, value, kind.args))
            case Kind.ENUM, EnumValue() if value.value in self._program.enums[kind.name].values():
                return EnumValue(kind.name, value.value)
            case Kind.ANY, list():
                return Tagged([typed(item, kind) for item in value], type_of(value))
            case Kind.ANY, dict():
                return Tagged({x: typed(y, kind) for x, y in value.items()}, type_of(value))
            case Kind.ANY, tuple():
                return tuple(typed(item, kind) for item in value)
            case Kind.ANY, Instance(found):
                return typed(value, Type(Kind.CLASS, name=found))
            case Kind.ANY, _:
                return value
            case Kind.UNION, _:
                for alternative in kind.args:
                    with suppress(DamagedError):
                        return typed(value, alternative)
            case Kind.CLASS, Instance(found, fields) if found == kind.name and SETSTATE in fields:
                state = typed(fields[SETSTATE], self._program.classes[found].state_type)
                return Stateful(class_name(found), state)
            case Kind.CLASS, Instance() if value.class_name == kind.name:
                wanted = self._program.classes[kind.name].fields
                if set(wanted) == set(value.fields):
                    made = {key: typed(value.fields[key], item) for key, item in wanted.items()}
                    return Instance(class_name(kind.name), made)  # type: ignore[arg-type]
        raise DamagedError(f"the value of {name!r} is not of its type, {kind}", WEIGHTS_ADVICE)


def _is_literal(value: Expr) -> bool:
    """Whether torch's loader takes it as the value of a Final."""
    if isinstance(value, MakeTuple):
        return not value.type.name and all(map(_is_literal, value.items))
    plain = isinstance(value, Const) and value.type.kind in (Kind.INT, Kind.BOOL, Kind.STR)
    return plain or (isinstance(found := build.literal(value), float) and math.isfinite(found))


def _declaration(name: str, kind: str) -> str:
    return f"{name} : {kind}" if is_plain(name) else f"__annotations__[{string(name)}] = {kind}"


def _fields(fields: Mapping[str, Type]) -> list[str]:
    return [f"{name} : {type_text(kind)}" for name, kind in fields.items()]


def _state_type(code: ModuleCode, path: Path) -> Type:
    restore = code.methods.get("__setstate__")
    if restore is None or len(restore.parameters) != 1 or "__getstate__" not in code.methods:
        raise DamagedError(f"{module_title(path)} has a saved state and no method to restore it")
    return restore.parameters[0].variable.type


def _state_methods(kept: Mapping[str, str], state: Type, path: Path) -> Iterator[str]:
    """Today `__setstate__` must restore every member, where the saved one restored attributes."""
    if odd := [name for name in kept if not is_plain(name)]:
        cause = f"{module_title(path)} has both a __setstate__ and a member named {odd[0]!r}"
        raise UnsupportedError(cause, "TorchScript cannot restore that. Use --to python.")
    kind = f"Tuple[{', '.join([type_text(state), *kept.values()])}]"
    members = ", ".join(member("self", name) for name in kept)
    yield f"def __getstate__(self) -> {kind}:"
    yield f"  return ((self).{_STATE_METHODS['__getstate__']}(), {members})"
    yield f"def __setstate__(self, state: {kind}) -> NoneType:"
    yield from (f"  self.{name} = (state)[{index}]" for index, name in enumerate(kept, 1))
    yield f"  (self).{_STATE_METHODS['__setstate__']}((state)[0])"
    yield "  return None"
