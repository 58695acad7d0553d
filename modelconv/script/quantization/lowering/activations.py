"""Operators on quantized tensors, as their float forms followed by the old rounding."""

from __future__ import annotations

import re
from dataclasses import replace

from modelconv.model import DTYPE_OF_CODE, RANGES, DType
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.operators.build import Operand, Unexpressible, today
from modelconv.script.quantization.lowering.grids import UNCHANGED, Grid, is_rounded, merged
from modelconv.script.quantization.lowering.knowledge import given
from modelconv.script.quantization.lowering.values import Values

# These only move or choose values, so their results stay on the grid.
_MOVES = re.compile(
    r"relu|(adaptive_)?max_pool[123]d(_with_indices)?|_?upsample_nearest\w+|max|min|topk|sort"
    r"|(feature_)?(alpha_)?dropout|(reflection|replication)_pad[123]d|pixel_(un)?shuffle"
    r"|(un)?flatten|(view|reshape|expand)(_as)?|permute|transpose|t|(un)?squeeze|slice|select"
    r"|narrow|(unsafe_)?(chunk|split)(_with_sizes)?|unbind|clone|contiguous|detach|cpu|repeat|flip"
    r"|index(_select)?|gather|channel_shuffle|as_strided|movedim|unfold|alias"
)
# These averaged the integers, and kept the grid.
_AVERAGES = re.compile(r"_?(adaptive_)?avg_pool[123]d|mean|upsample_(bi|tri)?linear[123]d")
# These computed in floats, and rounded to the grid of their input.
_KEEP_GRID = re.compile(
    r"hardtanh|relu6|clamp(_min|_max)?|threshold|leaky_relu|elu|gelu|std|constant_pad_nd|pad"
    r"|cat|concat|stack|__interpolate|__upsample\w*|hardswish"
)
# The kernel chose the grid: its span, and where 0 lies in it.
_OWN_GRID = {"sigmoid": (1, 0), "hardsigmoid": (1, 0), "tanh": (2, 0.5)}
_READS_NO_GRID = re.compile(r"size|dim|len|numel|device|is_cuda|__is(not)?__|eq|ne|[lg][te]")
# The float operator, the operands that it takes, and the place of the result's scale.
_TWINS = {
    "add": ("add", (0, 1), 2),
    "sum": ("add", (0, 1), 2),
    "mul": ("mul", (0, 1), 2),
    "matmul": ("matmul", (0, 1), 2),
    "cat": ("cat", (0, 1), 2),
    "hardswish": ("hardswish", (0,), 1),
    "sigmoid": ("sigmoid", (0,), 1),
    "softmax": ("softmax", (0, 1), 2),
    "elu": ("elu", (0, 3, 4, 5), 1),
    "celu": ("celu", (0, 3), 1),
    "leaky_relu": ("leaky_relu", (0, 1), 3),
    "prelu": ("prelu", (0, 1), 2),
    "dropout": ("dropout", (0, 3, 4), 1),
    "layer_norm": ("layer_norm", (0, 1, 2, 3, 4), 5),
    "group_norm": ("group_norm", (0, 1, 2, 3, 4), 5),
}
_RENAMED = re.compile(r"(?:quantized_|qnnpack_)?(relu6?|clamp|threshold|max_pool[123]d)")
_OLD_TIES = "with an odd zero point, a value half-way between two steps may round the other way"


def quantize(call: Call, values: Values) -> Expr | None:
    """Restate a call that quantizes or dequantizes. None leaves it as it is."""
    name, operands = call.short_name, given(call)
    if name.startswith("quantize_") and not values.rounds:
        return values.having(replace(operands[0]), Grid())
    if name in ("quantize_per_tensor", "quantize_linear") and call.type == types.TENSOR:
        code = values.number(operands[3]) if len(operands) > 3 else DType.quint8.code
        dtype = DTYPE_OF_CODE.get(int(code or 0))
        # With a scale that only the run can tell, the tensor stays a quantized one.
        is_known = dtype in RANGES and None not in map(values.number, operands[1:3])
        if not (dtype and is_known):
            return None
        # The zero point was added first, so that a tie went to the even integer.
        if (values.number(operands[2]) or 0) % 2 and values.site.release.before("1.6"):
            values.site.warn(f"{call.schema.name}: {_OLD_TIES}")
        return values.rounded(operands[0], dtype, *operands[1:3])
    if name != "dequantize" or (values.rounds and not is_rounded(values.state(operands[0]))):
        return None
    # The result was new memory, and later code may write to it.
    if values.rounds and call.type == types.TENSOR:
        return today("clone", operands[0])
    return values.having(replace(operands[0]), UNCHANGED)


def finished(value: Expr, call: Call, values: Values, at: int) -> Expr:
    """`value` after the fused activation, on the grid that operands `at` and after give."""
    operands = given(call)
    if re.search(r"(?<!leaky)_relu", call.short_name):
        value = today("relu", values.site.bind(value))
    first = operands[0].items[0] if isinstance(operands[0], tree.MakeList) else operands[0]
    state = merged(values.state(first))
    if values.rounds and any(map(build.is_none, operands[at : at + 2])):
        return values.on(value, values.grid(first))
    is_signed = (values.number(operands[at + 1]) or 0) < 0
    dtype = state.dtype if isinstance(state, Grid) else DType.qint8 if is_signed else DType.quint8
    return values.rounded(value, dtype, *operands[at : at + 2])


def quantized_operator(call: Call, values: Values) -> Expr | None:
    """An operator of `quantized::` that has no packed weights."""
    operands = given(call)
    if renamed := _RENAMED.fullmatch(call.short_name):
        is_in_place = renamed[1] == "relu6" and values.number([*operands, None][1])
        own = operands[:1] if renamed[1] == "relu6" else operands
        plain = today(renamed[1] + "_" * bool(is_in_place), *own)
        return ordinary(plain, values) if is_rounded(values.state(own[0])) else plain
    name = re.sub(r"([123]d)?((?<!leaky)_relu)?$", "", call.short_name.removeprefix("quantized_"))
    if re.fullmatch(r"(add|mul)(_scalar)?", name) and len(operands) == 2:
        return _with_number(call, values, name[:3])
    if name == "batch_norm":
        rest: list[Operand] = [*operands[1:5], False, 0.1, operands[5], True]
        return finished(today(name, values.floats(operands[0]), *rest), call, values, 6)
    if name == "instance_norm":
        rest = [*operands[1:3], None, None, True, 0.1, operands[3], False]
        return finished(today(name, values.floats(operands[0]), *rest), call, values, 4)
    if name not in _TWINS or call.written:
        return None
    twin, places, at = _TWINS[name]
    own = [operands[place] for place in places]
    count = 2 if twin in ("add", "mul", "matmul", "prelu") else 1
    own[:count] = map(values.floats, own[:count])
    return finished(today(twin, *own), call, values, at)


def _with_number(call: Call, values: Values, name: str) -> Expr:
    tensor, other = given(call)[:: -1 if call.schema.overload == "Scalar2" else 1]
    grid = Grid()
    if values.rounds:
        grid, number = values.grid(tensor), values.number(other)
        if number is None or grid.scale is None:
            raise Unexpressible("its number is known only at run time, and decides the scale")
        steps = round(number / grid.scale)
        other = build.expression(steps * grid.scale if name == "add" else number)
        grid = grid.plus(steps) if name == "add" else grid.times(number)
    result = today(name, tensor, other)
    result = today("relu", values.site.bind(result)) if "relu" in call.short_name else result
    return values.on(result, grid)


def ordinary(call: Call, values: Values) -> Expr:
    """An operator that takes any tensor, where it is given a quantized one."""
    name, first = re.sub(r"(?<!_)_$", "", call.short_name), walk.children(call)[0]
    state = values.state(first)
    if _READS_NO_GRID.fullmatch(name):
        return call
    if name == "is_quantized":
        return build.expression(True)
    if not values.rounds:
        return values.having(call, Grid() if call.type == types.TENSOR else None)
    if name in ("q_scale", "q_zero_point"):
        grid = values.grid(first)
        return build.expression(grid.scale if name == "q_scale" else grid.zero_point)
    if name == "int_repr":
        grid = values.grid(first)
        steps = values.site.bind(values.site.helper("in_steps", first, grid.scale))
        integers = DType[grid.dtype.name.removeprefix("q")]
        return today("to", values.site.bind(today("add", steps, grid.zero_point)), integers)
    is_move = name == "to" and not call.get("dtype") and not call.get("other")
    if is_rounded(state) and (is_move or _MOVES.fullmatch(name)):
        has_indices = call.type.kind is Kind.TUPLE
        return values.having(call, (state, UNCHANGED) if has_indices else state)
    first = first.items[0] if isinstance(first, tree.MakeList) else first
    is_known = _AVERAGES.fullmatch(name) or _KEEP_GRID.fullmatch(name) or name in _OWN_GRID
    if is_known and call.type == types.TENSOR and is_rounded(values.state(first)):
        return _rounded_again(call, name, first, values)
    if call.written:
        raise Unexpressible("it is not handled for quantized tensors")
    return values.having(walk.map_children(call, values.quantized_again), UNCHANGED)


def _rounded_again(call: Call, name: str, first: Expr, values: Values) -> Expr:
    site, state = values.site, values.state(first)
    if name in _OWN_GRID and isinstance(state, Grid):
        (span, zero), (low, high) = _OWN_GRID[name], RANGES[state.dtype]
        count = high - low + 1
        grid = Grid(state.dtype, span / count, low + int(zero * count))
    else:
        grid = values.grid(first)
    if _AVERAGES.fullmatch(name) or name.startswith("__"):
        steps = site.bind(site.helper("in_steps", first, grid.scale))
        average = site.bind(Call(call.schema, (steps, *call.operands[1:]), call.type))
        return values.having(today("mul", site.bind(today("round", average)), grid.scale), grid)
    result = values.on(call, grid)
    return values.having(today("copy_", first, site.bind(result)), grid) if call.written else result
