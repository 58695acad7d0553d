"""The operators of torch_scatter 2. None writes to `out`, from which the reduction only starts."""

import math

import torch
from torch import Tensor


def spread_index(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """The index with the shape of `src`. One with a single axis runs along `dim`."""
    if index.dim() == 1:
        for _ in range(dim % src.dim()):
            index = index.unsqueeze(0)
    for _ in range(src.dim() - index.dim()):
        index = index.unsqueeze(-1)
    return index.expand_as(src)


def resized_axis(x: Tensor, dim: int, size: int) -> list[int]:
    shape = list(x.size())
    shape[dim] = size
    return shape


def scatter_start(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> Tensor:
    if out is not None:
        return out.clone()
    if size is not None:
        return src.new_zeros(resized_axis(src, dim, size))
    if index.numel() == 0:
        return src.new_zeros(resized_axis(src, dim, 0))
    return src.new_zeros(resized_axis(src, dim, int(index.max()) + 1))


def scatter_sum(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> Tensor:
    index = spread_index(index, src, dim)
    return scatter_start(src, index, dim, out, size).scatter_add(dim, index, src)


def scatter_mul(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
) -> Tensor:
    """A zero gets no gradient."""
    index = spread_index(index, src, dim)
    start = scatter_start(src, index, dim, out, size)
    if out is None and src.numel() > 0:
        start = torch.ones_like(start)
    return start.scatter_reduce(dim, index, torch.where(src == 0, src.detach(), src), "prod")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, rounding: str
) -> Tensor:
    total = scatter_sum(src, index, dim, out, size)
    count = scatter_sum(torch.ones_like(src), index, dim, None, total.size(dim)).clamp(1)
    if total.is_floating_point():
        return total / count
    return torch.div(total, count, rounding_mode=rounding)


def best_last(x: Tensor, largest: bool) -> Tensor:
    """`x` in an order in which the wanted extreme is the maximum. It is its own inverse."""
    if largest:
        return x
    if x.is_floating_point():
        return torch.neg(x)
    return torch.bitwise_not(x)


def lowest_finite(like: Tensor) -> Tensor:
    if like.is_floating_point():
        return torch.nan_to_num(like.new_full([1], -math.inf))
    if like.dtype == torch.uint8:
        return like.new_zeros([1])
    return like.new_ones([1]) << (8 * like.element_size() - 1)


def scatter_extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, largest: bool
) -> tuple[Tensor, Tensor]:
    """The first extreme and its place. Where none wins, and NaN never does, 0 and the length."""
    index = spread_index(index, src, dim)
    start, length = scatter_start(src, index, dim, out, size), src.size(dim)
    keys, bar = best_last(src.detach(), largest), lowest_finite(src).expand_as(start)
    if out is not None:
        bar = best_last(start.detach(), largest)
    own_bar = bar.gather(dim, index)
    competes = keys > own_bar
    best = bar.scatter_reduce(dim, index, torch.where(competes, keys, own_bar), "amax")
    wins = competes & (keys == best.gather(dim, index))
    places = spread_index(torch.arange(length, device=src.device), src, dim)
    winners = index.new_full(start.size(), length)
    winners = winners.scatter_reduce(dim, index, places.masked_fill(~wins, length), "amin")
    padded = torch.cat([src, src.new_zeros(resized_axis(src, dim, 1))], dim)
    return torch.where(winners < length, padded.gather(dim, winners), start), winners


def segment_numbers(src: Tensor, pointers: Tensor, length: int) -> Tensor:
    """The segment of each of `length` places, from 1. A place outside has 0, or one too many."""
    rows = list(src.size())[: pointers.dim() - 1]
    places = torch.arange(length, device=src.device).expand(rows + [length])  # noqa: RUF005
    pointers = pointers.expand(rows + [pointers.size(-1)])  # noqa: RUF005
    return torch.searchsorted(pointers.contiguous(), places.contiguous(), right=True)


def segment_sum(src: Tensor, pointers: Tensor, averages: bool) -> Tensor:
    dim, count = pointers.dim() - 1, max(pointers.size(-1) - 1, 0)
    index = segment_numbers(src, pointers, src.size(dim))
    if averages:
        padded = scatter_mean(src, index, dim, None, count + 2, "trunc")
    else:
        padded = scatter_sum(src, index, dim, None, count + 2)
    return padded.narrow(dim, 1, count).contiguous()


def segment_extreme(src: Tensor, pointers: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """A segment with items and no winner gives the worst finite number, and an empty one 0."""
    dim, count = pointers.dim() - 1, max(pointers.size(-1) - 1, 0)
    index = segment_numbers(src, pointers, src.size(dim))
    values, winners = scatter_extreme(src, index, dim, None, count + 2, largest)
    items = scatter_sum(torch.ones_like(src, dtype=torch.int64), index, dim, None, count + 2)
    worst = best_last(lowest_finite(src), largest)
    values = torch.where((items > 0) & (winners == src.size(dim)), worst, values)
    return values.narrow(dim, 1, count).contiguous(), winners.narrow(dim, 1, count).contiguous()


def gather_coo(src: Tensor, index: Tensor) -> Tensor:
    dim = index.dim() - 1
    return src.gather(
        dim, spread_index(index, src.new_empty(resized_axis(src, dim, index.size(dim))), dim)
    )


def gather_csr(src: Tensor, pointers: Tensor, out: Tensor | None) -> Tensor:
    dim = pointers.dim() - 1
    if out is not None:
        start = out.clone()
    elif src.numel() == 0:
        start = src.new_zeros(resized_axis(src, dim, 0))
    else:
        start = src.new_zeros(resized_axis(src, dim, int(pointers.flatten()[-1])))
    if src.numel() == 0:
        return start
    index = spread_index(segment_numbers(src, pointers, start.size(dim)), start, dim) - 1
    inside = index.clamp(0, src.size(dim) - 1)
    return torch.where(index == inside, src.gather(dim, inside), start)


def into_out_(out: Tensor | None, result: Tensor) -> Tensor:
    if out is not None:
        return out.copy_(result)
    return result
