"""The shapes that layers and products take and give."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from modelconv.model import DType
from modelconv.script.evaluate.shapes.values import (
    Misfit,
    Operands,
    Shaped,
    broadcast,
    gives,
    require,
    same,
)
from modelconv.script.operators import axes_in
from modelconv.text import counted


def _each(value: Any, count: int) -> list[int]:
    """One number for each of `count` axes."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * count if len(values) == 1 else values


def _slid(size: int, kernel: int, stride: int, pad: int, dilation: int, ceil: bool = False) -> int:
    room = size + 2 * pad - dilation * (kernel - 1) - 1 + (stride - 1 if ceil else 0)
    require(room >= 0)
    return room // stride + (0 if ceil and room // stride * stride >= size + pad else 1)


@gives("linear")
def _linear(x: Shaped, o: Operands) -> object:
    x.enters(o["weight"], f"a linear layer of width {o['weight'].shape[-1]}")
    same((x.shape[x.axis(-1)], o["weight"].shape[-1]))
    return Shaped((*x.shape[:-1], *o["weight"].shape[:-1]))


@gives("matmul mm bmm addmm baddbmm")
def _product(x: Shaped, o: Operands) -> object:
    left = o.get("mat1", o.get("batch1", x))
    right = o.get("mat2", o.get("batch2", o.get("other")))
    a, b = left.shape, right.shape
    rank = {"matmul": 0, "bmm": 3, "baddbmm": 3}.get(o["op"], 2)
    require(len(a) == len(b) == rank if rank else bool(a and b))
    left.enters(right, f"a linear layer of width {b[-2:][0]}")
    right.enters(left, f"a product of width {a[-1]}")
    same((a[-1], b[-2:][0]), *([(a[0], b[0])] if rank == 3 else []))
    shape = (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
    return Shaped(shape if left is x else broadcast(shape, x.shape))


@gives("mv addmv")
def _matrix_times_vector(x: Shaped, o: Operands) -> object:
    matrix, vector = o.get("mat", x), o["vec"]
    require((len(matrix.shape), len(vector.shape)) == (2, 1))
    same((vector.shape[0], matrix.shape[1]))
    return Shaped(matrix.shape[:1] if matrix is x else broadcast(matrix.shape[:1], x.shape))


@gives("_convolution _convolution_mode convolution conv#d conv_transpose#d")
def _convolution(x: Shaped, o: Operands) -> object:
    weight, groups = o["weight"].shape, o["groups"]
    count, is_transposed = len(weight) - 2, o.get("transposed") or "transpose" in o["op"]
    channels = weight[0] if is_transposed else weight[1] * groups
    x.enters(o["weight"], f"a {count}-D convolution of {counted(channels, 'channel')}")
    # torch takes one without a batch too, but later layers seldom mean it.
    require(len(x.shape) == count + 2)
    same((x.shape[1], channels))
    if o["padding"] == "same":
        return Shaped((x.shape[0], weight[0], *x.shape[2:]))
    padding = 0 if o["padding"] == "valid" else o["padding"]
    settings = (_each(value, count) for value in (o["stride"], padding, o["dilation"]))
    axes = list(zip(x.shape[2:], weight[2:], *settings, strict=True))
    if not is_transposed:
        return Shaped((x.shape[0], weight[0], *(_slid(*axis) for axis in axes)))
    extra = zip(axes, _each(o["output_padding"], count), strict=True)
    sizes = ((n - 1) * s - 2 * p + d * (k - 1) + more + 1 for (n, k, s, p, d), more in extra)
    return Shaped((x.shape[0], weight[1] * groups, *sizes))


def _resized(x: Shaped, sizes: list[int]) -> Shaped:
    return x.sized((*x.shape[: -len(sizes)], *sizes))


@gives("max_pool#d max_pool#d_with_indices avg_pool#d")
def _pool(x: Shaped, o: Operands) -> object:
    count = axes_in(o["op"])
    require(len(x.shape) - count in (1, 2))
    settings = (o["kernel_size"], o["stride"] or o["kernel_size"], o["padding"])
    lists = [_each(value, count) for value in (*settings, o.get("dilation", 1))]
    axes = zip(x.shape[-count:], *lists, [o["ceil_mode"]] * count, strict=True)
    return _resized(x, [_slid(*axis) for axis in axes])


@gives("adaptive_avg_pool#d adaptive_max_pool#d")
def _adaptive_pool(x: Shaped, o: Operands) -> object:
    require(len(x.shape) - axes_in(o["op"]) in (1, 2))
    return _resized(x, _each(o["output_size"], axes_in(o["op"])))


@gives(
    "upsample_nearest#d _upsample_nearest_exact#d upsample_linear1d upsample_bilinear2d"
    " upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa"
    " __interpolate"
)
def _upsample(x: Shaped, o: Operands) -> object:
    count = len(x.shape) - 2
    require(count > 0 if o["op"] == "__interpolate" else count == axes_in(o["op"]))
    if (sizes := o.get("output_size", o.get("size"))) is not None:
        return _resized(x, _each(sizes, count))
    factors = _each(o.get("scale_factors", o.get("scale_factor")), count)
    return _resized(x, [math.floor(n * by) for n, by in zip(x.shape[2:], factors, strict=True)])


@gives("pad constant_pad_nd reflection_pad#d replication_pad#d")
def _pad(x: Shaped, o: Operands) -> object:
    pads = o.get("pad", o.get("padding"))
    require(len(pads) <= 2 * len(x.shape))
    if o.get("mode", o["op"]).startswith("refl"):
        require(all(pad < x.shape[-1 - index // 2] for index, pad in enumerate(pads)))
    for axis in range(len(pads) // 2):
        size = x.shape[-1 - axis] + pads[2 * axis] + pads[2 * axis + 1]
        require(size >= 0)
        x = x.resized(-1 - axis, size)
    return x


@gives("pixel_shuffle")
def _pixel_shuffle(x: Shaped, o: Operands) -> object:
    factor, channels = o["upscale_factor"], x.shape[x.axis(-3)]
    return _resized(x, [channels // factor**2, x.shape[-2] * factor, x.shape[-1] * factor])


@gives("batch_norm instance_norm group_norm")
def _channel_norm(x: Shaped, o: Operands) -> object:
    if weight := o["weight"] or o.get("running_mean"):
        x.enters(weight, f"a norm of {counted(weight.shape[0], 'channel')}")
        same((x.shape[x.axis(1)], weight.shape[0]))
    if o.get("training") and math.prod(x.resized(1).shape) == 1:
        raise Misfit(1, 2)
    return Shaped(x.shape)


@gives("layer_norm rms_norm")
def _layer_norm(x: Shaped, o: Operands) -> object:
    sizes = [int(size) for size in o["normalized_shape"]]
    require(len(x.shape) >= len(sizes))
    same(*zip(x.shape[-len(sizes) :], sizes, strict=True))
    return Shaped(x.shape)


@gives("embedding")
def _embedding(table: Shaped, o: Operands) -> object:
    o["indices"].enters(replace(table, dtype=None), f"a table of {counted(table.shape[0], 'row')}")
    o["indices"].demand(DType.int64, table.shape[0])
    return Shaped((*o["indices"].shape, *table.shape[1:]))


@gives("scaled_dot_product_attention")
def _attention(query: Shaped, o: Operands) -> object:
    if o["attn_mask"] is not None:
        broadcast((*query.shape[:-1], o["key"].shape[-2]), o["attn_mask"].shape)
    return Shaped((*query.shape[:-1], o["value"].shape[-1]))


@gives("_native_multi_head_attention _transformer_encoder_layer_fwd")
def _fused_attention(x: Shaped, o: Operands) -> object:
    require(len(x.shape) == 3)
    same((x.shape[-1], int(o["embed_dim"])))
    return Shaped(x.shape)


@gives("lstm gru rnn_tanh rnn_relu")
def _recurrent(x: Shaped, o: Operands) -> object:
    states = o["hx"] if isinstance(o["hx"], list) else [o["hx"]]
    is_batch_first, (weight, recurrent, *_) = o["batch_first"], o["params"]
    order = "batch first" if is_batch_first else "time first"
    x.enters(weight, f"a recurrent layer of width {weight.shape[1]}, {order}")
    require(all(len(tensor.shape) == 3 for tensor in (x, *states)))
    directions, width = 2 if o["bidirectional"] else 1, recurrent.shape[1]
    front = (o["num_layers"] * directions, x.shape[0 if is_batch_first else 1])
    pairs = (pair for state in states for pair in zip(state.shape, front, strict=False))
    same((x.shape[2], weight.shape[1]), (states[0].shape[2], width), *pairs)
    return Shaped((*x.shape[:2], directions * width)), *states


@gives("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def _cell(x: Shaped, o: Operands) -> object:
    states = o["hx"] if isinstance(o["hx"], list) else [o["hx"]]
    x.enters(o["w_ih"], f"a recurrent cell of width {o['w_ih'].shape[1]}")
    require(all(len(tensor.shape) == 2 for tensor in (x, *states)))
    shape = (x.shape[0], o["w_hh"].shape[1])
    pairs = (pair for state in states for pair in zip(state.shape, shape, strict=True))
    same((x.shape[1], o["w_ih"].shape[1]), *pairs)
    return Shaped(shape)
