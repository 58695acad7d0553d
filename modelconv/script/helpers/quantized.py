"""Quantized arithmetic. A quantized tensor is held as the floats that its integers stood for."""

import torch
import torch.nn.functional as F
from torch import Tensor

from modelconv.script.helpers.layers import add_bias, gru_gates, lstm_gates


def round_to_grid(
    x: Tensor, scale: float, zero_point: int, low: int = 0, high: int = 255
) -> Tensor:
    """The nearest value that (integer - zero_point) * scale can be, for integers low to high."""
    return (x * (1.0 / scale)).round().clamp(low - zero_point, high - zero_point) * scale


def pair_overflow(levels: Tensor, integers: Tensor) -> Tensor:
    """What fbgemm lost of each sum, as it added neighbouring products in 16 bits that saturate."""
    padding = [0, integers.size(1) % 2]
    weights = torch.constant_pad_nd(integers, padding).reshape([-1, 2])
    inputs = torch.unflatten(torch.constant_pad_nd(levels, padding), -1, [-1, 2])
    large = (weights.sum(1).abs() > 128).nonzero().flatten()
    columns, rows = large % inputs.size(-2), large // inputs.size(-2)
    sums = (inputs.index_select(-2, columns) * weights.index_select(0, large)).sum(-1)
    lost = levels.new_zeros(levels.size()[:-1]).unsqueeze(-1) + integers.new_zeros(
        [integers.size(0)]
    )
    return lost.index_add(-1, rows, sums - sums.clamp(-32768, 32767))


def dynamic_linear(
    x: Tensor, weight: Tensor, scale: Tensor, zero_point: Tensor, bias: Tensor | None, steps: int
) -> Tensor:
    """A linear layer that first rounds `x` to `steps` parts of its own range, with 0 in it."""
    low, high = x.min().clamp_max(0.0), x.max().clamp_min(0.0)
    step = ((high - low) / steps).clamp_min(6.1e-5)
    zero = (-low / step).round()
    levels = ((x * step.reciprocal()).round() + zero).clamp(0, 255)
    integers = weight.to(torch.float32)
    sums = F.linear(levels - zero, integers - zero_point.to(torch.float32))
    if steps > 127:
        sums = sums - pair_overflow(levels, integers)
    return add_bias(sums * (step * scale.flatten().to(torch.float32)), bias)


def in_steps(x: Tensor, scale: float) -> Tensor:
    """Whole steps of the grid. The kernels summed these, so sums and their ties are exact."""
    return (x / scale).round()


def weight_steps(integers: Tensor, zero_point: Tensor) -> Tensor:
    return integers.to(torch.float32) - zero_point.to(torch.float32)


def requantize(
    sums: Tensor,
    input_scale: float,
    weight_scale: Tensor,
    bias: Tensor | None,
    axes_after_channels: int,
    scale: float,
    low: int,
    high: int,
) -> Tensor:
    """From sums of products of steps to `low` to `high` steps of `scale`, in fbgemm's order."""
    shape = [-1] + [1] * axes_after_channels
    unit = weight_scale.to(torch.float32).reshape(shape) * input_scale
    if bias is not None:
        sums = sums + bias.reshape(shape) / unit
    return (sums * (unit / scale)).round().clamp(low, high) * scale


def weight_values(integers: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The floats that a quantized weight stands for."""
    return weight_steps(integers, zero_point) * scale.to(torch.float32)


def sum_bags(
    table: Tensor, indices: Tensor, offsets: Tensor | None, weights: Tensor | None, has_end: bool
) -> Tensor:
    """A quantized embedding bag always summed. Without offsets, each row of indices is a bag."""
    if offsets is None:
        rows = torch.embedding(table, indices)
        if weights is not None:
            rows = rows * weights.unsqueeze(-1)
        return rows.sum(1)
    starts = offsets.contiguous()
    return torch.embedding_bag(table, indices, starts, False, 0, False, weights, has_end)[0]


def dynamic_rnn_direction(
    x: Tensor, sizes: list[int], state: Tensor, own: list[Tensor], steps: int, reverse: bool
) -> tuple[Tensor, Tensor]:
    """One direction of a layer. `state` stacks h and c for an LSTM, and has only h for a GRU.

    `own` has the weight, scale, zero point and bias for the input, and then for the hidden state.
    The input was quantized once for all time steps, and the hidden state at each.
    """
    gates = dynamic_linear(x, own[0], own[1], own[2], own[3], steps)
    from_input = gates.split_with_sizes(sizes)
    outputs = [x] * len(sizes)
    for index in range(len(sizes)):
        step = len(sizes) - 1 - index if reverse else index
        active = state.narrow(1, 0, sizes[step])
        from_hidden = dynamic_linear(active[0], own[4], own[5], own[6], own[7], steps)
        if state.size(0) == 2:
            hidden, cell = lstm_gates(from_input[step], from_hidden, active[1], None, None)
            active = torch.stack([hidden, cell])
        else:
            active = gru_gates(from_input[step], from_hidden, active[0], None, None).unsqueeze(0)
        outputs[step] = active[0]
        state = torch.cat([active, state[:, sizes[step] :]], 1)
    return torch.cat(outputs), state


def dynamic_rnn(
    x: Tensor,
    batch_sizes: Tensor | None,
    state: Tensor,
    weights: list[Tensor],
    steps: int,
    directions: int,
    dropout: float,
    training: bool,
) -> tuple[Tensor, Tensor]:
    """A dynamically quantized LSTM or GRU, on a packed sequence or on one with time first."""
    sizes = [x.size(1)] * x.size(0)
    if batch_sizes is not None:
        sizes = [0] * batch_sizes.size(0)
        for step in range(batch_sizes.size(0)):
            sizes[step] = int(batch_sizes.select(0, step))
    y, finals = x.flatten(0, -2), [state] * state.size(1)
    for layer in range(len(weights) // (8 * directions)):
        y = torch.dropout(y, dropout, training and layer > 0)
        outputs = [y] * directions
        for direction in range(directions):
            at = layer * directions + direction
            start, own = state[:, at], weights[8 * at : 8 * at + 8]
            output, final = dynamic_rnn_direction(y, sizes, start, own, steps, direction == 1)
            outputs[direction], finals[at] = output, final
        y = torch.cat(outputs, 1)
    if batch_sizes is None:
        y = y.reshape([x.size(0), x.size(1), -1])
    return y, torch.stack(finals, 1)
