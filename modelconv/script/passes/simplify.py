"""Removing copies, tests of a rank that is known, and the branches that those tests rule out."""

from __future__ import annotations

from dataclasses import replace

from modelconv.script.evaluate.fold import fold
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Statement
from modelconv.script.operators import build
from modelconv.script.passes.dead_code import remove_dead_code

# A round frees the variables that merged the branches which the round before removed.
_ROUNDS = 8


def simplify(function: Function) -> Function:
    for _ in range(_ROUNDS):
        simplifier = _Simplifier(function)
        function = replace(function, body=simplifier.renamed(simplifier.block(function.body)))
        if not simplifier.removed_branch:
            break
    return remove_dead_code(function)


class _Simplifier:
    def __init__(self, function: Function) -> None:
        self._assignments = walk.assignments(function.body)
        self._copies: dict[str, Expr] = {}
        self.removed_branch = False
        # A temporary takes the name of its copy.
        self._names = {
            found.value.name: found.target.name
            for found in walk.statements(function.body)
            if isinstance(found, tree.Assign)
            and isinstance(found.value, tree.Var)
            and found.value.name.startswith("_")
            and not found.target.name.startswith("_")
            and self._is_copy(found.target, found.value)
        }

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

    def renamed(self, block: Block) -> Block:
        def name(variable: tree.Var) -> tree.Var:
            return tree.Var(self._names.get(variable.name, variable.name), variable.type)

        return walk.rename_variables(block, name) if self._names else block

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
        folded, calls = fold(value), (tree.Call, tree.HelperCall, tree.MethodCall)
        inside = walk.subexpressions(value)[1:] if folded is not value else ()
        return value if any(isinstance(node, calls) for node in inside) else folded
