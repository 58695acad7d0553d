"""Typing all of an archive's code: every method of every module, and the classes they use."""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

from modelconv import limits
from modelconv.releases import Release
from modelconv.script.frontend import allow_list
from modelconv.script.frontend.archive import Archive, is_forked, methods_in
from modelconv.script.frontend.parser import parse_type, spelled
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, Offence, module_title, refuse
from modelconv.script.frontend.typer.context import Context, Untypable, require_small
from modelconv.script.frontend.typer.statements import type_function
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Expr, Function, ModuleCode, Program, ScriptClass
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.refused import refusal

Path = tuple[str, ...]
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_SPECIAL_METHOD = re.compile(r"__(?![gs]etstate__).*__")


class ArchiveContext(Context):
    def __init__(
        self, archive: Archive, release: Release, assigned: set[str], exemplars: Mapping[Path, Path]
    ) -> None:
        self.forks = 0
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
        self._statements = 0

    def program(self) -> Program:
        """The typed code, still in the old operators."""
        modules: dict[Path, ModuleCode] = {}
        # Submodules first, so that a deep tree needs no deep recursion.
        for path, copies in self._instances.items():
            self._copies = copies
            try:
                methods = self._all_methods(types.module_at(path))
                modules[path] = ModuleCode(self._modules[path], self._attributes(path), methods)
            except Untypable as error:
                offence = Offence(error.what, error.reason, error.line, module_title(path))
                raise refuse([offence]) from None
        named = {name: kind for name, kind in self._named_types.items() if kind}
        tuples = {name: kind for name, kind in named.items() if kind.kind is Kind.TUPLE}
        return Program(
            dict(reversed(modules.items())),
            self._classes,
            tuples,
            constants=self._archive.model.constants,
        )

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
            if match and int(match[1]) in self._archive.model.constants:
                return tree.TensorConstant(int(match[1]), types.TENSOR)
            raise Untypable(".".join(parts), "the file has no such tensor")
        found = self._archive.find(".".join(parts))
        return found if isinstance(found, ast.FunctionDef) else None

    def named_type(self, name: str) -> Type:
        if name in self._named_types:
            if kind := self._named_types[name]:
                return kind
            raise Untypable(name, "it contains itself")
        definition = self._archive.find(name)
        if not isinstance(definition, ast.ClassDef) or not _PLAIN_NAME.fullmatch(name):
            raise Untypable(name, "there is no such type")
        bases = [base.id for base in definition.bases if isinstance(base, ast.Name)]
        if bases == ["Module"]:
            return types.ANY_MODULE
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
        self._definitions[kind] = methods_in(definition.body)
        if "__init__" in self._definitions[kind]:  # it gives the fields their types
            self.method(kind, "__init__")
        self._classes[name] = ScriptClass(name, self._fields[name], self._all_methods(kind))
        return kind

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

    def member_type(self, owner: Type, name: str) -> Type:
        if owner.kind is Kind.CLASS and name in self._fields[owner.name]:
            return self._fields[owner.name][name]
        if owner.kind is Kind.MODULE:
            module = self._modules[owner.names]
            if name in module.submodules:
                return types.module_at(self._exemplars[*owner.names, name])
            if name in module.parameters or name in module.buffers:
                return types.TENSOR
            if name == "training":
                return types.BOOL
            if name in self._attributes(owner.names):
                return self._attributes(owner.names)[name]
        return super().member_type(owner, name)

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
        given = (x.annotation for x in definition.args.args[1:] if x.annotation)
        if is_forked(name) or any(types.holds_module(self.annotation(x)) for x in given):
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


def _plain(name: str) -> str:
    """A name that both outputs declare, and so must be able to spell."""
    if not _PLAIN_NAME.fullmatch(name) or keyword.iskeyword(name):
        raise Untypable(name, "it is no plain name")
    if allow_list.is_forbidden_dunder(name):
        raise Untypable(name, "it reaches Python itself")
    return name
