"""The constants that show only once a method has been inlined or a variable replaced."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import Plan
from modelconv.script.analysis.effects import Effect
from modelconv.script.evaluate.fold import fold as fold_call
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Const, Expr, Function, Statement, Var
from modelconv.script.ir.types import ENUM_KINDS, Kind, required

_UNWRAPS = ("_unwrap_optional", "prim::unchecked_unwrap_optional")
_FOLDED = words("size __is__ __isnot__ list __contains__ __not__ has_torch_function") | {*_UNWRAPS}


def fold(block: Block, effects: Effects) -> Block:
    def expression(expr: Expr) -> Expr:
        if type(expr) is not tree.TupleItem and syntax.operator(expr) not in _FOLDED:
            return expr
        match expr:
            case tree.TupleItem(tree.MakeTuple(items) as whole, index):
                return items[index] if effects.of(whole) is Effect.NONE else expr
            case tree.Call(
                tree.Schema("aten::size"), [tree.TensorConstant(index), Const(int(axis))]
            ):
                # A trace of `x.data.size()` measures a copy of the example.
                shape = effects.plan.program.constants[index].shape
                if -len(shape) <= axis < len(shape) and not effects.shapes_change:
                    return Const(shape[axis], types.INT)
        if syntax.calls(expr, "has_torch_function") and effects.of(expr) is not Effect.WRITES:
            return Const(False, types.BOOL)
        if syntax.calls(expr, *_UNWRAPS):
            return tree.Cast(walk.children(expr)[0], expr.type)
        if syntax.calls(expr, "__is__", "__isnot__") and effects.of(expr) is not Effect.WRITES:
            left, right = map(uncast, walk.children(expr))
            if isinstance(left, Const) and isinstance(right, Const) and left.value != right.value:
                return Const(syntax.operator(expr) == "__isnot__", types.BOOL)
            if syntax.constant(right) is None and (known := _is_none(left)) is not None:
                return Const(known == (syntax.operator(expr) == "__is__"), types.BOOL)
        if syntax.calls(expr, "list") and syntax.calls(
            copied := expr.operands[0], *syntax.NEW_LISTS
        ):
            return copied if copied.type == expr.type else expr  # it is a new list already
        return fold_call(expr) if syntax.calls(expr, "__contains__", "__not__") else expr

    return syntax.replace_statements(
        walk.rewrite_block(block, expression, leaves=False), _split_tuple
    )


def scatter_tuples(plan: Plan, function: Function) -> Function:
    """Give each item a variable, where a tuple is made only to be taken apart."""
    owners = [e.owner for e in walk.all_operations(function.body) if type(e) is tree.TupleItem]
    owners += [s.value for s in walk.statements(function.body) if isinstance(s, tree.Unpack)]
    times = Counter(x.name for x in owners if isinstance(x, Var) and x.type.kind is Kind.TUPLE)
    if not times:
        return function
    uses, counts = walk.reads(function.body), syntax.definitions(function)
    scattered = {name for name in times if (uses[name], counts[name]) == (times[name], 1)}
    tuples: dict[str, Expr] = {}

    def visit(block: Block) -> Block:
        done: list[Statement] = []
        for statement in block:
            match statement := syntax.substitute(statement, tuples):
                case Assign(Var(name), tree.MakeTuple(items) as whole) if name in scattered:
                    parts = tuple(plan.temporary(item.type) for item in items)
                    done += map(Assign, parts, items)
                    tuples[name] = replace(whole, items=parts)
                case Assign(Var(name, kind), value) if name in scattered and times[name] > 1:
                    parts = tuple(map(plan.temporary, kind.args))
                    done.append(tree.Unpack(parts, value))
                    tuples[name] = tree.MakeTuple(parts, kind)
                case _:
                    done.append(walk.map_blocks(statement, visit))
        return tuple(done)

    return function.having(visit(function.body)) if scattered else function


def uncast(expr: Expr) -> Expr:
    """Without the casts that only add or remove an Optional."""
    while isinstance(expr, tree.Cast):
        kinds = {required(expr.type).kind, required(expr.value.type).kind} - {Kind.NONE}
        if len(kinds) > 1 and kinds & set(ENUM_KINDS):
            break
        expr = expr.value
    return expr


def _is_none(expr: Expr) -> bool | None:
    if isinstance(expr, Const):
        return expr.value is None
    return None if expr.type.kind in (Kind.OPTIONAL, Kind.NONE, Kind.ANY) else False


def _split_tuple(statement: Statement) -> Block | None:
    """`a = x` and `b = y`, for `a, b = x, y`; and a plain copy for one that is a cast."""
    if type(statement) is Assign and type(statement.value) is not tree.Cast:
        return None
    match statement:
        case tree.Unpack(targets, tree.MakeTuple(items) as whole):
            if not {t.name for t in targets} & {v.name for v in walk.variables(whole)}:
                return tuple(map(Assign, targets, items))
        case Assign(target, tree.Cast() as cast) if isinstance(source := uncast(cast), Var):
            kind = source.type if cast.type.kind is Kind.OPTIONAL else cast.type
            return (Assign(target, replace(source, type=kind)),)
    return None
