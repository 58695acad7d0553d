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
from modelconv.script.ir.tree import Block, Statement


def claim(plan: Plan) -> None:
    for node in list(plan.nodes.values()):
        if not node.is_list and node.layer is None and not _is_stated(plan, node):
            free = [child for child in node.children.values() if child.is_empty]
            for name, function in node.methods.items():
                body = syntax.replace_statements(function.body, partial(_claimed, plan, node, free))
                node.methods[name] = replace(function, body=body)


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
