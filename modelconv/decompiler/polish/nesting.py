"""Nests operations as far as reads well."""

from __future__ import annotations

from collections.abc import Iterator

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.polish.widths import continues, line_count
from modelconv.decompiler.simplify.branches import simplify
from modelconv.decompiler.simplify.inlining import Inliner
from modelconv.decompiler.simplify.liveness import drop_dead_code
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind

# How many calls on tensors one statement may nest before a person would split it.
_MAX_NESTING = 4
_FEW_ITEMS = 5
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
        return any(is_a_step(x) for x in walk.operations(expr) if type(x) is not tree.Call)

    def reads_well(definition: Assign, user: Statement) -> bool:
        if isinstance(user, (Assign, tree.Return)) and isinstance(user.value, Var):
            return True
        if _is_update(definition.value):
            return False
        if _is_update(walk.expressions(user)[0], definition.target):
            return isinstance(user, tree.Evaluate) and syntax.calls(
                definition.value, *syntax.INDEXING
            )
        known = ("", _own_name(definition.value), *(stem(x.name) for x in walk.targets(user)))
        if stem(definition.target.name) not in known:
            return False
        if isinstance(user, tree.If) and definition.value.type == types.BOOL:
            return True
        if syntax.calls(definition.value, *syntax.INDEXING) and _nesting(definition.value) == 0:
            return True
        if has_step(definition.value) and any(map(has_step, walk.expressions(user))):
            return False
        merged = syntax.substitute(user, {definition.target.name: definition.value})
        expr, depth = walk.expressions(merged)[0], depths[definition.target.name]
        apart = [line_count(definition, depth), line_count(user, depth)]
        is_shorter = line_count(merged, depth) < sum(apart) + 2 * (expr.type == types.BOOL)
        is_shorter |= (
            _is_one_of_many(definition.value, expr) and line_count(definition, depth + 2) == 1
        )
        is_one_wrap = 1 in apart or continues(expr, definition.value)
        is_small = len(walk.operations(expr)) <= _MAX_NESTING
        return is_shorter and is_one_wrap and (is_small or _nesting(expr) <= _MAX_NESTING)

    depths = dict(_depths(function.body, 1 if function.name in effects.plan.library else 2))
    function = Inliner(drop_dead_code(function, effects), effects, reads_well).run()
    # Branches that are one expression now may be an `and` or an `or`, which nests in turn.
    for _ in range(_MAX_ROUNDS):
        if (body := simplify(function.body, effects)) == function.body:
            break
        function = Inliner(function.having(body), effects, reads_well).run()
    return function


def _depths(block: Block, depth: int) -> Iterator[tuple[str, int]]:
    """How far each variable's assignment is indented. An `else` with an `if` in it mostly goes."""
    for statement in block:
        yield from ((target.name, depth) for target in walk.targets(statement))
        for index, inner in enumerate(walk.blocks(statement)):
            yield from _depths(inner, depth + (not index or not any(map(walk.blocks, inner))))


def _is_one_of_many(item: Expr, whole: Expr) -> bool:
    """Whether it stands in a list that is long enough to get a line for each item."""
    lists = (x.items for x in walk.operations(whole) if isinstance(x, tree.MakeList))
    return any(len(items) > _FEW_ITEMS and item in items for items in lists)


def _own_name(value: Expr) -> str:
    """The name that only repeats what the value says."""
    return stem(value.name) if isinstance(value, tree.GetAttr) else syntax.operator(value)


def _is_update(expr: Expr, of: Var | None = None) -> bool:
    """`x += y`, which is a statement."""
    if not syntax.updates(expr):
        return False
    return isinstance(expr.operands[0], Var) and of in (None, expr.operands[0])


def _is_a_term(expr: Expr) -> bool:
    """Arithmetic on nothing but variables, their subscripts and numbers."""
    if type(expr) in (Var, tree.Const):
        return True
    is_light = syntax.form(expr, "sign") or syntax.calls(expr, *syntax.INDEXING)
    return bool(is_light) and all(map(_is_a_term, walk.children(expr)))


def _nesting(expr: Expr) -> int:
    if not isinstance(expr, tree.Compound):
        return 0
    counts = (
        syntax.is_tensor(expr)
        and isinstance(expr, tree.Call | tree.MethodCall | tree.HelperCall)
        and not (syntax.calls(expr, *syntax.INDEXING, "unsqueeze") or _is_a_term(expr))
    )
    return counts + max(map(_nesting, walk.children(expr)), default=0)
