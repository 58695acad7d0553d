"""Typing all of an archive's code: every method of every module, and the classes they use."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import reduce

from modelconv import limits
from modelconv.model import EnumValue, Instance, parts
from modelconv.releases import Release
from modelconv.script.frontend import allow_list
from modelconv.script.frontend.archive import Archive, bases_of, is_forked
from modelconv.script.frontend.parser import parse_type, spelled
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE, Offence, module_title, refuse
from modelconv.script.frontend.typer.constants import Constants
from modelconv.script.frontend.typer.context import Untypable
from modelconv.script.frontend.typer.library import Library, MustPaste
from modelconv.script.frontend.typer.named_types import NamedTypes, plain
from modelconv.script.frontend.typer.statements import type_constant, type_function
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Call, Expr, Function, ModuleCode, Program
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build, libraries
from modelconv.text import some_of

Path = tuple[str, ...]
_SPECIAL_METHOD = re.compile(r"__(?!([gs]etstate|len|contains|getitem)__).*__")
_LAYERS = "__torch__.torch.nn.modules."


class ArchiveContext(NamedTypes):
    def __init__(
        self,
        archive: Archive,
        release: Release,
        assigned: set[str],
        exemplars: Mapping[Path, Path],
        pasted: Container[str] | None = None,
    ) -> None:
        """`pasted` names the free functions that are not to stay functions; None is all."""
        super().__init__(archive, narrows=pasted is not None)
        self.forks = 0
        self.warnings: dict[str, None] = {}
        self._exemplars = exemplars
        self._instances = Counter(exemplars.values())
        # How many modules share the code that is being typed.
        self._copies = 1
        self._release = release
        self._assigned_members = assigned
        self._modules = dict(archive.model.root.walk())
        self._attribute_types: dict[Path, dict[str, Type]] = {}
        self._parsed_types: dict[str, ast.expr | None] = {}
        self._holders: dict[Type, tuple[Path, Path]] = {}
        # None while a method is being typed.
        self._methods: dict[tuple[Type, str], Function | None] = {}
        self._inlined_methods: dict[Type, set[str]] = {}
        # The Final constants of each class, by its name.
        self.finals: dict[str | None, dict[str, Expr]] = {}
        self._constants = Constants(archive.model)
        self._library = Library(self, pasted)
        self._function_names: dict[ast.FunctionDef, str] = {}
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
                self._type_objects(path)
            except Untypable as error:
                if self._narrows and (self._library.has_functions or self.never_made):
                    raise MustPaste from None  # the code may need what these have hidden
                offence = Offence(error.what, error.reason, error.line, module_title(path))
                raise refuse([offence]) from None
        self._warn_of_inlined_methods()
        named = {name: kind for name, kind in self._named_types.items() if kind}
        tuples = {name: kind for name, kind in named.items() if kind.kind is Kind.TUPLE}
        constants = self._archive.model.constants
        modules = dict(reversed(modules.items()))
        program = Program(modules, self._classes, tuples, self._enums, constants=constants)
        # The library points back here, and would keep all the parsed code from being freed.
        return vars(self).pop("_library").linked(program)  # type: ignore[no-any-return]

    def _type_objects(self, path: Path) -> None:
        """A member that is declared as Any may hold an object of a class that no code names."""
        for part, _ in parts([x.value for x in self._modules[path].attributes.values()]):
            if isinstance(part, Instance | EnumValue):
                self.named_type(part.class_name)

    def _warn_of_inlined_methods(self) -> None:
        inlined = self._inlined_methods
        if not inlined:
            return
        owners = [(path, types.module_at(like)) for path, like in self._exemplars.items()]
        owners += [((owner.name,), owner) for owner in inlined if owner.kind is not Kind.MODULE]
        paths = [(*path, name) for path, owner in owners for name in inlined.get(owner, ())]
        names = [".".join(path) for path in sorted(paths, key=lambda path: (len(path), path))]
        self.warn(
            "a method that takes or gives a module is merged into its callers, and can no longer "
            f"be called by itself: {some_of(names)}"
        )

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
        model = self._archive.model
        if reason := libraries.refusal(name, model):
            raise Untypable(name, reason)
        try:
            foreign = libraries.call(name, model, operands, keywords)
            return foreign or build.saved(self._release, name, *operands, **keywords)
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
        if not isinstance(found, ast.FunctionDef):
            return None
        self._function_names[found] = ".".join(parts)
        return found

    def call(self, function: ast.FunctionDef, operands: Sequence[Expr]) -> tree.FunctionCall | None:
        name = self._function_names.get(function)
        return self._library.call(name, function, operands) if name else None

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
        if text not in self._parsed_types:
            self._parsed_types[text] = parse_type(text)
        if (node := self._parsed_types[text]) is None:
            raise Untypable(f"attribute {name}", "its type cannot be read")
        return self.annotation(node)

    def _way(self, owner: Type, name: str) -> tuple[Path, Path]:
        """The module that has this member, and the names that lead from there to it."""
        path, way = self._holders.get(owner, (owner.names, ()))
        return path, (*way, name)

    def _packed_type(self, owner: Type, name: str) -> Type | None:
        """A packed object is typed as a tensor. A module that only held one is opaque."""
        if owner.kind is not Kind.MODULE and owner not in self._holders:
            return None
        path, way = self._way(owner, name)
        handles = self._modules[path].handles
        if way in handles or (*way, "0") in handles:
            return types.TENSOR if way in handles else types.list_of(types.TENSOR)
        if not any(place[: len(way)] == way for place in handles):
            return None
        holder = Type(Kind.OPAQUE, (), "packed weights", (*path, *way))
        self._holders[holder] = path, way
        return holder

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
        if owner.kind is not Kind.MODULE and owner not in self._holders:
            return None
        path, way = self._way(owner, name)
        if way in (module := self._modules[path]).settings:
            return self._constants.expression(module.settings[way])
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
        return self._function_names.get(function, "").startswith("__torch__.torch.nn.functional.")

    def submodules(self, owner: Type) -> list[str]:
        return list(self._modules[owner.names].submodules)

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def assign_member(self, owner: Type, name: str, value: Type) -> Type:
        if owner.kind is Kind.CLASS and owner.name not in self._classes:
            return self._fields[owner.name].setdefault(plain(name), value)
        kind = self.member_type(owner, plain(name))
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

    def method(self, owner: Type, name: str) -> Function | ast.FunctionDef:
        definition = self._methods_of(owner).get(name)
        if definition is None:
            return super().method(owner, name)
        if is_forked(name):
            return definition
        declared = (definition.returns, *(x.annotation for x in definition.args.args[1:]))
        if any(self.annotation(x).holds(Kind.MODULE) for x in declared if x):
            # A trace hands a shared layer down in this way, and no caller would know to.
            if not any(x.arg.startswith("argument_") for x in definition.args.args):
                self._inlined_methods.setdefault(owner, set()).add(name)
            return definition
        if name == "__len__" and owner.kind is Kind.MODULE and self._is_container(owner):
            return definition
        if owner.kind is Kind.MODULE and _SPECIAL_METHOD.fullmatch(name):
            raise Untypable(name, "it reaches Python itself")
        if (owner, name) not in self._methods:
            self._methods[owner, plain(name)] = None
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
