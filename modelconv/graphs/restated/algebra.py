"""Solves small linear systems, for which ONNX has no operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from modelconv.graphs.restated.complex_numbers import joined, parts

_MOST_UNKNOWNS = 16


def _eliminated(matrix: Tensor, sides: Tensor) -> Tensor:
    """Gauss-Jordan with the largest pivot of each column, in float64."""
    size = matrix.size(-1)
    batch = torch.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    system = torch.cat([x.double().expand(*batch, -1, -1) for x in (matrix, sides)], -1)
    rows = torch.arange(size)[:, None]
    for step in range(size):
        best = (
            system[..., step : step + 1].abs().float().masked_fill(rows < step, -1).argmax(-2, True)
        )
        is_best, is_here = (rows == best).double(), (rows == step).double()
        pivot = (system * is_best).sum(-2, True)
        system = system + (is_here - is_best) * (pivot - system[..., step : step + 1, :])
        pivot = pivot / pivot[..., step : step + 1]
        system = system - (system[..., step : step + 1] - is_here) * pivot
    return system[..., size:].to(matrix.dtype)


def _solve(matrix: Tensor, sides: Tensor, is_left: bool = True) -> Any:
    if not is_left or not isinstance(size := matrix.size(-1), int) or size > _MOST_UNKNOWNS:
        return NotImplemented
    is_vector = sides.dim() == 1 or (
        sides.dim() == matrix.dim() - 1 and sides.shape == matrix.shape[:-1]
    )
    (a, b), columns = parts(matrix), [x[..., None] if is_vector else x for x in parts(sides)]
    if not matrix.is_complex():
        result = _eliminated(a, columns[0])
        return result[..., 0] if is_vector else result
    both = _eliminated(
        torch.cat([torch.cat([a, -b], -1), torch.cat([b, a], -1)], -2), torch.cat(columns, -2)
    )
    return joined(*(x[..., 0] if is_vector else x for x in both.chunk(2, -2)))


def _inverse(matrix: Tensor) -> Any:
    identity = torch.eye(matrix.size(-1), dtype=matrix.dtype.to_real())
    return _solve(matrix, identity.expand(matrix.shape))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "linalg_solve": _solve,
    "linalg_inv": _inverse,
    "inverse": _inverse,
}
