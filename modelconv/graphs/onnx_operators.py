"""Translations to ONNX in place of those of torch that give other answers."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import INT64, ir, opset18
from onnxscript.function_libs.torch_lib.ops import core
from onnxscript.function_libs.torch_lib.tensor_typing import TTensor
from torch.onnx._internal.exporter._torchlib.ops import hop

op: Any = opset18


def _divide(self: TTensor, other: TTensor, rounding_mode: str | None = None) -> Any:
    """torch's translation divides integers in float32."""
    operands: Any = self, other
    if not rounding_mode or not operands[0].dtype.is_integer():
        return core.aten_div_mode(*operands, rounding_mode)
    return core.aten_floor_divide(*operands) if rounding_mode == "floor" else op.Div(*operands)


def _loop(
    test: ir.Function, body: ir.Function, carried: Sequence[ir.Value], others: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """torch's gives its first test a version that clashes with that of a nested branch."""
    results = hop.higher_order_while_loop(test, body, carried, others)
    results[0].producer().inputs[1].producer().version = None  # type: ignore[union-attr]
    return results


def _scatter_strided(
    self: TTensor,
    src: TTensor,
    size: Sequence[INT64],
    stride: Sequence[INT64],
    storage_offset: Any = None,
) -> Any:
    """A write through a view of a contiguous tensor."""
    places = op.Add(op.Constant(value_int=0), storage_offset or 0)
    for count, step in zip(size, stride, strict=True):
        steps = op.Mul(op.Range(op.Constant(value_int=0), count, 1), step)
        places = op.Add(op.Unsqueeze(places, [-1]), steps)
    flat = (op.Reshape(x, [-1]) for x in (self, places, op.Expand(src, op.Shape(places))))
    return op.Reshape(op.ScatterElements(*flat), op.Shape(self), allowzero=True)


def _floor_divide(self: TTensor, other: TTensor) -> Any:
    """Of two numbers, which torch's translation takes to be positive."""
    if any(
        isinstance(x, float) or getattr(x, "dtype", None) == ir.DataType.FLOAT
        for x in (self, other)
    ):
        return op.Floor(op.Div(self, other))
    return op.Div(op.Sub(self, op.Mod(self, other)), other)


def _at_most(self: TTensor, other: TTensor) -> Any:
    """torch's bound for a product of sizes can be too large for an int64."""
    bound = min(other, 2**63 - 1) if isinstance(other, int) else other
    return op.LessOrEqual(self, bound)


TRANSLATIONS: dict[Any, Any] = {
    operator.le: _at_most,
    operator.floordiv: _floor_divide,
    torch.ops.aten.as_strided_scatter.default: _scatter_strided,
    torch.ops.prims.as_strided_scatter.default: _scatter_strided,
    torch.ops.higher_order.while_loop: _loop,
    torch.ops.aten.div.Tensor_mode: _divide,
    torch.ops.aten.div.Scalar_mode: _divide,
}
