"""Removing copies, tests of a rank that is known, and the branches that those tests rule out."""

from __future__ import annotations

from typing import Any

from modelconv.script.evaluate.fold import fold
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Statement
from modelconv.script.operators import build
from modelconv.script.passes.dead_code import remove_dead_code

# A round frees the variables that merged the branches which the round before removed.
_ROUNDS = 8


def simplify(function: Function) -> Function:
    if function.is_simple:
        return function
    given: Any = function
    for _ in range(_ROUNDS):
        simplifier = _Simplifier(function)
        function = function.having(simplifier.renamed(simplifier.block(function.body)))
        if not simplifier.removed_branch:
            break
    function = remove_dead_code(function)
    given.is_simple = function is given
    return function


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
            statement = walk.map_expressions(statement, self._expression)
            if type(statement) is tree.Assign and self._is_copy(statement.target, statement.value):
                self._copies[statement.target.name] = statement.value
            elif type(statement) is tree.If and isinstance(statement.condition, tree.Const):
                self.removed_branch = True
                result += self.block(
                    statement.body if statement.condition.value else statement.orelse
                )
            else:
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

    def _expression(self, value: Expr) -> Expr:
        value = walk.substitute(value, self._copies) if self._copies else value
        return walk.rewrite(value, self._node, leaves=False)

    def _node(self, value: Expr) -> Expr:
        if not isinstance(value, tree.Call):
            return value
        if value.schema.name == "aten::dim" and isinstance(value["self"], tree.Var):
            rank = value["self"].type.facts.rank
            return value if rank is None else build.expression(rank)
        # Folding drops operands, so it is for those that do nothing.
        if (folded := fold(value)) is value:
            return value
        calls = (tree.Call, tree.HelperCall, tree.MethodCall)
        return value if any(isinstance(x, calls) for x in walk.operations(value)[1:]) else folded
