"""Leaves one statement for each operation on tensors, with its arguments written in it."""

from __future__ import annotations

from collections.abc import Callable

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.simplify import branches, checks, folding, idioms, sizes
from modelconv.decompiler.simplify.inlining import Inliner, propagate
from modelconv.decompiler.simplify.liveness import drop_dead_code
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind

_MAX_ROUNDS = 8


def settle(plan: Plan) -> None:
    """Simplify each method that has changed since the last time, until it changes no more."""
    if any(id(function) not in plan.settled for function in plan.functions()):
        effects = Effects(plan)
        plan.change(lambda x: x if id(x) in plan.settled else settled(plan, x, effects))
        plan.settled = {id(function): function for function in plan.functions()}


def settled(plan: Plan, function: Function, effects: Effects) -> Function:
    steps: tuple[Callable[[Function], Function], ...] = (
        lambda x: folding.scatter_tuples(plan, x),
        lambda x: propagate(x, effects),
        lambda x: drop_dead_code(x, effects),
        lambda x: Inliner(x, effects, _is_an_argument).run(),
        lambda x: x.having(idioms.restore(plan, x.body)),
        lambda x: x.having(folding.fold(x.body, effects)),
        lambda x: x.having(checks.drop_torchs_own(x.body)),
        lambda x: x.having(branches.simplify(x.body, effects)),
    )
    idle = 0
    for step in steps * _MAX_ROUNDS:
        before, function = function, step(function)
        idle = idle + 1 if function == before else 0
        if idle == len(steps):
            break
    return _name_result(plan, sizes.drop_needless_fitting(function, effects))


def _is_an_argument(definition: Assign, user: Statement) -> bool:
    value = definition.value
    taker = walk.expressions(user)[0]
    if type(user) is tree.For:
        return type(taker) is not tree.MakeList
    if type(user) is tree.If or (type(taker) is Var and type(user) in (Assign, tree.Unpack)):
        return True
    if isinstance(value, tree.MethodCall):
        return False
    if syntax.member_of(value):
        return True
    if not syntax.is_tensor(value):
        return not any(map(_is_heavy, walk.subexpressions(value)))
    if syntax.calls(value, *syntax.INDEXING):
        chained = syntax.calls(taker, *syntax.INDEXING, "index", "index_put_", "copy_")
        return chained and not stem(definition.target.name)
    if syntax.calls(value, "linear") and syntax.value(value, "bias") is None:
        return syntax.calls(taker, "add", "add_") and bool(syntax.member_of(taker.get("other")))
    return syntax.calls(value, "t") and syntax.member_of(value["self"]) is not None


def _is_heavy(expr: Expr) -> bool:
    return isinstance(expr, tree.MethodCall) or expr.type.kind is Kind.CLASS


def _name_result(plan: Plan, function: Function) -> Function:
    """Give a returned call a statement of its own, like every other."""
    match function.body:
        case [*start, tree.Return(tree.Call() | tree.MethodCall() | tree.HelperCall() as value)]:
            result = plan.temporary(value.type)
            return function.having((*start, Assign(result, value), tree.Return(result)))
    return function
