"""Indices, and the shapes and strides of results."""

import torch
from torch import Tensor


def as_index(index: Tensor) -> Tensor:
    """A uint8 index was a mask."""
    if index.dtype == torch.uint8:
        return index.to(torch.bool)
    return index


def scatter_source(source: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """A 0-dim source was written at every index, like a number."""
    if source.dim() == 0:
        return source.to(like).expand_as(index)
    return source


def checked_indices(indices: Tensor, values: Tensor, size: list[int]) -> Tensor:
    """The indices of a sparse tensor had to lie inside it."""
    torch._validate_sparse_coo_tensor_args(indices, values, size)
    return indices


def checked_compressed(x: Tensor) -> Tensor:
    """torch builds a compressed sparse tensor without a look at its indices."""
    if x.layout == torch.sparse_csr or x.layout == torch.sparse_bsr:
        starts, others = x.crow_indices(), x.col_indices()
    else:
        starts, others = x.ccol_indices(), x.row_indices()
    torch._validate_sparse_compressed_tensor_args(starts, others, x.values(), x.size(), x.layout)
    return x


def checked_below(indices: Tensor, end: int) -> Tensor:
    if bool(torch.logical_or(indices < 0, indices >= end).any()):
        raise RuntimeError("an index of a sparse tensor is out of range")
    return indices


def reversed_dims(x: Tensor) -> Tensor:
    dims: list[int] = []
    for dim in range(x.dim()):
        dims.insert(0, dim)
    return x.permute(dims)


def old_flatten(x: Tensor, start_dim: int, end_dim: int) -> Tensor:
    """A 0-dim tensor stayed 0-dim."""
    if x.dim() == 0:
        return x
    return torch.flatten(x, start_dim, end_dim)


def separate_views(pieces: list[Tensor], whole: Tensor, dim: int) -> list[Tensor]:
    """The same pieces, each a view of its own. Autograd now forbids writing to those of a split."""
    start = 0
    for index in range(len(pieces)):
        pieces[index] = whole.narrow(dim, start, pieces[index].size(dim))
        start = start + pieces[index].size(dim)
    return pieces


def separate_slices(whole: Tensor, dim: int) -> list[Tensor]:
    """`unbind`, with slices that autograd allows writing to."""
    pieces = list(torch.unbind(whole, dim))
    for index in range(len(pieces)):
        pieces[index] = whole.select(dim, index)
    return pieces


def write_to_(out: Tensor, result: Tensor) -> Tensor:
    """What `out=` does."""
    return out.resize_(result.size()).copy_(result)


def contiguous_if_copied(result: Tensor, source: Tensor) -> Tensor:
    """A cast gave a contiguous copy, or else the tensor itself."""
    if result.dtype == source.dtype and result.device == source.device:
        return result
    return result.contiguous()
