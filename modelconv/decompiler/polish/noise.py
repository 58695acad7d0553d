"""Drops the operations that do nothing: `x[:]`, `n + 0`, and a cast to the dtype that it has."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import words
from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.analysis.aliases import shared_operands
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

# Given float32 and real numbers they give float32, under autocast too.
_KEEPING = words("""
    abs add cat contiguous cos div exp mean mul neg permute pow reshape rsqrt select sigmoid sin
    slice softmax sqrt squeeze sub sum t tanh transpose unsqueeze view
""")
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}
_END = 2**63 - 1


def drop(function: Function, effects: Effects) -> Function:
    if effects.shapes_change:
        return function
    uses, counts = walk.reads(function.body), syntax.definitions(function)
    # The value of each variable that is assigned once.
    values: dict[Expr, Expr] = {}
    # Those that the code has cast to float32, whatever the dtype of the weights.
    floats: set[Expr] = set()
    has_casts = any(syntax.calls(x, "to") for x in walk.all_operations(function.body))

    def is_float(expr: Expr) -> bool:
        if not isinstance(expr, Call):
            return expr in floats if isinstance(expr, Var) else False
        if syntax.calls(expr, "to"):
            return syntax.constant(expr.get("dtype")) == DType.float32.code
        if not has_casts or syntax.operator(expr) not in _KEEPING:
            return False
        operands = [x for _, each in syntax.given(expr) for x in syntax.items(each)]
        tensors = [x for x in operands if x.type.kind not in (Kind.INT, Kind.FLOAT, Kind.BOOL)]
        return bool(tensors) and all(map(is_float, tensors))

    def source(expr: Expr) -> Expr:
        """What makes the value, if nothing else reads it."""
        return values.get(expr, expr) if isinstance(expr, Var) and uses[expr.name] == 1 else expr

    def unsliced(expr: Expr) -> Expr:
        if not _is_whole_slice(made := source(expr)):
            return expr
        whole = walk.children(made)[0]
        return (
            whole if made is expr or (isinstance(whole, Var) and counts[whole.name] == 1) else expr
        )

    def simplified(expr: Expr) -> Expr:
        if not isinstance(expr, Call) or not (operands := walk.children(expr)):
            return expr
        first = operands[0]
        match syntax.operator(expr), operands:
            case "prim::min", [tree.MakeList([tree.Const(int(n)), first, *rest])] if n > _END // 2:
                # That length is `enumerate`'s, less its start.
                return build.today("prim::min", [first, *rest]) if rest else first
            case "ne", [Call() as found, tree.Const(-1)] if _searches_whole(found):
                return syntax.make_call(
                    "aten::__contains__", expr.type, text=found["self"], part=found["substr"]
                )
        if syntax.calls(expr, "to") and is_float(expr) and syntax.only_gives(expr, "self", "dtype"):
            return first if is_float(first) else expr
        if syntax.calls(expr, "to") and expr.schema.overload == "dtype_layout":
            is_same = (
                first.type.facts.dtype is DType.bool
                and syntax.value(expr, "dtype") == DType.bool.code
            )
            return expr.giving(dtype=None) if is_same else expr
        if _is_whole_slice(expr) and isinstance(source(first), Call | tree.MethodCall):
            return first
        if _is_neutral(expr, source(first), is_float(first)):
            return first
        if syntax.is_tensor(expr) and not expr.written and not syntax.calls(expr, "prim::grad"):
            return walk.map_children(expr, unsliced)
        return expr

    def note(statement: Statement) -> Statement:
        statement = walk.map_expressions(statement, lambda x: walk.rewrite(x, simplified, False))
        if isinstance(statement, Assign) and counts[statement.target.name] == 1:
            values[statement.target] = statement.value
            floats.update([statement.target] if is_float(statement.value) else [])
        return statement

    return function.having(syntax.rebuild(walk.map_statements(function.body, note), _unpack_sizes))


def _unpack_sizes(done: list[Statement], statement: Statement) -> Block | None:
    """`n, c = x.shape[:2]`, for a statement that reads each of those sizes."""
    match done[-1:], statement:
        case [Assign() | tree.Unpack() as before], Assign(
            target, Call(_, [Var() as x, tree.Const(int(axis))]) as size
        ) if syntax.calls(size, "size"):
            targets = walk.targets(before)
            if (
                axis == len(targets)
                and before.value == _first_sizes(x, axis)
                and target not in targets
            ):
                done.pop()
                return (tree.Unpack((*targets, target), _first_sizes(x, axis + 1)),)
    return None


def _searches_whole(call: Call) -> bool:
    if not syntax.calls(call, "find") or not isinstance(call["self"], Var):
        return False
    return syntax.value(call, "start") == 0 and call.get("end") == build.today("len", call["self"])


def _first_sizes(tensor: Var, count: int) -> Expr:
    if count == 1:
        return build.today("size", tensor, 0)
    return build.today("slice", build.today("size", tensor), 0, count)


def _is_whole_slice(expr: Expr) -> bool:
    if not (syntax.calls(expr, "slice") and syntax.is_tensor(expr)):
        return False
    start, end, step = (syntax.value(expr, name) for name in ("start", "end", "step"))
    return start in (0, None) and end in (_END, None) and step == 1


def _is_neutral(call: Call, first: Expr, is_float: bool) -> bool:
    """Whether it is `x + 0` or `x * 1`. A tensor must be new already, and keep its dtype."""
    name = syntax.operator(call)
    operands = [x for _, x in syntax.given(call)] if name in _NEUTRAL else []
    if len(operands) != 2 or syntax.constant(operands[1]) != _NEUTRAL[name]:
        return False
    if not syntax.is_tensor(call):
        is_new_list = isinstance(operands[0], tree.MakeList) and name == "mul"
        return (call.type, operands[0].type) == (types.INT,) * 2 or is_new_list
    if not isinstance(first, Call) or not syntax.is_tensor(first) or shared_operands(first):
        return False
    dtypes = first.type.facts.dtypes
    if syntax.calls(first, "arange") and all(
        x.type.kind is not Kind.FLOAT for x in walk.children(first)
    ):
        dtypes = (
            frozenset({DType.int64})
            if syntax.constant(first.get("dtype") or syntax.NONE) is None
            else dtypes
        )
    if name == "mul" and (is_float or dtypes <= FLOATING_DTYPES):
        return True
    return operands[1].type == types.INT and dtypes == {DType.int64}
