"""Removing what neither reaches a result nor has an effect."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import chain

from modelconv.script.analysis.effects import must_run
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Function, Statement


def remove_dead_code(function: Function) -> Function:
    needed, read = _needed(function.body)

    def sweep(block: Block) -> Block:
        kept = (statement for statement in block if id(statement) in needed)
        return tuple(walk.map_blocks(without_result(statement), sweep) for statement in kept)

    def without_result(statement: Statement) -> Statement:
        if isinstance(statement, tree.Assign | tree.Unpack) and read.isdisjoint(
            target.name for target in walk.targets(statement)
        ):
            return tree.Evaluate(statement.value, statement.line)
        return statement

    return replace(function, body=sweep(function.body))


def _needed(body: Block) -> tuple[set[int], set[str]]:
    """The ids of the statements that an effect depends on, and the variables that they read."""
    assigning: dict[str, list[Statement]] = defaultdict(list)
    around: dict[int, tuple[Statement, ...]] = {}
    pending = []
    for statement in walk.statements(body):
        for target in walk.targets(statement):
            assigning[target.name].append(statement)
        for block in walk.blocks(statement):
            around.update((id(inner), (statement,)) for inner in block)
        is_effect = isinstance(statement, tree.SetAttr | tree.With | tree.Raise | tree.Return)
        if is_effect or any(map(must_run, walk.expressions(statement))):
            pending.append(statement)
    needed: set[int] = set()
    read: set[str] = set()
    while pending:
        statement = pending.pop()
        if id(statement) in needed:
            continue
        needed.add(id(statement))
        pending += around.get(id(statement), ())
        for node in chain.from_iterable(map(walk.variables, walk.expressions(statement))):
            if node.name not in read:
                read.add(node.name)
                pending += assigning[node.name]
    return needed, read
