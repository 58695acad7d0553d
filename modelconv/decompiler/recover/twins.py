"""Keeps one of the equal copies of a function, and none that only passes its arguments on."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.plan import Plan
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Expr, Function


def merge(plan: Plan) -> None:
    kept: defaultdict[str, list[Function]] = defaultdict(list)
    merged: dict[str, str] = {}

    def redirected(call: Expr) -> Expr:
        if isinstance(call, tree.FunctionCall) and call.name in merged:
            return replace(call, name=merged[call.name])
        return call

    for name, function in list(plan.library.items()):
        function = walk.rewrite_calls(function, redirected) if merged else function
        likes = kept[name.rpartition(".")[2]]
        equal = (x for x in likes if x.returns == function.returns and are_alike(plan, x, function))
        if inner := _forwarded_to(function):
            merged[name] = inner
            del plan.library[name]
        elif first := next(equal, None):
            merged[name] = first.name
            plan.library[first.name] = syntax.without_facts(first)
            del plan.library[name]
        else:
            likes.append(function)
    if merged:
        plan.change(lambda function: walk.rewrite_calls(function, redirected))


def _forwarded_to(function: Function) -> str:
    """The function whose call is all that compiling has left of this one."""
    given = tuple(parameter.variable for parameter in function.parameters)
    match function.body:
        case [tree.Assign(target, tree.FunctionCall(_, name, operands)), tree.Return(result)]:
            return (
                name
                if (result, operands) == (target, given) and target.type == function.returns
                else ""
            )
    return ""
