"""Kernels below the public layers."""

import torch
from torch import Tensor


def add_bias(gates: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return gates
    return gates + bias


def lstm_gates(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None,
    hidden_bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The next hidden and cell state of an LSTM, from its two matrix products."""
    gates = add_bias(from_input, input_bias) + add_bias(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def gru_gates(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None,
    hidden_bias: Tensor | None,
) -> Tensor:
    """The next state of a GRU, from its two matrix products."""
    input_reset, input_update, input_new = add_bias(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = add_bias(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new)


def old_native_layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, rows: int, columns: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The input was read as a matrix, and the statistics were vectors."""
    y, mean, scale = torch.native_layer_norm(x.reshape([rows, columns]), [columns], None, None, eps)
    if weight is not None:
        y = y * weight.reshape([columns])
    if bias is not None:
        y = y + bias.reshape([columns])
    return y.reshape_as(x), mean.reshape([rows]), scale.reshape([rows])


def flat_if_empty(statistic: Tensor) -> Tensor:
    """Those of an empty batch were a vector."""
    if statistic.numel() == 0:
        return statistic.flatten()
    return statistic
