"""Removing copies, tests of a rank that is known, and the branches that those tests rule out."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from modelconv.script import build, tree, walk
from modelconv.script.dead_code import remove_dead_code
from modelconv.script.tree import Block, Expr, Function, Statement
from modelconv.script.typer.fold import fold

# A round frees the variables that merged the branches which the round before removed.
_ROUNDS = 8


def simplify(function: Function) -> Function:
    for _ in range(_ROUNDS):
        simplifier = _Simplifier(function)
        function = replace(function, body=simplifier.block(function.body))
        if not simplifier.removed_branch:
            break
    return remove_dead_code(function)


class _Simplifier:
    def __init__(self, function: Function) -> None:
        statements = walk.statements(function.body)
        self._assignments = Counter(x.name for found in statements for x in walk.targets(found))
        self._copies: dict[str, Expr] = {}
        self.removed_branch = False

    def block(self, block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            statement = walk.map_expressions(statement, lambda x: walk.rewrite(x, self._node))
            match statement:
                case tree.If(tree.Const(holds), body, orelse):
                    self.removed_branch = True
                    result += self.block(body if holds else orelse)
                case tree.Assign(target, value) if self._is_copy(target, value):
                    self._copies[target.name] = value
                case _:
                    result.append(walk.map_blocks(statement, self.block))
            if result and isinstance(result[-1], tree.Return):
                break
        return tuple(result)

    def _is_copy(self, target: tree.Var, value: Expr) -> bool:
        is_fixed = isinstance(value, tree.Var) and self._assignments[value.name] <= 1
        return (
            (is_fixed or isinstance(value, tree.Const))
            and self._assignments[target.name] == 1
            and target.type == value.type
        )

    def _node(self, value: Expr) -> Expr:
        if isinstance(value, tree.Var):
            return self._copies.get(value.name, value)
        if not isinstance(value, tree.Call):
            return value
        if value.schema.name == "aten::dim" and isinstance(value["self"], tree.Var):
            rank = value["self"].type.facts.rank
            return value if rank is None else build.expression(rank)
        # Folding drops operands, so it is for those that do nothing.
        operands = (
            node for operand in walk.children(value) for node in walk.subexpressions(operand)
        )
        calls = tree.Call | tree.HelperCall | tree.MethodCall
        return value if any(isinstance(node, calls) for node in operands) else fold(value)
