"""A call that stands both inside and outside a `with` ran once.

The old optimizer merged the two without a look at the grad mode, so the second had the gradients
of the first. Elsewhere such a merge cannot be seen.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from modelconv.script.analysis.effects import must_run
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.script.passes.site import Site, Upgrade


def _makes_manager(value: Expr) -> bool:
    return isinstance(value, tree.MethodCall) and value.name == "__init__" and not value.operands


def _may_repeat(body: Block) -> Iterator[str]:
    """The free functions that are given a tensor which the other side of a `with` reads too."""

    def tensors(nodes: Iterable[Expr]) -> set[Expr]:
        return {x for x in nodes if isinstance(x, Var | tree.GetAttr) and x.type.holds(Kind.TENSOR)}

    sides = [x.body for x in body if isinstance(x, tree.With)]
    sides.append(tuple(x for x in body if not isinstance(x, tree.With)))
    read = Counter(x for side in sides for x in tensors(walk.all_expressions(side)))
    for call in walk.function_calls(body):
        if any(read[x] > 1 for x in tensors(walk.subexpressions(call))):
            yield call.name


def merge_across_modes(program: Program, upgrade: Upgrade) -> Program:
    @cache
    def only_computes(owner: Type, name: str) -> bool:
        body = program.method(owner, name).body
        has_effect = any(isinstance(x, tree.SetAttr | tree.With) for x in walk.statements(body))
        return not has_effect and all(map(is_pure, walk.all_expressions(body)))

    def is_pure(node: Expr) -> bool:
        if type(node) is tree.MethodCall:
            return node.owner.type.kind is Kind.MODULE and only_computes(node.owner.type, node.name)
        return not must_run(node)

    def step(site: Site) -> Function:
        function = site.function
        if not any(isinstance(statement, tree.With) for statement in function.body):
            return function
        upgrade.to_paste.update(_may_repeat(function.body))
        results = (x.value for x in walk.statements(function.body) if isinstance(x, tree.Return))
        returned = {variable.name for value in results for variable in walk.variables(value)}
        has_writes = any(call.written for call in walk.calls(function.body))
        first: dict[Expr, tuple[Var, object]] = {}

        def merged(statement: Statement, place: object) -> Statement:
            if isinstance(statement, tree.With):
                body: Block = tuple(merged(inner, id(statement)) for inner in statement.body)
                return replace(statement, body=body)
            value = walk.expressions(statement)[0]
            if walk.blocks(statement) or not (is_pure(value) or _makes_manager(value)):
                first.clear()
            elif (
                isinstance(statement, tree.Assign)
                and value.type.kind is Kind.TENSOR
                and isinstance(value, tree.Call | tree.MethodCall)
            ):
                earlier, its_place = first.setdefault(value, (statement.target, place))
                pair = earlier, statement.target
                is_fixed = all(assignments[x.name] <= 1 for x in (*pair, *walk.variables(value)))
                is_kept_apart = returned >= {x.name for x in pair} or has_writes
                if its_place != place and is_fixed and not is_kept_apart:
                    site.note("repeated_call", "call repeated across a `with` made once, as it was")
                    return replace(statement, value=earlier)
            return statement

        assignments = walk.assignments(function.body)
        return function.having(tuple(merged(statement, None) for statement in function.body))

    return upgrade.each(program, step)
