"""Packed sequences, on padded ones.

`pack` also gives a mask of the steps that each row has, and the others take it first.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def pack(padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor, Tensor]:
    padded = padded.transpose(0, 1) if batch_first else padded
    torch._check(lengths.size(0) == padded.size(1))
    is_valid = (lengths > 0).all() & (lengths <= padded.size(0)).all()
    torch._assert_async(is_valid, "a length is not positive, or is longer than its sequence")
    mask = torch.arange(padded.size(0))[:, None] < lengths
    counts = mask.sum(1)
    return padded[mask], counts[counts > 0], mask


def _padded(mask: Tensor, data: Tensor, filling: float) -> Tensor:
    rows = (mask.flatten().cumsum(0) - 1).view(mask.shape)
    return data[rows].masked_fill(~mask.view(*mask.shape, *[1] * (data.dim() - 1)), filling)


def _pad(mask: Tensor, data: Tensor, batch_sizes: Tensor, *operands: Any) -> tuple[Tensor, Tensor]:
    batch_first, filling, total = operands
    padded = _padded(mask, data, filling)
    if isinstance(total, int) and total <= 0:
        total = batch_sizes.size(0)
    padded = torch.cat([padded, torch.full_like(padded[:1], filling)])
    padded = padded[torch.arange(total).clamp(max=mask.size(0))]
    return padded.transpose(0, 1) if batch_first else padded, mask.sum(0)


def _recurrent(name: str, mask: Tensor, data: Tensor, _: Tensor, hidden: Any, *rest: Any) -> Any:
    weights, has_biases, layers, dropout, is_training, is_bidirectional = rest
    starts = hidden if name == "lstm" else [hidden]
    for start in starts:
        torch._check(start.size(1) == mask.size(1))
    starts = [
        x.expand(-1, mask.size(1), -1).reshape(x.size(0), mask.size(1), x.size(2)) for x in starts
    ]
    directions = 1 + is_bidirectional
    each = len(weights) // (layers * directions)
    x, ends = _padded(mask, data, 0), []
    last, rows = mask.sum(0) - 1, torch.arange(mask.size(1))
    backwards = (last - torch.arange(mask.size(0))[:, None]).clamp(min=0)
    for layer in range(layers):
        results: list[Tensor] = []
        x = F.dropout(x, dropout, is_training and layer > 0)
        for index in range(layer * directions, (layer + 1) * directions):
            own, start = weights[index * each :][:each], [h[index : index + 1] for h in starts]
            given = x[backwards, rows] if results else x
            options = has_biases, 1, 0.0, False, False, False
            y = getattr(torch, name)(given, start if name == "lstm" else start[0], own, *options)[0]
            cell = [_last_cell(mask, given, y, start, own, has_biases)] if name == "lstm" else []
            ends.append([y[last, rows], *cell])
            results.append(y[backwards, rows] if results else y)
        x = torch.cat(results, -1)
    return x[mask], *map(torch.stack, zip(*ends, strict=True))


def _last_cell(
    mask: Tensor, x: Tensor, y: Tensor, start: list[Tensor], weights: list[Tensor], has_biases: bool
) -> Tensor:
    """An LSTM gives its cell only for the padded end, but its outputs tell every step's gates."""
    biases = weights[2:4] if has_biases else [None, None]
    before = torch.cat([start[0], y]).narrow(0, 0, y.size(0))
    gates = F.linear(x, weights[0], biases[0]) + F.linear(before, weights[1], biases[1])
    entry, forget, update, _ = gates.chunk(4, -1)
    present = mask[..., None].to(gates.dtype)
    decays = (F.logsigmoid(forget) * present).double()
    kept = (decays.sum(0) - decays.cumsum(0)).exp().to(gates.dtype)
    added = (entry.sigmoid() * update.tanh() * present * kept).sum(0)
    return added + start[1][0] * decays.sum(0).exp().to(gates.dtype)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_pad_packed_sequence": _pad,
    **{name: partial(_recurrent, name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
}
