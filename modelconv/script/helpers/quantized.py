"""Quantized arithmetic. A quantized tensor is held as the floats that its integers stood for."""

import torch
import torch.nn.functional as F
from torch import Tensor

from modelconv.script.helpers.layers import gru_gates, lstm_gates


def round_to_grid(
    x: Tensor, scale: float, zero_point: int, low: int = 0, high: int = 255
) -> Tensor:
    """The nearest value that (integer - zero_point) * scale can be, for integers low to high."""
    return (x * (1.0 / scale)).round().clamp(low - zero_point, high - zero_point) * scale


def round_to_own_grid(x: Tensor, steps: int) -> Tensor:
    """Dynamic quantization: the grid divides the range of `x`, with 0 in it, into `steps`."""
    low, high = x.min().clamp_max(0.0), x.max().clamp_min(0.0)
    scale = ((high - low) / steps).clamp_min(6.1e-5)
    zero_point = (-low / scale).round()
    return (x * scale.reciprocal()).round().clamp(-zero_point, -zero_point + 255) * scale


def in_steps(x: Tensor, scale: float) -> Tensor:
    """Whole steps of the grid. Averages were taken of these, so their ties are exact."""
    return (x / scale).round()


def weight_values(integers: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The floats that a quantized weight stands for."""
    return (integers.to(torch.float32) - zero_point.to(torch.float32)) * scale.to(torch.float32)


def sum_bags(
    table: Tensor, indices: Tensor, offsets: Tensor | None, weights: Tensor | None, has_end: bool
) -> Tensor:
    """A quantized embedding bag always summed. Without offsets, each row of indices is a bag."""
    if offsets is None:
        rows = torch.embedding(table, indices)
        if weights is not None:
            rows = rows * weights.unsqueeze(-1)
        return rows.sum(1)
    return torch.embedding_bag(table, indices, offsets, False, 0, False, weights, has_end)[0]


def dynamic_rnn_direction(
    x: Tensor, sizes: list[int], state: Tensor, weights: list[Tensor], steps: int, reverse: bool
) -> tuple[Tensor, Tensor]:
    """One direction of a layer. `state` stacks h and c for an LSTM, and has only h for a GRU.

    The input was quantized once for all time steps, and the hidden state at each.
    """
    from_input = F.linear(round_to_own_grid(x, steps), weights[0], weights[2]).split(sizes)
    outputs = [x] * len(sizes)
    for index in range(len(sizes)):
        step = len(sizes) - 1 - index if reverse else index
        active = state[:, : sizes[step]]
        from_hidden = F.linear(round_to_own_grid(active[0], steps), weights[1], weights[3])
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
            sizes[step] = int(batch_sizes[step])
    y, finals = x.flatten(0, -2), [state] * state.size(1)
    for layer in range(len(weights) // (4 * directions)):
        y = torch.dropout(y, dropout, training and layer > 0)
        outputs = [y] * directions
        for direction in range(directions):
            at = layer * directions + direction
            start, own = state[:, at], weights[4 * at : 4 * at + 4]
            output, final = dynamic_rnn_direction(y, sizes, start, own, steps, direction == 1)
            outputs[direction], finals[at] = output, final
        y = torch.cat(outputs, 1)
    if batch_sizes is None:
        y = y.reshape([x.size(0), x.size(1), -1])
    return y, torch.stack(finals, 1)
