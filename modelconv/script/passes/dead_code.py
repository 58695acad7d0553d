"""Removing what neither reaches a result nor has an effect."""

from __future__ import annotations

from collections import defaultdict

from modelconv.script.analysis.effects import acts
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Function, Statement

_ASSIGNS = (tree.Assign, tree.Unpack)


def remove_dead_code(function: Function) -> Function:
    return function.having(_swept(*_needed(function.body), function.body))


def _swept(needed: set[int], read: set[str], block: Block) -> Block:
    kept: list[Statement] = []
    for statement in block:
        if id(statement) not in needed:
            continue
        if isinstance(statement, _ASSIGNS) and read.isdisjoint(walk.assigned((statement,))):
            statement = tree.Evaluate(statement.value, statement.line)
        kept.append(walk.map_blocks(statement, lambda inner: _swept(needed, read, inner)))
    return tuple(kept)


def _needed(body: Block) -> tuple[set[int], set[str]]:
    """The ids of the statements that an effect depends on, and the variables that they read."""
    statements = walk.statements(body)
    assigning: dict[str, list[Statement]] = defaultdict(list)
    around: dict[int, tuple[Statement, ...]] = {}
    for statement in statements:
        for target in walk.targets(statement):
            assigning[target.name].append(statement)
        for block in walk.blocks(statement):
            around.update(dict.fromkeys(map(id, block), (statement,)))
    needed: set[int] = set()
    read: set[str] = set()
    # From the end, most statements are needed before anyone asks for their effects.
    for last in reversed(statements):
        if id(last) in needed or not (acts(last) or type(last) is tree.Return):
            continue
        pending = [last]
        while pending:
            if id(statement := pending.pop()) in needed:
                continue
            needed.add(id(statement))
            pending += around.get(id(statement), ())
            for expr in walk.expressions(statement):
                for variable in walk.variables(expr):
                    if variable.name not in read:
                        read.add(variable.name)
                        pending += assigning[variable.name]
    return needed, read
