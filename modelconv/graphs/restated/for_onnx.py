"""What only ONNX needs: operators that it lacks, or that torch translates wrongly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from modelconv.graphs.restated import algebra, complex_numbers, fourier
from modelconv.graphs.symbols import SYMBOLS

_ARITHMETIC = "add sub rsub mul div remainder fmod floor_divide eq ne lt le gt ge".split()


def _with_a_symbol(name: str, x: Tensor, other: Any, *alpha: Any) -> Any:
    """The translations take a number only if it is a constant."""
    if not isinstance(other, SYMBOLS):
        return NotImplemented
    dtype = torch.result_type(x.real if x.is_complex() else x, other.node.pytype())
    operand = torch.scalar_tensor(other, dtype=dtype)
    return getattr(torch.ops.aten, name)(x, operand, **dict(zip(["alpha"], alpha, strict=False)))


def _clamp(x: Tensor, low: Any, high: Any) -> Any:
    """The translation wants both bounds to be of one kind."""
    if low is None or high is None or isinstance(low, Tensor) or type(low) is type(high):
        return NotImplemented
    return x.clamp(min=low).clamp(max=high)


def _convolution(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    """One filter for each of a dynamic number of channels, which ONNX has to know beforehand."""
    strides, paddings, dilations, groups = options
    if isinstance(groups, int) or isinstance(paddings, str) or weight.size(1) != 1:
        return NotImplemented
    rank = weight.dim() - 2
    strides, paddings, dilations = ((x * rank)[:rank] for x in (strides, paddings, dilations))
    torch._check(weight.size(0) == groups)
    x = F.pad(x, [size for size in paddings[::-1] for _ in "lr"])
    for axis, size, stride, dilation in zip(
        range(2, 5), weight.shape[2:], strides, dilations, strict=False
    ):
        x = x.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    spread = (slice(None), *[None] * rank)
    result = (x * weight[:, 0][spread]).sum(list(range(-rank, 0)))
    return result if bias is None else result + bias[spread]


def _traced_convolution(*operands: Any) -> Any:
    return NotImplemented if operands[6] else _convolution(*operands[:6], operands[8])


def _copy(target: Tensor, source: Tensor, *_: Any) -> Any:
    """The translation neither broadcasts nor drops leading axes."""
    if target.is_complex() or source.dim() == target.dim():
        return NotImplemented
    source = source.reshape(source.shape[max(source.dim() - target.dim(), 0) :])
    return target.copy_(source.expand(target.shape))


def _suppress(boxes: Tensor, scores: Tensor, threshold: float) -> Any:
    """A box with swapped corners overlaps none in torchvision, and ONNX would swap them back."""
    boxes = torch.cat([boxes[:, :2], torch.maximum(boxes[:, 2:], boxes[:, :2])], 1)
    return torch.ops.torchvision.nms(boxes, scores, threshold)


def _distances(left: Tensor, right: Tensor, power: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(left.unsqueeze(-2) - right.unsqueeze(-3), power, -1)


def _median(x: Tensor, dim: int, keeps_axis: bool) -> Any:
    """The lower of the two in the middle, or NaN if there is one."""
    middle = (part.narrow(dim, (x.size(dim) - 1) // 2, 1) for part in x.sort(dim))
    values, indices = middle
    if x.is_floating_point():
        values = values.masked_fill(x.isnan().any(dim, keepdim=True), torch.nan)
    return (values, indices) if keeps_axis else (values.squeeze(dim), indices.squeeze(dim))


def _cat(tensors: list[Tensor], dim: int) -> Any:
    """torch skips an empty vector among tensors of any rank."""
    rank = max(x.dim() for x in tensors)
    kept = [x for x in tensors if x.dim() == rank]
    return NotImplemented if len(kept) == len(tensors) else torch.cat(kept, dim)


def _squeeze(x: Tensor, dim: int) -> Any:
    """ONNX refuses an axis of another size than 1, which torch leaves alone."""
    return NotImplemented if x.dim() and statically_known_true(x.size(dim) == 1) else x[...]


def _attention(*operands: Any) -> Tensor:
    options = dict(zip(("scale", "enable_gqa"), operands[6:], strict=False))
    result = F.scaled_dot_product_attention(*operands[:6], **options)
    return result.clone(memory_format=torch.contiguous_format)


FOR_ONNX: dict[str, Callable[..., Any]] = {
    **{
        f"{name}{end}.Scalar": partial(_with_a_symbol, name + end)
        for name in _ARITHMETIC
        for end in ("", "_")
    },
    **complex_numbers.FUNCTIONS,
    **algebra.FUNCTIONS,
    **fourier.FOR_ONNX,
    "clamp": _clamp,
    **dict.fromkeys(("copy_.", "copy_.Tensor", "fill_.Tensor"), _copy),
    "nms": _suppress,
    "median.dim": _median,
    "median.": lambda x: _median(x.flatten(), 0, False)[0],
    "cat": _cat,
    "squeeze.dim": _squeeze,
    # The exporter may give a tensor other strides, which a view would not take.
    "view.": torch.reshape,
    "scaled_dot_product_attention": _attention,
    "cdist": _distances,
    # ONNX keeps equal values in their order anyway.
    "sort.stable": lambda x, stable, dim, descending: x.sort(dim, descending),
    "argsort.stable": lambda x, stable, dim, descending: x.sort(dim, descending)[1],
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    "_convolution": _traced_convolution,
}
