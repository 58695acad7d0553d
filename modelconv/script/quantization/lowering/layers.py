"""Operators on packed weights, as the float operators on the tensors of their layers."""

from __future__ import annotations

import re
from collections.abc import Callable

from modelconv.model import RANGES, DType, Packing
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.operators import build
from modelconv.script.operators.build import Operand, Unexpressible, today
from modelconv.script.quantization.lowering.activations import finished
from modelconv.script.quantization.lowering.grids import Grid
from modelconv.script.quantization.lowering.knowledge import Weights, given
from modelconv.script.quantization.lowering.values import Values

Lowering = Callable[[Call, Values], Expr]
_OVERFLOW = (
    "its dynamic quantization uses all 8 bits, so its answers depended on the CPU: these are those"
    " of x86 without VNNI, where sums can saturate"
)


def _exactly(
    call: Call, values: Values, packed: Weights, twin: str, settings: list[Operand]
) -> Expr | None:
    """The layer as sums of whole steps, which round as the kernel did. It needs every scale."""
    site, (x, *_, scale, zero_point) = values.site, given(call)
    source, step, zero = values.state(x), values.number(scale), values.number(zero_point)
    parts = values.saved_parts(packed.tensors["weight"])
    if not re.fullmatch(r"(linear|conv[123]d)(_relu)?", call.short_name) or len(parts) != 3:
        return None
    if not isinstance(source, Grid) or not source.scale or not step or zero is None:
        return None
    grid, axes = Grid(source.dtype, float(step), int(zero)), len(settings) and int(twin[4])
    low, high = (limit - grid.zero_point for limit in RANGES[grid.dtype])
    weight = site.bind(site.helper("weight_steps", parts[0], parts[2]), "weight")
    steps = site.bind(site.helper("in_steps", x, source.scale))
    sums = site.bind(today(twin, steps, weight, None, *settings), "sums")
    low = max(low, 0) if call.short_name.endswith("_relu") else low
    rest = source.scale, parts[1], packed.tensors.get("bias"), axes, grid.scale, low, high
    return values.having(site.helper("requantize", sums, *rest), grid)


def _linear(call: Call, values: Values) -> Expr:
    name, operands = call.short_name, given(call)
    is_plain = "qnnpack" in name
    packed = Weights({"weight": operands[1]}, Packing()) if is_plain else values.packed(operands[1])
    if exact := _exactly(call, values, packed, "linear", []):
        return exact
    # Up to 1.2 the bias was an operand, and quantized too.
    has_operand = not name.startswith("linear")
    bias = values.floats(operands[2]) if has_operand else packed.tensors.get("bias")
    result = today("linear", values.floats(operands[0]), values.weight(packed), bias)
    if name.endswith(("leaky_relu", "tanh")):
        result = today(name.removeprefix("linear_"), values.site.bind(result), *operands[4:])
    return finished(result, call, values, 3 if has_operand else 2)


def _convolution(call: Call, values: Values) -> Expr:
    name, operands, site = call.short_name, given(call), values.site
    found = re.search(r"conv(_transpose)?([123])d", name)
    assert found
    packed = values.packed(operands[2 if "_add" in name else 1])
    if len(packed.convolution) != (5 if found[1] else 4):
        raise Unexpressible("its packed weights are those of another kind of layer")
    # The sizes of one dimension are the last of two.
    settings = [x[-int(found[2]) :] if isinstance(x, list) else x for x in packed.convolution]
    if found[1]:  # a transposed convolution takes its groups before its dilation
        settings[3], settings[4] = settings[4], settings[3]
    saved = values.saved(packed.tensors["weight"])
    is_flat = found[2] == "1" and saved is not None and len(saved.shape) == 4
    if not is_flat and (exact := _exactly(call, values, packed, found[0], settings)):
        return exact
    x, weight, bias = values.floats(operands[0]), values.weight(packed), packed.tensors.get("bias")
    if is_flat:
        weight = today("squeeze", weight, 2)
    if name.startswith("fbgemm"):  # channels came last
        x, weight = (site.bind(today("permute", each, [0, 3, 1, 2])) for each in (x, weight))
        bias = values.floats(operands[2])
    result = today(found[0], x, weight, bias, *settings)
    if name.startswith("fbgemm"):
        result = today("permute", site.bind(result), [0, 2, 3, 1])
    elif "_add" in name:
        result = today("add", site.bind(result), values.floats(operands[1]))
    return finished(result, call, values, len(operands) - 2)


def _steps(reduce_range: object, values: Values) -> int:
    if values.rounds and not reduce_range:
        values.site.warn(_OVERFLOW)
    return 127 if reduce_range else 255


def _product(x: Expr, weight: list[Expr], bias: Expr | None, steps: int, values: Values) -> Expr:
    """A dynamically quantized linear layer. `weight` is as `Values.integers` gives it."""
    if values.rounds:
        return values.site.helper("dynamic_linear", x, *weight, bias, steps)
    return today("linear", x, weight[0], bias)


def _dynamic_linear(call: Call, values: Values) -> Expr:
    x, handle, *rest = given(call)
    reduces = values.number(rest[0]) if rest and rest[0].type == types.BOOL else False
    if reduces is None:
        raise Unexpressible("its reduce_range is known only at run time")
    packed = values.packed(handle)
    bias = rest[0] if call.short_name.startswith("fbgemm") else packed.tensors.get("bias")
    if "fp16" in call.short_name:
        result: Expr = today("linear", x, values.weight(packed), bias)
    else:
        weight = values.integers(packed.tensors["weight"])
        result = _product(x, weight, bias, _steps(reduces, values), values)
    return today("relu", values.site.bind(result)) if "relu" in call.short_name else result


def _early_weight(integers: Expr, scale: Expr, zero_point: Expr, values: Values) -> list[Expr]:
    """The weight of a torch.jit.quantized layer, as `_product` takes it."""
    if not values.rounds and getattr(values.saved(integers), "dtype", None) is not DType.float32:
        return [today("mul", today("sub", today("to", integers, DType.float32), zero_point), scale)]
    return values.integers(values.source(integers), scale, zero_point)


def _early_linear(call: Call, values: Values) -> Expr:
    x, integers, _, _, scale, zero_point, bias = given(call)
    weight = _early_weight(integers, scale, zero_point, values)
    return _product(x, weight, bias, _steps(False, values), values)


def _cell(call: Call, values: Values) -> Expr:
    x, state, *rest = given(call)
    kind, site = call.short_name.split("_cell")[0].removeprefix("quantized_"), values.site
    biases: list[Expr | None] = [*rest[2:4]]
    if len(rest) == 4:
        packs = list(map(values.packed, rest[:2]))
        weights = [values.integers(packed.tensors["weight"]) for packed in packs]
        biases = [packed.tensors.get("bias") for packed in packs]
    else:
        weights = [_early_weight(rest[at], rest[8 + at], rest[10 + at], values) for at in (0, 1)]
    if not values.rounds:
        return today(f"{kind}_cell", x, state, weights[0][0], weights[1][0], *biases)
    hidden = site.bind(today("__getitem__", state, 0)) if kind == "lstm" else state
    operands = zip((x, hidden), weights, biases, strict=True)
    possible = site.release.possible
    if len(rest) == 4 and possible.first < (1, 8) <= possible.last:
        site.leave_open(f"a quantized {kind} cell", possible, "8 bits for its input, up to 1.7")
    steps = _steps(len(rest) == 4 and not site.release.before("1.8"), values)
    gates = [site.bind(_product(*each, steps, values)) for each in operands]
    if kind.startswith("rnn"):
        return today(kind.removeprefix("rnn_"), site.bind(today("add", *gates)))
    carried = site.bind(today("__getitem__", state, 1)) if kind == "lstm" else state
    return site.helper(f"{kind}_gates", *gates, carried, None, None)


def _recurrent(call: Call, values: Values) -> Expr:
    kind, site = call.short_name.removeprefix("quantized_"), values.site
    packs = values.packed_list(call["params"])
    if packs and "weight" in packs[0].tensors:  # up to 1.5, each product was packed by itself
        packs = list(map(_as_cell, packs[::2], packs[1::2]))
    both, time_is_second = map(values.number, (call["bidirectional"], call.get("batch_first")))
    sizes = call.get("batch_sizes")
    if not packs or both is None or (time_is_second is None and not sizes):
        raise Unexpressible("its layers are known only at run time")
    is_plain = not values.rounds or packs[0].packing.half
    has_biases, weights = "bias_ih" in packs[0].tensors, list[Expr]()
    for packed in packs:
        tensors = packed.tensors
        if is_plain:
            weights += (values.weight(packed, role) for role in ("weight_ih", "weight_hh"))
            weights += (tensors["bias_ih"], tensors["bias_hh"]) if has_biases else ()
        for side in () if is_plain else ("ih", "hh"):
            bias = tensors.get(f"bias_{side}") or today("scalar_tensor", 0.0)
            weights += *values.integers(tensors[f"weight_{side}"]), bias
    x, *_ = given(call)
    if is_plain:
        settings = call["num_layers"], call["dropout"], call["train"], call["bidirectional"]
        before, after = ([sizes], []) if sizes else ([], [call["batch_first"]])
        return today(kind, x, *before, call["hx"], weights, has_biases, *settings, *after)
    x = site.bind(today("transpose", x, 0, 1)) if time_is_second else x
    state = site.bind(today("stack", call["hx"] if kind == "lstm" else [call["hx"]]))
    steps = _steps(packs[0].packing.reduce_range, values)
    modes = call["dropout"], call["train"]
    both_ways = site.helper("dynamic_rnn", x, sizes, state, weights, steps, 1 + int(both), *modes)
    y, final = (build.item(result, at) for result in [site.bind(both_ways)] for at in (0, 1))
    y = site.bind(today("transpose", y, 0, 1)) if time_is_second else y
    finals = (site.bind(today("select", final, 0, at)) for at in range(len(call.type.args) - 1))
    return build.make_tuple(y, *finals)


def _as_cell(from_input: Weights, from_hidden: Weights) -> Weights:
    sides = ("ih", from_input), ("hh", from_hidden)
    tensors = {f"{role}_{side}": x for side, each in sides for role, x in each.tensors.items()}
    return Weights(tensors, from_input.packing)


def _embedding(call: Call, values: Values) -> Expr:
    operands = given(call)
    packed, is_bag = values.packed(operands[0]), "bag" in call.short_name
    if not is_bag:
        return values.weight(packed, rows=operands[1])
    if values.number(operands[5]) != 0:
        raise Unexpressible("pruned embeddings are not handled")
    settings = *operands[1:3], operands[6], operands[-1]
    return values.site.helper("sum_bags", values.weight(packed), *settings)


LOWERINGS: tuple[tuple[str, Lowering], ...] = (
    (r"quantized::((fbgemm_|qnnpack_)?linear(_relu)?|linear_(leaky_relu|tanh))", _linear),
    (r"quantized::(fbgemm_)?conv(_transpose)?[123]d(_add)?(_relu)?", _convolution),
    (r"quantized::linear(_relu)?_dynamic(_fp16)?", _dynamic_linear),
    (r"aten::fbgemm_linear_fp16_weight(_fp32_activation)?", _dynamic_linear),
    (r"aten::fbgemm_linear_int8_weight(_fp32_activation)?", _early_linear),
    (r"aten::quantized_\w+_cell|quantized::quantized_\w+_cell_dynamic", _cell),
    (r"aten::quantized_(lstm|gru)", _recurrent),
    (r"quantized::embedding(_bag)?_(byte|4bit)", _embedding),
)
# A call of these is dead code once the kernels are restated, and is refused otherwise.
PACKING = r"quantized::\w*_(pre|un)pack(_fp16)?|aten::fbgemm_pack_\w+"


def lowering(name: str) -> Lowering | None:
    return next((found for pattern, found in LOWERINGS if re.fullmatch(pattern, name)), None)
