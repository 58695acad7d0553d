"""The generated module in the form that torch's exporters take, above all in its names.

They paste every name into Python source, unescaped: `class` is a syntax error there, and a name
with a quote in it would become code.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from modelconv import script
from modelconv.decompiler.generate import generate
from modelconv.decompiler.identifiers import MODULE_MEMBERS, is_identifier, unused, words
from modelconv.model import Model, Module
from modelconv.runtime.build import restore
from modelconv.runtime.memory import instantiate
from modelconv.runtime.values import map_leaves
from modelconv.script.inputs.entry import entered_by
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind, Type
from modelconv.text import printable
from modelconv.verification.converted import as_declared
from modelconv.verification.original import Subject
from modelconv.writers.options import Written

_Value = TypeVar("_Value")
_Typed = TypeVar("_Typed", bound=Expr)
# A loaded program is a GraphModule, with these members of its own.
_RESERVED = MODULE_MEMBERS | words("""
    _code _graph _guards_fn _in_spec _out_spec add_submodule code delete_all_unused_submodules
    delete_submodule graph meta print_readable recompile to_folder
""")


def _is_safe(name: str) -> bool:
    is_plain = re.fullmatch(r"[A-Za-z0-9_ |-]+", name) and not name.startswith("__")
    return bool(is_plain or is_identifier(name)) and not (
        keyword.iskeyword(name) or name in _RESERVED
    )


def _new_names(module: Module) -> dict[str, str]:
    names = [*module.parameters, *module.buffers, *module.submodules, *module.attributes]
    taken, renamed = {*names, *_RESERVED}, {}
    # Every later module has this one, which the generated code leaves out.
    for name in (x for x in names if not _is_safe(x) and x != "_is_full_backward_hook"):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "member"
        renamed[name] = unused(plain if _is_safe(plain) else f"{plain}_", taken)
        taken.add(renamed[name])
    return renamed


class SafeNames:
    """`model` is the given one with the new names, which must have no saved state left."""

    def __init__(self, model: Model) -> None:
        self._paths: dict[tuple[str, ...], tuple[str, ...]] = {}
        # By the new path of each module.
        self._names: dict[tuple[str, ...], dict[str, str]] = {}
        self._renamed: dict[Module, Module] = {}
        self.model = replace(model, root=self._module(model.root, (), ()))

    def changes(self) -> Iterator[str]:
        for path, names in self._names.items():
            for old, new in names.items():
                yield printable(
                    f"'{'.'.join((*path, old))}' is named '{new}', as torch.export needs"
                )

    def program(self, program: Program) -> Program:
        renamed, modules = dict(self.model.root.walk()), {}
        for old, code in program.modules.items():
            path = self._paths[old]
            methods = {name: self._function(method) for name, method in code.methods.items()}
            types = self._keys(code.attribute_types, path)
            modules[path] = replace(
                code, module=renamed[path], attribute_types=types, methods=methods
            )
        return replace(program, modules=modules)

    def _module(self, module: Module, old: tuple[str, ...], path: tuple[str, ...]) -> Module:
        self._paths[old] = path
        names = self._names[path] = _new_names(module)
        children = {
            name: self._module(child, (*old, name), (*path, names.get(name, name)))
            for name, child in module.submodules.items()
        }
        renamed = replace(
            module,
            parameters=self._keys(module.parameters, path),
            buffers=self._keys(module.buffers, path),
            attributes=self._keys(module.attributes, path),
            submodules=self._keys(children, path),
            order=tuple(names.get(name, name) for name in module.order),
        )
        return self._renamed.setdefault(module, renamed)  # A shared module stays one.

    def _keys(self, members: Mapping[str, _Value], path: tuple[str, ...]) -> dict[str, _Value]:
        return {self._names[path].get(name, name): value for name, value in members.items()}

    def _function(self, function: Function) -> Function:
        function = _without_clashing_parameters(function)
        return replace(function, body=self._block(walk.rewrite_block(function.body, self._read)))

    def _block(self, block: Block) -> Block:
        return tuple(walk.map_blocks(self._write(statement), self._block) for statement in block)

    def _read(self, expr: Expr) -> Expr:
        if isinstance(expr, tree.GetAttr):
            expr = replace(expr, name=self._member(expr.owner.type, expr.name))
        return self._retyped(expr)

    def _write(self, statement: Statement) -> Statement:
        if isinstance(statement, tree.SetAttr):
            return replace(statement, name=self._member(statement.owner.type, statement.name))
        if isinstance(statement, tree.Assign):
            return replace(statement, target=self._retyped(statement.target))
        return statement

    def _member(self, owner: Type, name: str) -> str:
        return self._names[owner.names].get(name, name) if owner.kind is Kind.MODULE else name

    def _retyped(self, expr: _Typed) -> _Typed:
        if expr.type.kind is not Kind.MODULE:
            return expr
        return replace(expr, type=replace(expr.type, names=self._paths[expr.type.names]))


class Decompiled:
    """`module` is never run, so it keeps the saved state."""

    def __init__(self, source: Subject) -> None:
        model, program = restore(source.model), source.program
        if model is not source.model:
            program = entered_by(script.upgrade(model), source.method)
        names = SafeNames(model)
        generated = generate(names.model, names.program(program))
        self.written = Written((*generated.changes, *names.changes()), generated.warnings)
        self.module = module = instantiate(generated)
        # Named tuples belong to the generated code, which an exported model has to do without.
        named = partial(as_declared, module.forward)
        module.register_forward_pre_hook(lambda _, arguments: named(arguments), prepend=True)
        module.register_forward_hook(lambda _, __, result: map_leaves(lambda leaf: leaf, result))


def _without_clashing_parameters(function: Function) -> Function:
    """Rename a parameter `input` beside `input_1`, which is what torch would call it."""
    names = [parameter.variable.name for parameter in function.parameters]
    clashing = [name for name in names if hasattr(builtins, name) and f"{name}_1" in names]
    if not clashing:
        return function
    taken = {x.name for step in walk.statements(function.body) for x in walk.targets(step)}
    parameters, body = list(function.parameters), function.body
    for index in map(names.index, clashing):
        old = parameters[index].variable
        new = replace(old, name=unused(f"{old.name}_0", taken, names))
        parameters[index] = replace(parameters[index], variable=new)
        body = (tree.Assign(old, new), *body)
    return replace(function, parameters=tuple(parameters), body=body)


def source_keys(model: Model) -> dict[str, str]:
    """The state_dict key in the source, by that in its export."""
    pairs = zip(SafeNames(model).model.root.state(), model.root.state(), strict=True)
    return {new: old for (new, _), (old, _) in pairs}
