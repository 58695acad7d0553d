"""Replaces calls of small methods with their bodies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, Statement, Var

# A file could nest its calls so that the copies multiply.
_MAX_COPIED_STATEMENTS = 20_000


def inline_calls(plan: Plan, wanted: Callable[[Node, str], bool]) -> None:
    """Inline each `wanted` method that returns only at its end."""
    copied = 0

    def expand(statement: Statement) -> Block | None:
        nonlocal copied
        is_plain = isinstance(statement, Assign | tree.Unpack | tree.Evaluate | tree.Return)
        callee = _callee(plan, walk.expressions(statement)[0], wanted) if is_plain else None
        if callee is None or copied > _MAX_COPIED_STATEMENTS:
            return None
        copied += len(walk.statements(callee.body))
        return syntax.replace_statements(_copy(plan, callee, statement), expand)

    plan.replace_statements(expand)


def _callee(plan: Plan, call: Expr, wanted: Callable[[Node, str], bool]) -> Function | None:
    if type(call) is not tree.MethodCall or (path := syntax.path_of(call.owner)) is None:
        return None
    node = plan.nodes[path]
    if call.name not in node.methods or not wanted(node, call.name):
        return None
    function = node.methods[call.name]
    returns = [each for each in walk.statements(function.body) if isinstance(each, tree.Return)]
    return function if len(returns) == 1 and returns[0] is function.body[-1] else None


def _copy(plan: Plan, callee: Function, statement: Statement) -> Block:
    names: dict[str, str] = {}

    def fresh(variable: Var) -> Var:
        if variable.name not in names:
            names[variable.name] = plan.temporary(variable.type, variable.name).name
        return replace(variable, name=names[variable.name])

    operands = walk.children(walk.expressions(statement)[0])[1:]
    given = zip(callee.parameters, operands, strict=True)
    arguments = [Assign(fresh(parameter.variable), operand) for parameter, operand in given]
    *body, last = walk.rename_variables(callee.body, fresh)
    result = walk.expressions(last)[0]
    return (*arguments, *body, walk.map_expressions(statement, lambda _: result))
