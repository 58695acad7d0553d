"""The types that an archive defines: script classes, named tuples, enums and interfaces."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Mapping

from modelconv.model import SETSTATE, Instance, parts
from modelconv.script.frontend import allow_list
from modelconv.script.frontend.archive import Archive, bases_of, methods_in
from modelconv.script.frontend.parser import dotted, spelled
from modelconv.script.frontend.typer.context import Context, Untypable, require_small
from modelconv.script.frontend.typer.statements import type_constant
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Function, ScriptClass
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_NATIVE_CLASSES = "__torch__.torch.classes."


class NamedTypes(Context):
    """The part of an archive's context that types each definition when it is first named."""

    def __init__(self, archive: Archive, narrows: bool) -> None:
        self._narrows = narrows
        self._archive = archive
        self._named_types: dict[str, Type | None] = {}
        self._fields: dict[str, dict[str, Type]] = {}
        self._classes: dict[str, ScriptClass] = {}
        self._enums: dict[str, dict[str, tree.Literal]] = {}
        self._definitions: dict[Type, dict[str, ast.FunctionDef]] = {}

    def annotation(self, node: ast.expr) -> Type:
        """A union leaves out the classes of which there can be no object."""
        kind = super().annotation(node)
        if not self.never_made or types.required(kind).kind is not Kind.UNION:
            return kind
        left = [x for x in types.alternatives(kind) if x not in self.never_made]
        return types.union(*left) if set(left) - {types.NONE} else kind

    def _is_never_made(self, name: str, methods: Mapping[str, ast.FunctionDef]) -> bool:
        """As the stand-in for a class of a library that was not installed, which only raises."""
        body = methods["__init__"].body if "__init__" in methods else []
        calls = (x.value for x in body if isinstance(x, ast.Expr) and isinstance(x.value, ast.Call))
        if not any(dotted(call.func) == ["ops", "prim", "RaiseException"] for call in calls):
            return False
        modules = [module for _, module in self._archive.model.root.walk()]
        saved = [x.value for m in modules for x in (*m.attributes.values(), m.saved_state) if x]
        objects = (part for part, _ in parts(saved) if isinstance(part, Instance))
        return all(each.class_name != name for each in objects)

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
        if self._narrows and self._is_never_made(name, self._definitions[kind]):
            self.never_made |= {kind}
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
            plain(node.targets[0].id): build.literal(type_constant(node.value, self))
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
                fields[plain(spelled(node.target.id))] = self.annotation(node.annotation)
        return fields

    def _methods_of(self, owner: Type) -> dict[str, ast.FunctionDef]:
        return self._definitions[owner]

    def _all_methods(self, owner: Type) -> dict[str, Function]:
        found = {name: self.method(owner, name) for name in self._methods_of(owner)}
        return {name: method for name, method in found.items() if isinstance(method, Function)}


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


def plain(name: str) -> str:
    """A name that both outputs declare, and so must be able to spell."""
    if not _PLAIN_NAME.fullmatch(name) or keyword.iskeyword(name):
        raise Untypable(name, "it is no plain name")
    if allow_list.is_forbidden_dunder(name):
        raise Untypable(name, "it reaches Python itself")
    return name
