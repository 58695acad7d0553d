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
from modelconv.runtime.values import leaves, map_leaves

# The position of a tensor among the example's leaves, and one of its axes.
_Place: TypeAlias = tuple[int, int]
_MOST_AXES_PAIRED = 6
_LENGTHS = (DType.int32, DType.int64)


def choices(example: Example, runs: Callable[[Example], bool]) -> list[Example]:
    """The example with every free axis dynamic, then the first ones, the batch, and none."""
    by_size: dict[int, list[_Place]] = {}
    for index, (_, leaf) in enumerate(example.named_leaves()):
        spec = _spec(leaf)
        for axis, size in enumerate(spec.axes if spec else ()):
            if isinstance(size, int) and size:
                by_size.setdefault(size, []).append((index, axis))
    names: dict[_Place, str] = {}
    for size, places in by_size.items():
        for group in _groups(places, names, size):
            is_batch = group[0][1] == 0 and "batch" not in names.values()
            name = "batch" if is_batch else "axis_{}_{}".format(*group[0])
            for base in () if name in example.sizes else _with_lengths(example, name, size):
                tried = _named(base, {**names, **dict.fromkeys(group, name)})
                if any(runs(tried.resized(name, x)) for x in (max(size, 2) + 1, 2 * size)):
                    example = base
                    names |= dict.fromkeys(group, name)
                    break
        # Axes may vary only if another does, which is free by itself.
        left = [place for place in places if place not in names and size > 1]
        for group in ([x for x in left if x[1] == 0], *([x] for x in left[:_MOST_AXES_PAIRED])):
            for name in dict.fromkeys(names[x] for x in places[:_MOST_AXES_PAIRED] if x in names):
                joined = dict.fromkeys(group, name) | names
                if joined != names and runs(_named(example, joined).resized(name, size + 1)):
                    names |= joined
    leading = {place: name for place, name in names.items() if place[1] == 0}
    batch = {place: name for place, name in names.items() if name == "batch"}
    kept = (x for x, more in ((names, {}), (leading, names), (batch, leading)) if x and x != more)
    return [*(_named(example, x) for x in kept), example]


def _with_lengths(example: Example, name: str, size: int) -> Iterator[Example]:
    """The example, and then with any lengths of sequences following the axis."""
    yield example

    def tied(leaf: object) -> object:
        spec = _spec(leaf)
        if spec and spec.data is not None and len(spec.axes) == 1 and spec.dtype in _LENGTHS:
            return (
                replace(spec, longest=name)
                if size in spec.data.topk(min(len(spec.data), 1))[0]
                else leaf
            )
        return leaf

    specs = map_leaves(tied, example.specs)
    if any(getattr(x, "longest", "") == name for _, x in leaves(specs, "")):
        yield replace(example, specs=specs)


def without(example: Example, axis: str, given: Example) -> Example:
    """The example with this axis back at the size that it has in `given`."""
    originals = (_spec(leaf) for _, leaf in given.named_leaves())

    def fixed(leaf: object) -> object:
        original = next(originals)
        if not isinstance(leaf, TensorSpec) or not original:
            return leaf
        pairs = zip(leaf.axes, original.axes, strict=True)
        return replace(leaf, axes=tuple(old if x == axis else x for x, old in pairs))

    sizes = {name: size for name, size in example.sizes.items() if name != axis}
    return replace(example, specs=map_leaves(fixed, example.specs), sizes=sizes)


def _groups(places: list[_Place], taken: Mapping[_Place, str], size: int) -> Iterator[list[_Place]]:
    """Axes of one size that may vary together, without those that get taken meanwhile."""
    leading = [place for place in places if place[1] == 0]
    pairs = itertools.combinations(places[:_MOST_AXES_PAIRED], 2)
    seen: list[list[_Place]] = [[]]
    singles = [[place] for place in places]
    # Alone, an axis of size 1 might only seem free, since it broadcasts.
    first = [leading, *singles] if size == 1 else [*singles, leading]
    # One may have that size by chance, as a cell of 3 by 3 beside 3 atoms.
    all_but_one = itertools.combinations(leading, len(leading) - 1) if leading[3:] else ()
    for group in (*first, *all_but_one, *pairs, places):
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
