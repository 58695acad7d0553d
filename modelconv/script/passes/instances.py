"""The last pass: every module gets the code of its class, and the program what that needs."""

from __future__ import annotations

from collections import Counter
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
            else method.having(
                walk.rewrite_block(method.body, partial(_seen_from, path), tree.Self)
            )
            for name, method in code.methods.items()
        }
        modules[path] = replace(
            code, module=module, methods=methods, finals=upgrade.finals[module.class_name]
        )
    if upgrade.is_quantized and _places_differ(modules):
        modules = _parted(modules, upgrade)
    used = {node.index for node in walk.nodes(program) if isinstance(node, tree.TensorConstant)}
    return replace(
        program,
        modules=modules,
        helpers=helpers_of(walk.functions(program)),
        constants={index: program.constants[index] for index in sorted(used)},
        changes=tuple(tree.Change(*rule, places) for rule, places in upgrade.changes.items()),
        warnings=tuple(upgrade.warnings),
    )


def _places_differ(modules: Mapping[tuple[str, ...], ModuleCode]) -> bool:
    """Quantized code is made for each place of a shared module, with the scales there."""
    first: dict[Module, list[Block]] = {}
    for code in modules.values():
        relative = partial(_seen_from, ())
        bodies = [walk.rewrite_block(method.body, relative) for method in code.methods.values()]
        if first.setdefault(code.module, bodies) != bodies:
            return True
    return False


def _parted(
    modules: Mapping[tuple[str, ...], ModuleCode], upgrade: Upgrade
) -> dict[tuple[str, ...], ModuleCode]:
    """A module for each place. They still share their tensors, so only assignments would tell."""
    places = Counter(code.module for code in modules.values())
    for path, code in modules.items():
        members = {*code.module.parameters, *code.module.buffers, *code.module.attributes}
        if places[code.module] > 1 and members & upgrade.assigned_members:
            reason = "it has state, and its quantized inputs differ from place to place"
            upgrade.offences.append(Offence("a shared module", reason, 0, module_title(path)))
    return {path: replace(code, module=replace(code.module)) for path, code in modules.items()}


def _seen_from(path: tuple[str, ...], node: Expr) -> Expr:
    """A module under its own path, in place of its exemplar's."""
    if node.type.kind is not Kind.MODULE:
        return node
    if isinstance(node, tree.GetAttr):
        return tree.GetAttr(
            node.owner, node.name, types.module_at((*node.owner.type.names, node.name))
        )
    return replace(node, type=types.module_at(path))
