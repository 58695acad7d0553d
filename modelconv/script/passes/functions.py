"""Noting on each call of a free function what that does, for the analyses of the caller."""

from __future__ import annotations

from dataclasses import replace

from modelconv.script.analysis.aliases import Aliases
from modelconv.script.analysis.effects import acts
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Expr, Function, FunctionCall, Program
from modelconv.script.passes.site import Upgrade


def describe_calls(program: Program, upgrade: Upgrade) -> Program:
    described: dict[str, FunctionCall] = {}

    def describe(call: Expr) -> Expr:
        if not isinstance(call, FunctionCall):
            return call
        if call.name not in described:
            function = walk.rewrite_calls(program.functions[call.name], describe)
            described[call.name] = _described(call, function)
        return replace(described[call.name], operands=call.operands)

    return walk.map_functions(program, lambda _, function: walk.rewrite_calls(function, describe))


def _described(call: FunctionCall, function: Function) -> FunctionCall:
    aliases, statements = Aliases(function), walk.statements(function.body)
    parameters = [parameter.variable for parameter in function.parameters]
    given = {group for parameter in parameters for group in aliases.groups(parameter)}
    results = [x.value for x in statements if isinstance(x, tree.Return)]
    # An object's fields are reached by their names, apart from the object.
    has_objects = any(x.type.holds(types.Kind.CLASS, types.Kind.ANY) for x in parameters)
    has_effect = any(map(acts, statements))
    return replace(
        call,
        acts=has_effect,
        writes=has_effect and (has_objects or any(map(aliases.is_written, parameters))),
        shares=has_objects or any(given & aliases.groups(result) for result in results),
    )
