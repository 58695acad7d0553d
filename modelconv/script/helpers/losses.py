"""Distances and losses."""

import torch
from torch import Tensor


def reduce_loss(loss: Tensor, reduction: int) -> Tensor:
    if reduction == 1:
        return loss.mean()
    if reduction == 2:
        return loss.sum()
    return loss


def old_pairwise_distance(a: Tensor, b: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    """The distance ran along dim 1, not the last one."""
    return torch.linalg.vector_norm(a - b + eps, p, [1], keepdim)


def old_triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Tensor:
    near = old_pairwise_distance(anchor, positive, p, eps, False)
    far = old_pairwise_distance(anchor, negative, p, eps, False)
    if swap:
        far = torch.minimum(far, old_pairwise_distance(positive, negative, p, eps, False))
    return reduce_loss(torch.clamp_min(near + margin - far, 0), reduction)


def old_cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float) -> Tensor:
    """`eps` bounded the product of the norms, which were taken before broadcasting."""
    norms = torch.linalg.vector_norm(a, 2, [dim]) * torch.linalg.vector_norm(b, 2, [dim])
    return (a * b).sum([dim]) / torch.clamp_min(norms, eps)


def broadcast_cosine_similarity(a: Tensor, b: Tensor, dim: int, eps: float) -> Tensor:
    """As `old_cosine_similarity`, with the norms taken after broadcasting."""
    product = a * b
    return old_cosine_similarity(a.expand_as(product), b.expand_as(product), dim, eps)


def old_binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    """1e-12 stood in for a probability of 0, and only the numbers of elements had to agree."""
    target = target.reshape_as(x)
    log_yes = x.masked_fill(x == 0, 1e-12).log()
    log_no = (1 - x).masked_fill(x == 1, 1e-12).log()
    loss = -(log_yes * target + log_no * (1 - target))
    if weight is not None:
        loss = loss * weight.reshape_as(x)
    return reduce_loss(loss, reduction)


def old_kl_div(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """A target that was not positive counted as 0."""
    loss = target * (target.log() - x)
    return reduce_loss(torch.where(target > 0, loss, torch.zeros_like(loss)), reduction)


def either_kl_div(x: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    if log_target:
        return torch.kl_div(x, target, reduction, log_target=True)
    return old_kl_div(x, target, reduction)


def zero_if_all_ignored(
    loss: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Tensor:
    """The mean over no counted target was 0, not NaN."""
    if reduction != 1 or target.numel() == 0:
        return loss
    counted = target != ignore_index
    if weight is not None:
        counted = counted & (torch.take(weight, target * counted) != 0)
    return torch.where(counted.any(), loss, torch.zeros_like(loss))


def zero_if_all_classes_ignored(
    loss: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Tensor:
    """Of a target that holds probabilities, nothing is ignored."""
    if target.is_floating_point():
        return loss
    return zero_if_all_ignored(loss, target, weight, reduction, ignore_index)


def reshape_single_loss(loss: Tensor, scores: Tensor, reduction: int, shape: list[int]) -> Tensor:
    """The unreduced loss of a single sample had this shape."""
    if scores.dim() <= 1 and reduction == 0:
        return loss.reshape(shape)
    return loss
