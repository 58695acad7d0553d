"""Nests operations as far as reads well."""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.simplify.branches import simplify
from modelconv.decompiler.simplify.inlining import Inliner
from modelconv.decompiler.simplify.liveness import drop_dead_code
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind

# How much one statement may hold before a person would split it.
_MAX_WIDTH = 68
_MAX_NESTING = 3
_MAX_ROUNDS = 4


def nest(function: Function, effects: Effects) -> Function:
    def is_a_step(expr: Expr) -> bool:
        """Whether a call gets its own line: any module's but a norm's or an activation's."""
        if not isinstance(expr, tree.MethodCall) or expr.owner.type.kind is not Kind.MODULE:
            return False
        node = effects.plan.owner(expr)
        if node.layer is None or type(expr) is tree.MethodCall:
            return True
        return "Norm" not in node.layer.name and (bool(node.tensors) or "Pool" in node.layer.name)

    def has_step(expr: Expr) -> bool:
        return any(map(is_a_step, walk.operations(expr)))

    def reads_well(definition: Assign, user: Statement) -> bool:
        if isinstance(user, Assign | tree.Return) and isinstance(user.value, Var):
            return True
        if _is_update(definition.value) or _is_update(walk.expressions(user)[0], definition.target):
            return False
        name = stem(definition.target.name)
        if name and name not in (
            *_own_names(definition.value),
            *(stem(x.name) for x in walk.targets(user)),
        ):
            return False
        if isinstance(user, tree.If) and definition.value.type == types.BOOL:
            return True
        if syntax.calls(definition.value, *syntax.INDEXING) and _nesting(definition.value) == 0:
            return True
        if has_step(definition.value) and any(map(has_step, walk.expressions(user))):
            return False
        expr = walk.substitute(
            walk.expressions(user)[0], {definition.target.name: definition.value}
        )
        return _nesting(expr) <= _MAX_NESTING and _width(expr) <= _MAX_WIDTH * (
            2 if expr.type == types.BOOL else 1
        )

    function = Inliner(drop_dead_code(function, effects), effects, reads_well).run()
    # Branches that are one expression now may be an `and` or an `or`, which nests in turn.
    for _ in range(_MAX_ROUNDS):
        if (body := simplify(function.body, effects)) == function.body:
            break
        function = Inliner(replace(function, body=body), effects, reads_well).run()
    return function


def _own_names(value: Expr) -> tuple[str, ...]:
    """The names that only repeat what the value says, as TorchScript and torch.fx give them."""
    if isinstance(value, tree.GetAttr):
        return (stem(value.name),)
    return syntax.operator(value), "getitem", "getattr"


def _is_update(expr: Expr, of: Var | None = None) -> bool:
    """`x += y`, which is a statement."""
    if not syntax.updates(expr):
        return False
    return isinstance(expr.operands[0], Var) and of in (None, expr.operands[0])


def _is_a_term(expr: Expr) -> bool:
    """Arithmetic on nothing but variables and numbers."""
    if type(expr) in (Var, tree.Const):
        return True
    return bool(syntax.form(expr, "sign")) and all(map(_is_a_term, walk.children(expr)))


def _nesting(expr: Expr) -> int:
    if not isinstance(expr, tree.Compound):
        return 0
    counts = (
        syntax.is_tensor(expr)
        and isinstance(expr, tree.Call | tree.MethodCall | tree.HelperCall)
        and not (syntax.calls(expr, *syntax.INDEXING, "unsqueeze") or _is_a_term(expr))
    )
    return counts + max(map(_nesting, walk.children(expr)), default=0)


def _width(expr: Expr) -> int:
    """About how many columns the expression takes."""
    if type(expr) is Var:
        return len(stem(expr.name)) or 2
    if type(expr) is tree.Const:
        return min(len(repr(expr.value)), 18)
    children = walk.children(expr)
    if isinstance(expr, tree.Call):
        children = tuple(operand for _, operand in syntax.given(expr))
    if syntax.calls(expr, *syntax.INDEXING):
        return (
            _width(children[0])
            + 5
            + sum(_width(x) for x in children[1:] if isinstance(x, tree.Call))
        )
    inner = sum(map(_width, children)) + 2 * len(children)
    match expr:
        case tree.FunctionCall():
            return inner + len(expr.name.rpartition(".")[2]) - len("self, ")
        case tree.Self():
            return len(".".join(("self", *expr.type.names[-2:])))
        case tree.GetAttr() | tree.HelperCall():
            return inner + len(expr.name)
        case tree.Call() if _is_a_term(expr) or syntax.calls(expr, "__getitem__", "_set_item"):
            return inner - 1
        case tree.Call():
            return inner + len(syntax.operator(expr)) + 3
    return inner + 2
