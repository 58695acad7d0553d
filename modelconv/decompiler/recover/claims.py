"""Matches calls such as `relu` with the empty submodules that a trace kept of such layers."""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.decompiler.recover import stateless
from modelconv.model import Module
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Assign, Block, Statement


def claim(plan: Plan) -> None:
    for node in list(plan.nodes.values()):
        if node.methods and not node.is_list and node.layer is None and not _is_stated(plan, node):
            claims = _Claims(plan, node)
            for name, function in node.methods.items():
                node.methods[name] = replace(function, body=claims.block(function.body))


def _is_stated(plan: Plan, node: Node) -> bool:
    """Whether the file says of each child what it does."""
    return plan.states_boundaries and all(x.module.class_name for x in node.children.values())


class _Claims:
    def __init__(self, plan: Plan, node: Node) -> None:
        self._plan = plan
        self._node = node
        self._free = [child for child in node.children.values() if child.is_empty]

    def block(self, block: Block) -> Block:
        return tuple(walk.map_blocks(self._statement(each), self.block) for each in block)

    def _statement(self, statement: Statement) -> Statement:
        found = stateless.match(statement, self._node)
        if found is None or not isinstance(statement, Assign):
            return statement
        layer, operand = found
        # A call that follows this module's mode already does what a layer would.
        if layer.has_modes and layer.training is None:
            return statement
        if (child := self._child(layer, stateless.hints(statement))) is None:
            return statement
        child.layer = layer
        call = syntax.LayerCall(
            syntax.module(child.path), "forward", (operand,), statement.value.type
        )
        return Assign(statement.target, call)

    def _child(self, layer: Layer, hints: list[str]) -> Node | None:
        for hint in hints:
            named = [child for child in self._free if stateless.is_named(child, [hint])]
            for wanted in (None, layer):
                if child := next((each for each in named if each.layer == wanted), None):
                    return child
        # Dropout that is on and has no layer was meant to stay on after `.eval()`.
        if not layer.has_modes or layer.training:
            return None
        # Only a layer can be switched on again for fine-tuning.
        node = self._node
        name = unused("dropout", node.children, node.tensors, node.attributes, node.methods)
        self._free.append(self._plan.add(Node((*node.path, name), Module())))
        return self._free[-1]
