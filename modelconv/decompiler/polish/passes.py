"""The order of the rewrites, and the taste that decides what is inlined."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.polish import (
    attention,
    branches,
    checks,
    folding,
    idioms,
    loops,
    placement,
    sizes,
    variables,
    views,
)
from modelconv.decompiler.polish.effects import Effects
from modelconv.decompiler.polish.inlining import Inliner, propagate
from modelconv.decompiler.polish.liveness import Liveness
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind

_MAX_ROUNDS = 8
# How much one statement may hold before a person would split it.
_MAX_WIDTH = 68
_MAX_NESTING = 3
_INDEXING = ("slice", "select")


def prepare(plan: Plan) -> None:
    """Leave one statement for each operation on tensors, with its arguments written in it."""
    effects = Effects(plan)

    def settle(function: Function) -> Function:
        if id(function) in plan.prepared:
            return function
        for _ in range(_MAX_ROUNDS):
            before = function
            function = folding.scatter_tuples(plan, function)
            function = Liveness(propagate(function, effects), effects).function
            function = Inliner(function, effects, _is_an_argument).run()
            body = folding.fold(idioms.restore(plan, function.body), effects)
            body = branches.simplify(checks.drop_torchs_own(body), effects)
            function = replace(function, body=body)
            if function == before:
                break
        return _name_result(plan, sizes.drop_needless_fitting(plan, function, effects))

    plan.change(settle)
    plan.prepared = {id(function): function for function in plan.functions()}


def _is_an_argument(definition: Assign, user: Statement, merged: Statement) -> bool:
    value = definition.value
    match user:
        case Assign(_, Var()) | tree.Unpack(_, Var()) | tree.If() | tree.For():
            return True
    if isinstance(value, tree.MethodCall):
        return False
    if syntax.member_of(value):
        return True
    if not syntax.is_tensor(value):
        return not any(map(_is_heavy, walk.subexpressions(value)))
    taker = walk.expressions(user)[0]
    if syntax.calls(value, *_INDEXING):
        chained = syntax.calls(taker, *_INDEXING, "index", "index_put_", "copy_")
        return chained and not variables.stem(definition.target.name)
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
            return replace(function, body=(*start, Assign(result, value), tree.Return(result)))
    return function


def polish(
    plan: Plan,
    function: Function,
    effects: Effects,
    reserved: Container[str],
) -> Function:
    """Nest the operations as far as reads well, and name the variables that remain."""

    def is_a_step(expr: Expr) -> bool:
        """A call that a person would give a line: a block, or a layer that is no mere finish."""
        if not isinstance(expr, tree.MethodCall) or expr.owner.type.kind is not Kind.MODULE:
            return False
        node = plan.nodes[expr.owner.type.names]
        if node.layer is None:
            return True
        return "Norm" not in node.layer.name and (bool(node.tensors) or "Pool" in node.layer.name)

    def reads_well(definition: Assign, user: Statement, merged: Statement) -> bool:
        if isinstance(user, Assign | tree.Return) and isinstance(user.value, Var):
            return True
        if _is_update(definition.value) or _is_update(walk.expressions(user)[0], definition.target):
            return False
        name = variables.stem(definition.target.name)
        if name and name not in (variables.stem(var.name) for var in walk.targets(user)):
            return False
        if syntax.calls(definition.value, *_INDEXING) and _nesting(definition.value) == 0:
            return True
        if any(map(is_a_step, walk.subexpressions(definition.value))) and any(
            is_a_step(found)
            for expr in walk.expressions(user)
            for found in walk.subexpressions(expr)
        ):
            return False
        expr = walk.expressions(merged)[0]
        return _nesting(expr) <= _MAX_NESTING and _width(expr) <= _MAX_WIDTH

    function = loops.roll(plan, attention.name_sizes(plan, function, effects))
    function = placement.ask_once(plan, function, effects)
    function = Inliner(Liveness(function, effects).function, effects, reads_well).run()
    function = variables.rename(views.keep_copies(function, effects), effects, reserved)
    body = branches.simplify(function.body, effects)
    body = branches.test_in_place(body, walk.reads(body))
    return replace(function, body=branches.return_early(body))


def _is_update(expr: Expr, of: Var | None = None) -> bool:
    """`x += y`, which is a statement."""
    if not syntax.updates(expr):
        return False
    return isinstance(expr.operands[0], Var) and of in (None, expr.operands[0])


def _nesting(expr: Expr) -> int:
    is_call = isinstance(expr, tree.Call | tree.MethodCall | tree.HelperCall)
    counts = is_call and syntax.is_tensor(expr) and not syntax.calls(expr, *_INDEXING)
    return counts + max(map(_nesting, walk.children(expr)), default=0)


def _width(expr: Expr) -> int:
    """About how many columns the expression takes."""
    children = walk.children(expr)
    if isinstance(expr, tree.Call):
        given = zip(expr.schema.arguments, expr.operands, strict=False)
        children = tuple(x for argument, x in given if x and not syntax.is_default(argument, x))
    inner = sum(_width(child) + 2 for child in children)
    if syntax.calls(expr, *_INDEXING):
        return _width(children[0]) + 5
    match expr:
        case Var():
            return len(variables.stem(expr.name)) or 2
        case tree.Const():
            return min(len(repr(expr.value)), 12)
        case tree.Self():
            return len(".".join(("self", *expr.type.names[-2:])))
        case tree.GetAttr() | tree.HelperCall():
            return inner + len(expr.name)
        case tree.Call():
            return inner + len(syntax.operator(expr)) + 3
    return inner + 2
