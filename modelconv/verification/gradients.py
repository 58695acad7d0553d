"""The gradients of a result, for comparing two models that should train alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from modelconv.runtime.examples import Example
from modelconv.runtime.running import Runnable, run
from modelconv.runtime.values import differences, map_leaves, tensors
from modelconv.text import printable


def gradients(model: Runnable, example: Example, weights: Mapping[str, Any]) -> dict[str, Any]:
    """The gradients of a randomly weighted sum of the result, by argument and by weight."""

    def differentiate(*arguments: object) -> dict[str, Any]:
        with torch.enable_grad():
            given = replace(example, specs=arguments).named_leaves()
            asked = {name: x.requires_grad_() for name, x in given if _is_dense_float(x)}
            # A leaf that needs a gradient could not be written to.
            result = model(*map_leaves(lambda x: x.clone() if _is_dense_float(x) else x, arguments))
            asked |= {key: x for key, x in weights.items() if getattr(x, "requires_grad", False)}
            terms = [
                _weighted(x, seed) for seed, x in enumerate(tensors(result)) if x.requires_grad
            ]
            if not terms or not asked:
                return {}
            found = torch.autograd.grad(terms, [*asked.values()], allow_unused=True)
        return {name: x.to_dense() for name, x in zip(asked, found, strict=True) if x is not None}

    result: dict[str, Any] = run(differentiate, example.arguments()).result
    return result


def other_gradients(
    got: Mapping[str, Any], want: Mapping[str, Any], tolerance: float | None
) -> Iterator[str]:
    """A missing gradient counts as zeros, and the source's NaN and inf are skipped."""
    for name in {**want, **got}:
        zeros = torch.zeros_like(want.get(name, got.get(name)))
        left, right = got.get(name, zeros), want.get(name, zeros)
        if left.shape == right.shape and right.numel():
            # Sums cancel, so the errors in a gradient follow its largest values.
            scale = max(float(right.nan_to_num(0, 0, 0).abs().max()), 1.0)
            left, right = (x.where(right.isfinite(), zeros) for x in (left, right))
            yield from differences(
                left, right, printable(f"the gradient of {name}"), tolerance, scale
            )


def _is_dense_float(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point() and value.layout == torch.strided


def _weighted(output: torch.Tensor, seed: int) -> torch.Tensor:
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
    return (output.to_dense() * weights).sum().real
