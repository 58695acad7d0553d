"""Finds the axes of a given example that can be dynamic, by running it at other sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import torch

from modelconv.model import DType
from modelconv.runtime.examples import Example
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import map_leaves

# The position of a tensor among the example's leaves, and one of its axes.
_Place: TypeAlias = tuple[int, int]
_MOST_AXES_PAIRED = 6


def choices(example: Example, runs: Callable[[Example], bool]) -> list[Example]:
    """The example with every free axis dynamic, with the batch alone, and as it is."""
    by_size: dict[int, list[_Place]] = {}
    for index, (_, leaf) in enumerate(example.named_leaves()):
        spec = _spec(leaf)
        for axis, size in enumerate(spec.axes if spec else ()):
            if isinstance(size, int) and size:
                by_size.setdefault(size, []).append((index, axis))
    names: dict[_Place, str] = {}
    for size, places in by_size.items():
        for group in _groups(places, names):
            is_batch = group[0][1] == 0 and "batch" not in names.values()
            name = "batch" if is_batch else "axis_{}_{}".format(*group[0])
            tried = _named(example, {**names, **dict.fromkeys(group, name)})
            if name not in example.sizes and any(
                runs(tried.resized(name, other)) for other in (max(size, 2) + 1, 2 * size)
            ):
                names |= dict.fromkeys(group, name)
    batch = {place: name for place, name in names.items() if name == "batch"}
    fewer = [_named(example, batch)] if batch and batch != names else []
    return [_named(example, names), *fewer, example] if names else [example]


def _groups(places: list[_Place], taken: Mapping[_Place, str]) -> Iterator[list[_Place]]:
    """Axes of one size that may vary together, without those that get taken meanwhile."""
    leading = [place for place in places if place[1] == 0]
    pairs = itertools.combinations(places[:_MOST_AXES_PAIRED], 2)
    seen: list[list[_Place]] = [[]]
    for group in (leading, *([place] for place in places), *pairs, places):
        if (left := [place for place in group if place not in taken]) not in seen:
            seen.append(left)
            yield left


def _spec(leaf: object) -> TensorSpec | None:
    if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_quantized:
        dtype = DType.__members__.get(str(leaf.dtype).removeprefix("torch."))
        return dtype and TensorSpec(tuple(leaf.shape), dtype, data=leaf)
    return leaf if isinstance(leaf, TensorSpec) else None


def _named(example: Example, names: Mapping[_Place, str]) -> Example:
    sizes, indices = dict(example.sizes), itertools.count()

    def named(leaf: object) -> object:
        index, spec = next(indices), _spec(leaf)
        if spec is None:
            return leaf
        axes = list(spec.axes)
        for axis, size in enumerate(spec.axes):
            if name := names.get((index, axis)):
                # PyTorch takes the size 1 for a constant.
                axes[axis], sizes[name] = name, max(int(size), 2)
        return replace(spec, axes=tuple(axes))

    return replace(example, specs=map_leaves(named, example.specs), sizes=sizes)
