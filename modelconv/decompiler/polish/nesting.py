"""Nests operations as far as reads well."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.simplify.inlining import Inliner
from modelconv.decompiler.simplify.liveness import drop_dead_code
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind

# How much one statement may hold before a person would split it.
_MAX_WIDTH = 68
_MAX_NESTING = 3


def nest(function: Function, effects: Effects) -> Function:
    def is_a_step(expr: Expr) -> bool:
        """Whether a call gets its own line: any module's but a norm's or an activation's."""
        if not isinstance(expr, tree.MethodCall) or expr.owner.type.kind is not Kind.MODULE:
            return False
        node = effects.plan.owner(expr)
        if node.layer is None:
            return True
        return "Norm" not in node.layer.name and (bool(node.tensors) or "Pool" in node.layer.name)

    def has_step(expr: Expr) -> bool:
        return any(map(is_a_step, walk.subexpressions(expr)))

    def reads_well(definition: Assign, user: Statement, merged: Statement) -> bool:
        if isinstance(user, Assign | tree.Return) and isinstance(user.value, Var):
            return True
        if _is_update(definition.value) or _is_update(walk.expressions(user)[0], definition.target):
            return False
        name = stem(definition.target.name)
        if name and name not in (stem(var.name) for var in walk.targets(user)):
            return False
        if syntax.calls(definition.value, *syntax.INDEXING) and _nesting(definition.value) == 0:
            return True
        if has_step(definition.value) and any(map(has_step, walk.expressions(user))):
            return False
        expr = walk.expressions(merged)[0]
        return _nesting(expr) <= _MAX_NESTING and _width(expr) <= _MAX_WIDTH

    return Inliner(drop_dead_code(function, effects), effects, reads_well).run()


def _is_update(expr: Expr, of: Var | None = None) -> bool:
    """`x += y`, which is a statement."""
    if not syntax.updates(expr):
        return False
    return isinstance(expr.operands[0], Var) and of in (None, expr.operands[0])


def _nesting(expr: Expr) -> int:
    is_call = isinstance(expr, tree.Call | tree.MethodCall | tree.HelperCall)
    counts = is_call and syntax.is_tensor(expr) and not syntax.calls(expr, *syntax.INDEXING)
    return counts + max(map(_nesting, walk.children(expr)), default=0)


def _width(expr: Expr) -> int:
    """About how many columns the expression takes."""
    children = walk.children(expr)
    if isinstance(expr, tree.Call):
        children = tuple(operand for _, operand in syntax.given(expr))
    inner = sum(_width(child) + 2 for child in children)
    if syntax.calls(expr, *syntax.INDEXING):
        return _width(children[0]) + 5
    match expr:
        case Var():
            return len(stem(expr.name)) or 2
        case tree.Const():
            return min(len(repr(expr.value)), 12)
        case tree.FunctionCall():
            return inner + len(expr.name.rpartition(".")[2]) - len("self, ")
        case tree.Self():
            return len(".".join(("self", *expr.type.names[-2:])))
        case tree.GetAttr() | tree.HelperCall():
            return inner + len(expr.name)
        case tree.Call():
            return inner + len(syntax.operator(expr)) + 3
    return inner + 2
