"""Matches calls such as `relu` with the empty submodules that a trace kept of such layers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.decompiler.recover import stateless
from modelconv.model import Module
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Block, MethodCall, Statement


def claim(plan: Plan) -> None:
    for node in list(plan.nodes.values()):
        if not node.is_list and node.layer is None and not _is_stated(plan, node):
            free = [child for child in node.children.values() if child.is_empty]
            for name, function in node.methods.items():
                body = syntax.replace_statements(function.body, partial(_claimed, plan, node, free))
                node.methods[name] = function.having(body)


def _is_stated(plan: Plan, node: Node) -> bool:
    """Whether the file says of each child what it does."""
    return plan.states_boundaries and all(x.module.class_name for x in node.children.values())


def _claimed(plan: Plan, node: Node, free: list[Node], statement: Statement) -> Block | None:
    if (found := stateless.match(statement, node)) is None:
        return None
    layer, operand = found
    # A call that follows this module's mode already does what a layer would.
    if layer.has_modes and layer.training is None:
        return None
    if (child := _named(free, layer, stateless.hints(statement))) is None:
        # Dropout that is on and has no layer was meant to stay on after `.eval()`.
        if not layer.has_modes or layer.training:
            return None
        # Only a layer can be switched on again for fine-tuning.
        name = unused("dropout", node.children, node.tensors, node.attributes, node.methods)
        free.append(child := plan.add(Node((*node.path, name), Module())))
    child.layer = layer
    return (syntax.calling_layer(statement, child.path, operand),)


def _named(free: list[Node], layer: Layer, hints: list[str]) -> Node | None:
    """The child with the most telling name that is still unused, or else this layer already."""
    options = product(hints, (None, layer), free)
    return next(
        (x for hint, y, x in options if x.layer == y and stateless.is_named(x, [hint])), None
    )


def unshare(plan: Plan) -> None:
    """Call the layer of each place, where the author put one layer without weights at several.

    A trace gives all the calls to the last place. It leaves the others empty, and moves the code
    of the modules around them outwards.
    """
    empty = {node.source_class for node in plan.nodes.values() if node.is_empty} - {""}
    shared = {x.path: x for x in plan.nodes.values() if x.source_class in empty and _is_pure(x)}
    if not (shared and plan.is_traced):
        return
    for owner in [node for node in plan.nodes.values() if "forward" in node.methods]:
        body, previous = [], owner.path
        for statement in owner.methods["forward"].body:
            call = walk.expressions(statement)[0]
            if isinstance(call, MethodCall) and (layer := shared.get(call.owner.type.names)):
                previous = _place_after(plan, owner, previous, layer).path
                own = replace(call, owner=syntax.module(previous))
                statement = walk.map_expressions(statement, lambda _, own=own: own)  # type: ignore[misc]
            elif isinstance(call, MethodCall):
                previous = call.owner.type.names
            body.append(statement)
        owner.methods["forward"] = replace(owner.methods["forward"], body=tuple(body))


def _is_pure(node: Node) -> bool:
    """Whether a copy of it does the same."""
    if node.tensors or node.attributes or node.children or node.hooks or node.original:
        return False
    uses_itself = any(syntax.modules_used(x) for f in node.methods.values() for x in f.body)
    return not (node.is_empty or uses_itself)


def _place_after(plan: Plan, owner: Node, previous: syntax.ModulePath, layer: Node) -> Node:
    """The place of the layer that is nearest to the module that was called before."""
    for depth in reversed(range(len(owner.path), len(previous))):
        parent = plan.nodes[previous[:depth]]
        names = list(parent.children)
        start = names.index(previous[depth]) + 1
        for child in map(
            parent.children.__getitem__, names[start:] + names[:start] * (not parent.is_list)
        ):
            is_copy = (child.layer, child.methods) == (layer.layer, layer.methods) and _is_pure(
                child
            )
            if child.source_class == layer.source_class and (child.is_empty or is_copy):
                if child.is_empty and not (child.hooks or child.original):
                    child.layer, child.methods = layer.layer, dict(layer.methods)
                    for end in range(len(owner.path) + 1, depth + 1):
                        plan.nodes[previous[:end]].lost_its_code = True
                return layer if child.is_empty else child
    return layer
