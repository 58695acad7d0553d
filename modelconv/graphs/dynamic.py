"""Finds the axes of a given example that can be dynamic, by running it at other sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from modelconv.model import DType
from modelconv.runtime.examples import Example, as_spec
from modelconv.runtime.specs import TensorSpec

# The position of a tensor among the example's leaves, and one of its axes.
_Place: TypeAlias = tuple[int, int]
_MOST_AXES_PAIRED = 6
_LENGTHS = (DType.int32, DType.int64)


def choices(example: Example, runs: Callable[[Example], bool]) -> list[Example]:
    """The example with every free axis dynamic, then the first ones, the batch, and none."""
    by_size: dict[int, list[_Place]] = {}
    for index, spec in enumerate(map(as_spec, example.leaves())):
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
    leaves = example.leaves()
    for index, spec in enumerate(map(as_spec, leaves)):
        if spec and spec.data is not None and len(spec.axes) == 1 and spec.dtype in _LENGTHS:
            is_longest = max(spec.data.tolist(), default=0) == size
            leaves[index] = replace(spec, longest=name) if is_longest else leaves[index]
    if any(getattr(x, "longest", "") == name for x in leaves):
        yield example.with_leaves(leaves)


def without(example: Example, axis: str, given: Example) -> Example:
    """The example with this axis back at the size that it has in `given`."""

    def fixed(leaf: object, original: TensorSpec | None) -> object:
        if not isinstance(leaf, TensorSpec) or not original:
            return leaf
        pairs = zip(leaf.axes, original.axes, strict=True)
        return replace(leaf, axes=tuple(old if x == axis else x for x, old in pairs))

    sizes = {name: size for name, size in example.sizes.items() if name != axis}
    leaves = map(fixed, example.leaves(), map(as_spec, given.leaves()))
    return replace(example.with_leaves(leaves), sizes=sizes)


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


def _named(example: Example, names: Mapping[_Place, str]) -> Example:
    sizes = dict(example.sizes)
    leaves: list[Any] = [as_spec(x) or x for x in example.leaves()]
    for (index, axis), name in sorted(names.items()):
        axes = list(leaves[index].axes)
        # PyTorch takes the size 1 for a constant.
        axes[axis], sizes[name] = name, max(axes[axis], 2)
        leaves[index] = replace(leaves[index], axes=tuple(axes))
    return replace(example.with_leaves(leaves), sizes=sizes)
