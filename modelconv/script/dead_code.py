"""Removing what neither reaches a result nor has an effect."""

from __future__ import annotations

import re
from dataclasses import replace

from modelconv.script import build, tree, walk
from modelconv.script.helper_library import helper
from modelconv.script.tree import Block, Expr, Function, Statement
from modelconv.script.types import NONE

# Their schemas show no effect: they write to running statistics, or draw random numbers.
_HIDDEN_EFFECTS = re.compile(r"aten::\w*(batch_norm|instance_norm|rand|bernoulli|multinomial)\w*")


def has_effect(value: Expr) -> bool:
    return any(_node_has_effect(node) for node in walk.subexpressions(value))


def _node_has_effect(node: Expr) -> bool:
    if isinstance(node, tree.Call):
        schema = node.schema
        if schema.mutates or schema.returns == NONE:
            return True
        is_evaluating = build.literal(node.get("training")) is False
        return not is_evaluating and _HIDDEN_EFFECTS.fullmatch(schema.name) is not None
    if isinstance(node, tree.HelperCall):
        return node.name.endswith("_") or any(
            isinstance(statement, tree.Raise) or any(map(has_effect, walk.expressions(statement)))
            for statement in walk.statements(helper(node.name).function.body)
        )
    return isinstance(node, tree.MethodCall)


def remove_dead_code(function: Function) -> Function:
    live: set[str] = set()

    def read(statement: Statement) -> None:
        for expr in walk.expressions(statement):
            live.update(x.name for x in walk.subexpressions(expr) if isinstance(x, tree.Var))

    def keep(statement: Statement) -> Statement | None:
        if isinstance(statement, tree.For | tree.While):
            # What one round reads, the round before must compute.
            if isinstance(statement, tree.While):
                read(statement)
            known = -1
            while known < len(live):
                known, body = len(live), sweep(statement.body)
            is_needed = body or isinstance(statement, tree.While)
            return replace(statement, body=body) if is_needed else None
        if isinstance(statement, tree.If):
            swept = walk.map_blocks(statement, sweep)
            return swept if any(walk.blocks(swept)) else None
        if isinstance(statement, tree.Assign | tree.Unpack | tree.Evaluate):
            if any(target.name in live for target in walk.targets(statement)):
                return statement
            if not has_effect(statement.value):
                return None
            return tree.Evaluate(statement.value, statement.line)
        return statement

    def sweep(block: Block) -> Block:
        kept = []
        for statement in reversed(block):
            if needed := keep(statement):
                read(needed)
                kept.append(needed)
        return tuple(reversed(kept))

    return replace(function, body=sweep(function.body))
