"""The last pass: every module gets the code of its class, and the program what that needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from modelconv.model import Module
from modelconv.script.frontend.refusals import Offence, module_title
from modelconv.script.frontend.typer.helper_library import helpers_of
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Expr, ModuleCode, Program
from modelconv.script.ir.types import Kind
from modelconv.script.passes.site import Upgrade


def instantiate(program: Program, upgrade: Upgrade) -> Program:
    modules = {}
    for path, module in upgrade.model.root.walk():
        code = program.modules[upgrade.exemplars[path]]
        is_unique = all(upgrade.exemplars[inner] == inner for inner, _ in module.walk(path))
        methods = {
            name: method
            if is_unique
            else replace(method, body=walk.rewrite_block(method.body, partial(_seen_from, path)))
            for name, method in code.methods.items()
        }
        modules[path] = replace(
            code, module=module, methods=methods, finals=upgrade.finals[module.class_name]
        )
    if upgrade.is_quantized:
        _check_shared(modules, upgrade)
    used = {node.index for node in walk.nodes(program) if isinstance(node, tree.TensorConstant)}
    return replace(
        program,
        modules=modules,
        helpers=helpers_of(walk.functions(program)),
        constants={index: program.constants[index] for index in sorted(used)},
        changes=tuple(tree.Change(*rule, places) for rule, places in upgrade.changes.items()),
        warnings=tuple(upgrade.warnings),
    )


def _check_shared(modules: Mapping[tuple[str, ...], ModuleCode], upgrade: Upgrade) -> None:
    """Quantized code is made for each place of a module, and one object can have only one."""
    first: dict[Module, list[Block]] = {}
    for path, code in modules.items():
        relative = partial(_seen_from, ())
        bodies = [walk.rewrite_block(method.body, relative) for method in code.methods.values()]
        if first.setdefault(code.module, bodies) != bodies:
            reason = "it is also held under another name, and given other scales there"
            upgrade.offences.append(Offence("a shared module", reason, 0, module_title(path)))


def _seen_from(path: tuple[str, ...], node: Expr) -> Expr:
    """A module under its own path, in place of its exemplar's."""
    if node.type.kind is not Kind.MODULE:
        return node
    own = (*node.owner.type.names, node.name) if isinstance(node, tree.GetAttr) else path
    return replace(node, type=types.module_at(own))
