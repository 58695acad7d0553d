"""Restates XNNPACK's prepacked calls as the plain operators that they replaced."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from modelconv.script.quantization.unpack.saved_code import Method, expression, number, operator
from modelconv.tensors.prepacked import Packed

# The operator, and the order in which it takes what its packing took after the weight and bias.
_PLAIN = {
    "linear": ("linear", ()),
    "conv2d": ("conv2d", (0, 1, 2, 3)),
    "conv2d_transpose": ("conv_transpose2d", (0, 1, 2, 4, 3)),
}


def restate(call: ast.Call, layer: str, packed: Packed) -> None:
    """Change `call` in place. `layer` is the code for the module that has the tensors now."""
    bias = f"{layer}.bias" if "bias" in packed.fields else "None"
    convolution, limits = packed.packing.convolution, packed.packing.limits or ()
    settings = map(repr, (*(convolution.operands if convolution else ()), *limits))
    _restate(call, list(map(expression, (f"{layer}.weight", bias, *settings))))


def restate_unfolded(call: ast.Call, method: Method) -> None:
    """Change `call` in place, where the code packs its weights at run time."""
    packing = method.value(call.args[1])
    if isinstance(packing, ast.Call) and operator(packing) == operator(call)[:-3] + "prepack":
        method.packings[packing] = method.packings.get(packing) or list(packing.args)
        _restate(call, method.packings[packing])
        packing.func, packing.args = expression("int"), [ast.Constant(0)]


def _restate(call: ast.Call, packed: Sequence[ast.expr]) -> None:
    kind = operator(call).removeprefix("prepacked::").removesuffix("_clamp_run")
    if kind not in _PLAIN:
        return
    name, order = _PLAIN[kind]
    given: list[ast.expr] = [*packed, *[ast.Constant(None)] * 8]
    weight, bias, *rest = given
    low, high = rest[len(order) : len(order) + 2]
    result = _call(name, call.args[0], weight, bias, *(rest[at] for at in order))
    unlimited = [isinstance(x, ast.Constant) and x.value is None for x in (low, high)]
    if number(low) == 0 and unlimited[1]:
        result = _call("relu", result)
    elif not all(unlimited):
        result = _call("clamp" if any(unlimited) else "hardtanh", result, low, high)
    call.func, call.args = result.func, result.args
    ast.fix_missing_locations(call)


def _call(name: str, *operands: ast.expr) -> ast.Call:
    return ast.Call(expression(f"torch.{name}"), list(operands), [])
