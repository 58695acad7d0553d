"""Quantized tensors."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("quantize_linear renamed", "quantize_linear quantize_linear_per_channel", "1.0-1.4")
def quantize(call: Call, site: Site) -> Expr | None:
    if call.get("axis") is None:
        given = call["self"], call["scale"], call["zero_point"]
        return today("quantize_per_tensor", *given, call.get("dtype") or DType.quint8)
    given = call["self"], call["scales"], call["zero_points"]
    axis = today("__getitem__", call["axis"], 0)
    return today("quantize_per_channel", *given, axis, call["dtype"])


@rule("default of quantized pooling written out", "quantized::max_pool2d", "1.0-1.2")
def quantized_pooling(call: Call, site: Site) -> Expr | None:
    return today(call.schema.name, *children(call), False)


@rule(
    "zero points of fake quantization made int32",
    "fake_quantize_per_channel_affine",
    "1.0-1.9",
    restates=True,
)
def channel_zero_points(call: Call, site: Site) -> Expr | None:
    return call.giving(zero_point=today("to", call["zero_point"], DType.int32))
