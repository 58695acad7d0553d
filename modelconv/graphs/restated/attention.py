"""torch's fused attention and encoder layer, which no exporter takes apart."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_MASKS_KEYS = 1


def multi_head(query: Tensor, key: Tensor, value: Tensor, *operands: Any) -> tuple[Tensor, Any]:
    width, heads, weight, bias, out_weight, out_bias, mask, needs_weights, averages, kind = operands
    q, k, v = (
        F.linear(x, w, b).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, w, b in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = (q * (width // heads) ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        is_of_keys = mask.dim() == 2 and kind in (_MASKS_KEYS, None)
        scores = scores.masked_fill(
            (mask[:, None, None] if is_of_keys else mask).bool(), -torch.inf
        )
    shares = scores.softmax(-1)
    result = F.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, None if not needs_weights else shares.mean(1) if averages else shares


def encoder_layer(x: Tensor, *operands: Any) -> Tensor:
    attention, (uses_gelu, norms_first, eps), weights = operands[:6], operands[6:9], operands[9:17]
    mask, kind = operands[17:]

    def attend(x: Tensor) -> Tensor:
        return multi_head(x, x, x, *attention, mask, False, False, kind)[0]

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *weights[4:6])), *weights[6:])

    for step, (scale, shift) in ((attend, weights[:2]), (feed, weights[2:4])):
        if norms_first:
            x = x + step(F.layer_norm(x, scale.shape, scale, shift, eps))
        else:
            x = F.layer_norm(x + step(x), scale.shape, scale, shift, eps)
    return x


def is_aligned(present: Tensor) -> Tensor:
    """Whether each row's padding comes last."""
    return (present[:, 1:] & ~present[:, :-1]).sum() == 0


def padded(x: Tensor, present: Tensor, filling: float, shape: list[int] | None) -> Tensor:
    length = shape[1] if shape else present.sum(1).max().item()
    torch._check(length >= 0)
    torch._check(length <= x.size(1))
    return x.masked_fill(~present[..., None], filling).narrow(1, 0, length)  # type: ignore[arg-type]
