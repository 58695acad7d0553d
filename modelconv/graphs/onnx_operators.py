"""Translations to ONNX in place of those of torch that give other answers."""

from typing import Any

import torch
from onnxscript import opset18
from onnxscript.function_libs.torch_lib.ops import core
from onnxscript.function_libs.torch_lib.tensor_typing import TTensor


def _divide(self: TTensor, other: TTensor, rounding_mode: str | None = None) -> Any:
    """torch's translation divides integers in float32."""
    operands: Any = self, other
    if not rounding_mode or not operands[0].dtype.is_integer():
        return core.aten_div_mode(*operands, rounding_mode)
    return core.aten_floor_divide(*operands) if rounding_mode == "floor" else opset18.Div(*operands)


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.div.Tensor_mode: _divide,
    torch.ops.aten.div.Scalar_mode: _divide,
}
