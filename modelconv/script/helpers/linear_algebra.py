"""The solvers and factorizations that `torch.linalg` replaced."""

import math

import torch
from torch import Tensor


def as_columns(b: Tensor) -> Tensor:
    """A vector counted as one column."""
    if b.dim() == 1:
        return b.unsqueeze(1)
    return b


def old_solve(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The solution of `a @ x = b`, and the LU factors of `a`."""
    factors, pivots = torch.linalg.lu_factor(a)
    x = torch.linalg.lu_solve(factors, pivots, as_columns(b))
    batches = list(x.size())
    batches[-1] = -1
    return x, factors.expand(batches)


def old_lu_solve(b: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    """`b` could be a batch of vectors."""
    if b.dim() < factors.dim():
        return torch.linalg.lu_solve(factors, pivots, b.unsqueeze(-1)).squeeze(-1)
    return torch.linalg.lu_solve(factors, pivots, b)


def old_triangular_solve(
    b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool
) -> tuple[Tensor, Tensor]:
    """The solution, and a copy of `a` for each of its batches."""
    matrix = a.transpose(-2, -1) if transpose else a
    x = torch.linalg.solve_triangular(matrix, b, upper=upper != transpose, unitriangular=unit)
    batches = list(x.size())
    batches[-1] = -1
    return x, a.expand(batches).clone()


def chain_product(matrices: list[Tensor]) -> Tensor:
    if len(matrices) == 1:
        return matrices[0].clone()
    return torch.linalg.multi_dot(matrices)


def old_lstsq(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The solution with the residuals below it, and the QR or LQ factors of `a`."""
    b = as_columns(b)
    rows, columns = a.size(0), a.size(1)
    if rows < columns:
        factors, scales = torch.geqrf(a.t())
        x = torch.linalg.solve_triangular(factors[:rows].t(), b, upper=False)
        x = torch.constant_pad_nd(x, [0, 0, 0, columns - rows])
        return torch.ormqr(factors, scales, x, True, False), factors.t()
    factors, scales = torch.geqrf(a)
    rotated = torch.ormqr(factors, scales, b, True, True)
    x = torch.linalg.solve_triangular(factors[:columns], rotated[:columns], upper=True)
    return torch.cat([x, rotated[columns:]]), factors


def old_symeig(a: Tensor, vectors: bool, upper: bool, zeros: bool) -> tuple[Tensor, Tensor]:
    """Vectors that were not asked for were zeros, and later empty."""
    triangle = "U" if upper else "L"
    if vectors:
        values, columns = torch.linalg.eigh(a, triangle)
        return values, columns
    if zeros:
        return torch.linalg.eigvalsh(a, triangle), torch.zeros_like(a)
    return torch.linalg.eigvalsh(a, triangle), a.new_zeros([0])


def old_eig(a: Tensor, vectors: bool) -> tuple[Tensor, Tensor]:
    """Values were real pairs. Two conjugate vectors were a real and an imaginary column."""
    if not vectors:
        return torch.view_as_real(torch.linalg.eigvals(a)), a.new_zeros([0])
    values, columns = torch.linalg.eig(a)
    packed = torch.where(torch.imag(values) < 0, -torch.imag(columns), torch.real(columns))
    return torch.view_as_real(values), packed


def real_or_complex_eig(a: Tensor, vectors: bool) -> tuple[Tensor, Tensor]:
    """A complex matrix had complex results."""
    if not a.is_complex():
        return old_eig(a, vectors)
    if not vectors:
        return torch.linalg.eigvals(a), a.new_zeros([0])
    values, columns = torch.linalg.eig(a)
    return values, columns


def old_qr(a: Tensor, some: bool) -> tuple[Tensor, Tensor]:
    q, r = torch.linalg.qr(a, "reduced" if some else "complete")
    return q, r


def pivoted_cholesky(a: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """The Cholesky factor that takes the largest remaining diagonal first, and that order."""
    half = a.triu() if upper else a.tril().t()
    a = half + half.triu(1).t()
    rest, taken = a, torch.zeros_like(a[0], dtype=torch.bool)
    order = a.new_zeros([0], dtype=torch.int64)
    for _ in range(a.size(0)):
        pivot = rest.diagonal().masked_fill(taken, -math.inf).argmax(0, True)
        row = rest.index_select(0, pivot)
        rest = rest - row.t() * row / row.index_select(1, pivot)
        taken, order = taken.index_fill(0, pivot, 1), torch.cat([order, pivot])
    ordered = a.index_select(0, order).index_select(1, order)
    return torch.linalg.cholesky(ordered, upper=upper), order.to(torch.int32)


def old_cross(a: Tensor, b: Tensor, dim: int) -> Tensor:
    """A negative dim meant the first one of size 3."""
    if dim < 0:
        dim = list(a.size()).index(3)
    return torch.cross(a, b, dim)


def with_last_dim(norm: Tensor, keepdim: bool) -> Tensor:
    """`keepdim` of a nuclear norm kept one dim, not both."""
    return norm.unsqueeze(-1) if keepdim else norm
