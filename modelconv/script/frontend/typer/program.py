"""Typing all of an archive's code: every method of every module, and the classes they use."""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

from modelconv import limits
from modelconv.model import SETSTATE
from modelconv.releases import Release
from modelconv.script.frontend import allow_list
from modelconv.script.frontend.archive import Archive, bases_of, is_forked, methods_in
from modelconv.script.frontend.parser import parse_type, spelled
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, Offence, module_title, refuse
from modelconv.script.frontend.typer.constants import Constants
from modelconv.script.frontend.typer.context import Context, Untypable, require_small
from modelconv.script.frontend.typer.statements import type_constant, type_function
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Expr, Function, ModuleCode, Program, ScriptClass
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.refused import refusal
from modelconv.text import printable

Path = tuple[str, ...]
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_SPECIAL_METHOD = re.compile(r"__(?!([gs]etstate|len|contains|getitem)__).*__")
_NATIVE_CLASSES = "__torch__.torch.classes."
_LAYERS = "__torch__.torch.nn.modules."


class ArchiveContext(Context):
    def __init__(
        self, archive: Archive, release: Release, assigned: set[str], exemplars: Mapping[Path, Path]
    ) -> None:
        self.forks = 0
        self.warnings: dict[str, None] = {}
        self._exemplars = exemplars
        self._instances = Counter(exemplars.values())
        # How many modules share the code that is being typed.
        self._copies = 1
        self._archive = archive
        self._release = release
        self._assigned_members = assigned
        self._modules = dict(archive.model.root.walk())
        self._attribute_types: dict[Path, dict[str, Type]] = {}
        self._definitions: dict[Type, dict[str, ast.FunctionDef]] = {}
        # None while a method is being typed.
        self._methods: dict[tuple[Type, str], Function | None] = {}
        self._named_types: dict[str, Type | None] = {}
        self._fields: dict[str, dict[str, Type]] = {}
        self._classes: dict[str, ScriptClass] = {}
        self._enums: dict[str, dict[str, tree.Literal]] = {}
        # The Final constants of each class, by its name.
        self.finals: dict[str | None, dict[str, Expr]] = {}
        self._constants = Constants(archive.model)
        self._torchs_own: set[ast.AST | None] = set()
        self._statements = 0

    def program(self) -> Program:
        """The typed code, still in the old operators."""
        modules: dict[Path, ModuleCode] = {}
        # Submodules first, so that a deep tree needs no deep recursion.
        for path in self._exemplars:
            self._copies = self._instances[path]
            try:
                self._finals(path)
                if self._copies:
                    modules[path] = self._module_code(path)
            except Untypable as error:
                offence = Offence(error.what, error.reason, error.line, module_title(path))
                raise refuse([offence]) from None
        named = {name: kind for name, kind in self._named_types.items() if kind}
        tuples = {name: kind for name, kind in named.items() if kind.kind is Kind.TUPLE}
        constants = self._archive.model.constants
        modules = dict(reversed(modules.items()))
        return Program(modules, self._classes, tuples, self._enums, constants=constants)

    def _module_code(self, path: Path) -> ModuleCode:
        module = self._modules[path]
        methods = self._all_methods(types.module_at(path))
        hooks: dict[str, tuple[str, ...]] = dict.fromkeys(allow_list.HOOK_LISTS, ())
        for node in self._archive.class_body(module):
            match node:
                case ast.Assign([ast.Name(kind)], ast.List(names)):
                    hooks[kind] = tuple(str(getattr(name, "value", "")) for name in names)
                    if not methods.keys() >= set(hooks[kind]):
                        raise Untypable(kind, "it names a hook that the class lacks")
        return ModuleCode(
            module, self._attributes(path), methods, self._finals(path), *hooks.values()
        )

    def _finals(self, path: Path) -> dict[str, Expr]:
        module = self._modules[path]
        if module.class_name not in self.finals:
            self.finals[module.class_name] = {
                spelled(node.target.id): type_constant(node.value, self)
                for node in self._archive.class_body(module)
                if isinstance(node, ast.AnnAssign)
                and isinstance(node.target, ast.Name)
                and node.value
            }
        return self.finals[module.class_name]

    def operator(self, name: str, operands: Sequence[Expr], keywords: Mapping[str, Expr]) -> Call:
        if reason := refusal(name, self._release.possible):
            raise Untypable(name, reason)
        try:
            return build.saved(self._release, name, *operands, **keywords)
        except build.Unexpressible as error:
            raise Untypable(name, str(error)) from None

    def operator_name(self, parts: list[str]) -> str | None:
        return allow_list.operator_name(parts)

    def global_value(self, parts: list[str]) -> Expr | ast.FunctionDef | None:
        if parts[0] == "CONSTANTS":
            match = re.fullmatch(r"CONSTANTS\.c([0-9]{1,12})", ".".join(parts))
            if found_constant := match and self._constants.get(int(match[1])):
                return found_constant
            raise Untypable(".".join(parts), "the file has no such constant that can be used")
        owner = ".".join(parts[:-1])
        if isinstance(enum := self._archive.find(owner), ast.ClassDef) and bases_of(enum) == [
            "Enum"
        ]:
            kind = self.named_type(owner)
            return tree.Const(parts[-1], kind) if parts[-1] in self._enums[owner] else None
        found = self._archive.find(".".join(parts))
        if parts[:4] == ["__torch__", "torch", "nn", "functional"]:
            self._torchs_own.add(found)
        return found if isinstance(found, ast.FunctionDef) else None

    def named_type(self, name: str) -> Type:
        if name in self._named_types:
            if kind := self._named_types[name]:
                return kind
            raise Untypable(name, "it contains itself")
        if name.startswith(_NATIVE_CLASSES):
            return _native_type(name.removeprefix(_NATIVE_CLASSES))
        definition = self._archive.find(name)
        if not isinstance(definition, ast.ClassDef) or not _PLAIN_NAME.fullmatch(name):
            raise Untypable(name, "there is no such type")
        bases = bases_of(definition)
        if bases in (["Module"], ["ModuleInterface"]):
            return types.ANY_MODULE
        if bases == ["Interface"]:
            return self._implementations(name, definition)
        if bases == ["Enum"]:
            self._enums[name] = self._enum_members(definition)
            kind = self._named_types[name] = Type(Kind.ENUM, name=name)
            return kind
        if bases == ["NamedTuple"]:
            self._named_types[name] = None
            fields = self._declared_fields(definition)
            del self._named_types[name]  # so that it comes after the types that it uses
            kind = Type(Kind.TUPLE, tuple(fields.values()), name, tuple(fields))
            require_small(kind)
            self._named_types[name] = kind
            return kind
        kind = self._named_types[name] = Type(Kind.CLASS, name=name)
        self._fields[name] = self._declared_fields(definition)
        methods = methods_in(definition.body).items()
        self._definitions[kind] = {
            x: y for x, y in methods if not allow_list.is_forbidden_dunder(x)
        }
        if "__init__" in self._definitions[kind]:  # it gives the fields their types
            self.method(kind, "__init__")
        found = self._classes[name] = ScriptClass(name, self._fields[name], self._all_methods(kind))
        restore = found.methods.get(SETSTATE)
        if SETSTATE in self._definitions[kind] and (not restore or len(restore.parameters) != 1):
            raise Untypable(name, "its __setstate__ does not take one state")
        return kind

    def _implementations(self, name: str, interface: ast.ClassDef) -> Type:
        """An interface of plain classes, as the union of the file's classes that fit it."""
        wanted = _signatures(interface)
        found = [
            self.named_type(other)
            for other, definition in self._archive.classes()
            if not definition.bases and wanted <= _signatures(definition)
        ]
        if not found:
            raise Untypable(name, "the file has no class with the methods of this interface")
        return types.union(*found)

    def _enum_members(self, definition: ast.ClassDef) -> dict[str, tree.Literal]:
        members = {
            _plain(node.targets[0].id): build.literal(type_constant(node.value, self))
            for node in definition.body
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        }
        if len({type(value) for value in members.values()}) != 1 or None in members.values():
            raise Untypable(definition.name, "its members are not of one type")
        return members

    def _declared_fields(self, definition: ast.ClassDef) -> dict[str, Type]:
        fields = {}
        for node in definition.body:
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                fields[_plain(spelled(node.target.id))] = self.annotation(node.annotation)
        return fields

    def _attributes(self, path: Path) -> dict[str, Type]:
        if path not in self._attribute_types:
            module = self._modules[path]
            texts = {name: attribute.type for name, attribute in module.attributes.items()}
            texts |= module.saved_state.members if module.saved_state else {}
            self._attribute_types[path] = {
                name: self._type_of_text(name, text)
                for name, text in texts.items()
                if name != "training"
            }
        return self._attribute_types[path]

    def _type_of_text(self, name: str, text: str) -> Type:
        if (node := parse_type(text)) is None:
            raise Untypable(f"attribute {name}", "its type cannot be read")
        return self.annotation(node)

    def _packed_type(self, owner: Type, name: str) -> Type | None:
        """A packed object passes for a tensor, and what holds one is only a step on the way."""
        if owner.kind not in (Kind.MODULE, Kind.OPAQUE):
            return None
        handles = self._modules[owner.names].handles
        way = (*owner.name.split("/")[1:], name)
        if way in handles or (*way, "0") in handles:
            return types.TENSOR if way in handles else types.list_of(types.TENSOR)
        is_holder = any(path[: len(way)] == way for path in handles)
        return Type(Kind.OPAQUE, (), "/".join(("packed", *way)), owner.names) if is_holder else None

    def member_type(self, owner: Type, name: str) -> Type:
        if packed := self._packed_type(owner, name):
            return packed
        if owner.kind is Kind.CLASS and name in self._fields[owner.name]:
            return self._fields[owner.name][name]
        if owner.kind is Kind.ENUM and name in ("name", "value"):
            value = next(iter(self._enums[owner.name].values()))
            return types.STR if name == "name" else build.expression(value).type
        if owner.kind is Kind.MODULE:
            module = self._modules[owner.names]
            if name in module.left_out:
                raise Untypable(f"attribute {name}", f"it {module.left_out[name]}")
            if name in module.submodules:
                return types.module_at(self._exemplars[*owner.names, name])
            if name in module.parameters or name in module.buffers:
                return types.TENSOR
            if name == "training":
                return types.BOOL
            if name in self._attributes(owner.names):
                return self._attributes(owner.names)[name]
        return super().member_type(owner, name)

    def known_member(self, owner: Type, name: str) -> Expr | None:
        if owner.kind not in (Kind.MODULE, Kind.OPAQUE):
            return None
        module = self._modules[owner.names]
        if (key := "/".join((*owner.name.split("/")[1:], name))) in module.settings:
            return self._constants.expression(module.settings[key])
        if owner.kind is Kind.OPAQUE:
            return None
        # A layer of torch's own keeps an absent weight as an Optional, which nothing fills in.
        is_absent = name in module.attributes and module.attributes[name].value is None
        if (
            is_absent
            and not self.is_assigned(name)
            and (module.class_name or "").startswith(_LAYERS)
        ):
            return build.expression(None)
        return self._finals(owner.names).get(name)

    def is_torchs_own(self, function: ast.FunctionDef) -> bool:
        return function in self._torchs_own

    def submodules(self, owner: Type) -> list[str]:
        return list(self._modules[owner.names].submodules)

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def assign_member(self, owner: Type, name: str, value: Type) -> Type:
        if owner.kind is Kind.CLASS and owner.name not in self._classes:
            return self._fields[owner.name].setdefault(_plain(name), value)
        kind = self.member_type(owner, _plain(name))
        if kind.kind is Kind.MODULE:
            raise Untypable(name, "a submodule cannot be replaced")
        return kind

    def has_undefined_tensors(self) -> bool:
        return self._release.before("1.1")

    def is_assigned(self, member: str) -> bool:
        return member in self._assigned_members

    def _methods_of(self, owner: Type) -> dict[str, ast.FunctionDef]:
        if owner not in self._definitions:
            self._definitions[owner] = self._archive.methods(self._modules[owner.names])
        return self._definitions[owner]

    def _all_methods(self, owner: Type) -> dict[str, Function]:
        found = {name: self.method(owner, name) for name in self._methods_of(owner)}
        return {name: method for name, method in found.items() if isinstance(method, Function)}

    def method(self, owner: Type, name: str) -> Function | ast.FunctionDef:
        definition = self._methods_of(owner).get(name)
        if definition is None:
            return super().method(owner, name)
        if is_forked(name):
            return definition
        declared = (definition.returns, *(x.annotation for x in definition.args.args[1:]))
        if any(types.holds_module(self.annotation(x)) for x in declared if x):
            self.warn(printable(f"{name} takes or gives a module, so only its calls are kept"))
            return definition
        if name == "__len__" and owner.kind is Kind.MODULE and self._is_container(owner):
            return definition
        if owner.kind is Kind.MODULE and _SPECIAL_METHOD.fullmatch(name):
            raise Untypable(name, "it reaches Python itself")
        if (owner, name) not in self._methods:
            self._methods[owner, _plain(name)] = None
            state = self._state_list(owner) if name == "forward" else None
            self._methods[owner, name] = type_function(definition, self, owner, state)
        if method := self._methods[owner, name]:
            return method
        raise Untypable(name, "it calls itself")

    def _is_container(self, owner: Type) -> bool:
        """Whether its `__len__` is the one that torch gives a list or dict of modules."""
        match self._methods_of(owner)["__len__"].body:
            case [ast.Return(ast.Constant(length))]:
                return length == len(self.submodules(owner))
        return False

    def _state_list(self, owner: Type) -> Expr | None:
        """The tensors that a Plan takes as its last argument."""
        keys = self._modules[owner.names].state_argument if owner.kind is Kind.MODULE else ()

        def member(holder: Expr, name: str) -> Expr:
            return tree.GetAttr(holder, name, self.member_type(holder.type, name))

        root: Expr = tree.Self(owner)
        items = tuple(reduce(member, key.split("."), root) for key in keys)
        return tree.MakeList(items, types.list_of(types.TENSOR)) if items else None

    def count_statement(self) -> None:
        self._statements += self._copies
        what = "the number of statements, with calls inlined,"
        limits.require(self._statements, limits.MAX_STATEMENTS, what, WEIGHTS_ADVICE)

    def note_fork(self) -> None:
        self.forks += self._copies


def _signatures(definition: ast.ClassDef) -> set[tuple[str, ...]]:
    return {
        (name, *(ast.dump(x.annotation) for x in method.args.args[1:] if x.annotation))
        for name, method in methods_in(definition.body).items()
    }


def _native_type(name: str) -> Type:
    if name == "profiler._RecordFunction":
        return types.INT  # a handle that nothing reads, once the profiler's calls are dropped
    library = name.partition(".")[0]
    if library in ("quantized", "rnn"):
        return types.TENSOR  # as packed weights were before 1.6
    if library in ("xnnpack", "sparse"):
        raise Untypable(name, "it holds packed weights")
    raise Untypable(name, f"it is a C++ class of another library: look for one named {library}")


def _plain(name: str) -> str:
    """A name that both outputs declare, and so must be able to spell."""
    if not _PLAIN_NAME.fullmatch(name) or keyword.iskeyword(name):
        raise Untypable(name, "it is no plain name")
    if allow_list.is_forbidden_dunder(name):
        raise Untypable(name, "it reaches Python itself")
    return name
