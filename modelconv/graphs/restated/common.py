"""What both formats need. Most of these operators would fix a dynamic size."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.value_ranges import ValueRanges

from modelconv.graphs.restated import attention, fourier
from modelconv.graphs.symbols import DTYPES, has_hint, is_natural, kind_of
from modelconv.runtime.values import DTYPES_BY_CODE

aten = torch.ops.aten


def select(tensor: torch.Tensor, dim: int, index: Any) -> torch.Tensor:
    """torch has to know the sign of the index."""
    if not has_hint(index):
        if not is_natural(index):
            index = index + tensor.size(dim) * torch.sym_ite(index < 0, 1, 0)
            index = torch.scalar_tensor(index, dtype=torch.int64).item()
        torch._check(index >= 0)
        torch._check(index < tensor.size(dim))
    return tensor.select(dim, index)


def _equal(left: Tensor, right: Tensor) -> Any:
    return left.shape == right.shape and (left == right).all()


def _all_close(left: Tensor, right: Tensor, *limits: Any) -> Tensor:
    return torch.isclose(left, right, *limits).all()


def _shape_as_tensor(tensor: Tensor) -> Any:
    sizes = [torch.scalar_tensor(size, dtype=torch.int64) for size in tensor.shape]
    return torch.stack(sizes) if sizes else NotImplemented


def _number_as_tensor(number: Any) -> Tensor:
    return torch.scalar_tensor(number, dtype=DTYPES.get(kind_of(number), torch.complex128))


def _convolution(*operands: Any) -> Any:
    x, weight, bias, stride, padding, dilation, transposed, extra, groups = operands[:9]
    rank = weight.dim() - 2
    if x.dim() != weight.dim() or rank not in (1, 2, 3):
        return NotImplemented
    if transposed:
        run = getattr(torch, f"conv_transpose{rank}d")
        return run(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(torch, f"conv{rank}d")(x, weight, bias, stride, padding, dilation, groups)


def _interpolate(*operands: Any) -> Any:
    x, size, scale, mode, corners, recompute, antialias = operands
    corners = None if mode in ("nearest", "nearest-exact", "area") else corners
    recompute = recompute if scale is not None else None
    return torch.nn.functional.interpolate(x, size, scale, mode, corners, recompute, antialias)


def _triangle_indices(is_upper: bool, rows: Any, columns: Any, offset: int, *options: Any) -> Any:
    if isinstance(rows, int) and isinstance(columns, int):
        return NotImplemented
    distances = torch.arange(columns) - torch.arange(rows)[:, None]
    indices = (distances >= offset if is_upper else distances <= offset).nonzero().t()
    return aten._to_copy(indices, dtype=options[0], memory_format=torch.contiguous_format)


def _linspace(start: Any, end: Any, steps: Any, dtype: Any, *options: Any) -> Any:
    if isinstance(steps, int):
        return NotImplemented
    gaps = torch.scalar_tensor(steps - 1, dtype=torch.float64).clamp(min=1)
    low, high = (x if isinstance(x, Tensor) else _number_as_tensor(x) for x in (start, end))
    points = low + (high - low) * (torch.arange(steps).double() / gaps)
    return points.to(DTYPES_BY_CODE.get(dtype, torch.get_default_dtype()))


def _tensordot(left: Tensor, right: Tensor, *summed: list[int]) -> Any:
    """torch's asks of each size whether it is 1."""
    pairs = zip(*summed, strict=True)
    if not summed[0] or not all(
        statically_known_true(left.size(i) == right.size(j)) for i, j in pairs
    ):
        return NotImplemented
    count = len(summed[0])
    left = left.movedim(summed[0], list(range(-count, 0))).flatten(-count)
    right = right.movedim(summed[1], list(range(count)))
    result = left.reshape(math.prod(left.shape[:-1]), left.size(-1)) @ right.reshape(
        left.size(-1), math.prod(right.shape[count:])
    )
    return result.view((*left.shape[:-1], *right.shape[count:]))


def _gradients(*operands: Any) -> Any:
    """Backward formulas ask whether a size is 0 or 1, though their general way suits those too."""
    if not operands[1:]:  # the attribute of that name
        return NotImplemented
    shapes = operands[0][0].fake_mode.shape_env

    def assume(ranges: dict[Any, Any]) -> None:
        shapes.var_to_range.update(ranges)
        shapes._maybe_evaluate_static.cache_clear()

    small = {
        x: y for x, y in shapes.var_to_range.items() if y.is_int and 0 <= y.lower < 2 < y.upper
    }
    assume({x: ValueRanges(2, y.upper) for x, y in small.items()})
    try:
        return aten.grad(*operands)
    finally:
        assume(small)


def _cell(run: Callable[..., Any], x: Tensor, hidden: Any, *weights: Any) -> Any:
    """torch compares the two batches, which it cannot if the state's is only known in a call."""
    states = hidden if isinstance(hidden, list) else [hidden]
    if all(has_hint(state.size(0)) for state in states):
        return NotImplemented
    states = [state.index_select(0, torch.arange(x.size(0))) for state in states]
    return run(x, states if isinstance(hidden, list) else states[0], *weights)


def _unbind(x: Tensor, dim: int) -> Any:
    """torch cannot trace a write to one of the results if it does not know their sizes."""
    is_open = not all(map(has_hint, x.shape)) and isinstance(x.size(dim), int)
    return [x.select(dim, i) for i in range(x.size(dim))] if is_open else NotImplemented


COMMON: dict[str, Callable[..., Any]] = {
    "size": lambda x, *axis: x.size(*axis) if axis else list(x.shape),
    "stride": lambda x, *axis: x.stride(*axis) if axis else list(x.stride()),
    "len.Tensor": lambda x: x.size(0),
    "numel": Tensor.numel,
    "storage_offset": Tensor.storage_offset,
    "data": Tensor.detach,
    "equal": _equal,
    "allclose": _all_close,
    "_shape_as_tensor": _shape_as_tensor,
    "NumToTensor": _number_as_tensor,
    "select.int": select,
    "split.": aten.split_with_sizes.default,
    "copy_.int": Tensor.fill_,
    "copy_.float": Tensor.fill_,
    "_convolution": _convolution,
    "__interpolate": _interpolate,
    "triu_indices": partial(_triangle_indices, True),
    "tril_indices": partial(_triangle_indices, False),
    "linspace": _linspace,
    "tensordot": _tensordot,
    "grad.": _gradients,
    "unbind.int": _unbind,
    **{
        f"{name}_cell": partial(_cell, getattr(torch, f"{name}_cell"))
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
    "istft": fourier.istft,
    "_native_multi_head_attention": attention.multi_head,
    "_transformer_encoder_layer_fwd": attention.encoder_layer,
}
