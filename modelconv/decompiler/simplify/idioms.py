"""Puts back the public functions that old releases recorded as their internals."""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.syntax import IGNORED
from modelconv.model import FLOATING_DTYPES
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Call, Expr, Statement
from modelconv.script.ir.types import Kind
from modelconv.script.operators.schemas import today_schemas

_POOLS = tuple(f"max_pool{dims}d_with_indices" for dims in (1, 2, 3))


def _schema(name: str, overload: str = "") -> tree.Schema:
    schemas = today_schemas(f"aten::{name}")
    return next((schema for schema in schemas if schema.overload == overload), schemas[0])


def restore(plan: Plan, block: Block) -> Block:
    def expression(expr: Expr) -> Expr:
        return restore_call(plan, expr) if isinstance(expr, Call) else without_allowance(expr)

    def add(done: list[Statement], statement: Statement) -> Block | None:
        if type(statement) is tree.With:
            return _no_grad(plan, done, statement, block)
        return _pool(statement)

    return syntax.rebuild(walk.rewrite_block(block, expression, leaves=False), add)


def restore_call(plan: Plan, call: Call) -> Call:
    found = _linear(plan, call) or _convolution(call) or _relu(call) or _nll_loss(call)
    return found or _scaled(call) or call


def without_allowance(expr: Expr) -> Expr:
    """Drop the helper for resampling to a size of 1, where no size can be 1."""
    if not isinstance(expr, tree.HelperCall) or not expr.name.endswith("_if_single"):
        return expr
    tensor, *rest = expr.operands
    lists = [operand for operand in rest if operand.type.kind not in (Kind.BOOL, Kind.NONE)]
    if not all(isinstance(operand, tree.MakeList) for operand in lists):
        return expr
    for axis, size in (pair for each in lists for pair in enumerate(walk.children(each), 2)):
        least = _factor(size, tensor, axis) or syntax.constant(size)
        if not isinstance(least, int | float) or least < 2:
            return expr
    return tensor


def _transposed_matrix(plan: Plan, expr: Expr) -> Expr | None:
    if syntax.calls(expr, "t"):
        found = plan.weight(expr["self"])
        if found is not None and len(found.shape) == 2 and found.dtype in FLOATING_DTYPES:
            return expr["self"]
    return None


def _is_bias(plan: Plan, bias: Expr, matrix: Expr) -> bool:
    vector, rows = plan.weight(bias), plan.weight(matrix)
    if vector is None or rows is None:
        return False
    return (vector.shape, vector.dtype) == (rows.shape[:1], rows.dtype)


def _linear(plan: Plan, call: Call) -> Call | None:
    name = syntax.operator(call)
    if name == "addmm" and syntax.only_gives(call, "self", "mat1", "mat2"):
        matrix = _transposed_matrix(plan, call["mat2"])
        if matrix is not None and _is_bias(plan, call["self"], matrix):
            return Call(_schema("linear"), (call["mat1"], matrix, call["self"]), call.type)
    elif name == "matmul" and syntax.only_gives(call, "self", "other"):
        if (matrix := _transposed_matrix(plan, call["other"])) is not None:
            return Call(_schema("linear"), (call["self"], matrix, None), call.type)
    elif name in ("add", "add_") and syntax.is_tensor(call):
        product, bias = call.get("self"), call.get("other")
        if (
            syntax.calls(product, "linear")
            and bias is not None
            and syntax.only_gives(call, "self", "other")
            and syntax.value(product, "bias") is None
            and _is_bias(plan, bias, product["weight"])
            and walk.children(bias) == walk.children(product["weight"])
        ):
            return Call(_schema("linear"), (product["input"], product["weight"], bias), call.type)
    return None


def _convolution(call: Call) -> Call | None:
    name = syntax.operator(call)
    if name not in ("_convolution", "_convolution_mode", "convolution"):
        return None
    stride = syntax.value(call, "stride")
    transposed = name != "_convolution_mode" and syntax.value(call, "transposed")
    if not isinstance(stride, tuple) or not isinstance(transposed, bool):
        return None
    dims = len(stride)
    rank = call["weight"].type.facts.rank
    # One stride may stand for all axes, and then only the weight tells how many there are.
    if not 1 <= dims <= 3 or (rank or (dims > 1 and dims + 2)) != dims + 2:
        return None
    overload = "padding" if name == "_convolution_mode" else ""
    schema = _schema(f"conv{'_transpose' * transposed}{dims}d", overload)
    return Call(schema, tuple(call.get(argument.name) for argument in schema.arguments), call.type)


def _scaled(call: Call) -> Call | None:
    """Resampling by factors, where the code works the sizes out from them."""
    sizes = call.get("output_size") if call.short_name.startswith("upsample_") else None
    if not isinstance(sizes, tree.MakeList) or call.schema.overload:
        return None
    factors = [_factor(size, call["self"], 2 + axis) for axis, size in enumerate(sizes.items)]
    scales = [syntax.value(call, x.name) for x in call.schema.arguments if "scales" in x.name]
    is_whole = all(factor and factor.is_integer() for factor in factors) and not any(scales)
    schema = _schema(call.short_name, "vec")
    if not all(factors) or not (is_whole or scales == factors) or schema.overload != "vec":
        return None
    items = tuple(tree.Const(factor, types.FLOAT) for factor in factors)
    given = tree.MakeList(items, types.list_of(types.FLOAT))
    corners = filter(None, [call.get("align_corners")])
    return Call(schema, (call["self"], syntax.NONE, *corners, given), call.type)


def _factor(size: Expr, tensor: Expr, axis: int) -> float | None:
    """The `k` of `floor(tensor.size(axis) * k)`."""
    while syntax.calls(size, "Int", "floor"):
        size = walk.children(size)[0]
    if not syntax.calls(size, "mul"):
        return None
    length, factor = walk.children(size)
    length = walk.children(length)[0] if syntax.calls(length, "Float") else length
    if not syntax.calls(length, "size") or not isinstance(tensor, tree.Var):
        return None
    value = syntax.constant(factor)
    is_axis = length["self"] == tensor and syntax.constant(length.get("dim")) == axis
    return float(value) if is_axis and isinstance(value, int | float) and value > 0 else None


def _relu(call: Call) -> Call | None:
    name = syntax.operator(call)
    if name not in ("threshold", "threshold_") or len(call.operands) != 3:
        return None
    if syntax.value(call, "threshold") != 0 or syntax.value(call, "value") != 0:
        return None
    return Call(_schema(name.replace("threshold", "relu")), call.operands[:1], call.type)


def _nll_loss(call: Call) -> Call | None:
    """Write `nll_loss2d` as F.nll_loss, so that a script's branches for two ranks become one."""
    if syntax.operator(call) != "nll_loss2d" or call.schema.overload:
        return None
    if syntax.value(call, "reduction") not in (0, 1, 2):
        return None
    return replace(call, schema=replace(call.schema, name="aten::nll_loss"))


def _no_grad(plan: Plan, done: list[Statement], last: Statement, whole: Block) -> Block | None:
    """Use torch's own `no_grad` in place of the copy of its class that the file holds."""
    match *done[-2:], last:
        case [
            tree.Assign(made, tree.NewObject()),
            tree.Evaluate(tree.MethodCall(owner, "__init__")),
            tree.With(manager, None, body),
        ] if made == owner == manager and _only_stops_gradients(plan, made.type.name):
            if walk.reads(whole)[made.name] == 2:
                del done[-2:]
                return (tree.With(syntax.make_call("python::no_grad", made.type), None, body),)
    return None


def _only_stops_gradients(plan: Plan, name: str) -> bool:
    methods = plan.program.classes[name].methods
    found = [
        (syntax.operator(expr), *map(syntax.constant, walk.children(expr)))
        for method in ("__init__", "__enter__", "__exit__")
        for expr in walk.all_expressions(methods[method].body)
        if isinstance(expr, Call | tree.MethodCall)
    ]
    wanted = [("is_grad_enabled",), *(("set_grad_enabled", x) for x in (False, syntax.UNKNOWN))]
    return name.endswith("autograd.grad_mode.no_grad") and found == wanted


def _pool(statement: Statement) -> Block | None:
    match statement:
        case tree.Unpack([values, indices], Call() as call) if indices.name == IGNORED:
            if syntax.operator(call) in _POOLS and not call.schema.overload:
                schema = _schema(call.short_name.removesuffix("_with_indices"))
                return (tree.Assign(values, Call(schema, call.operands, values.type)),)
    return None
