"""Operators that pass an input on: slices, views, casts and arithmetic."""

from __future__ import annotations

from modelconv.script.clues.knowledge import MOST_AXES, Axis, Clues, Layout, Origin, Part, Weight
from modelconv.script.clues.uses import (
    LONGEST_TEXT,
    Each,
    Operands,
    Spelled,
    changed,
    of_rank,
    spell,
    use,
)

_OPEN_END = 2**31 - 1


@use("contiguous clone detach alias")
def _copy(clues: Clues, part: Part, operands: Operands) -> object:
    return part


@use("neg")  # and every other operator that keeps the shape
def _pointwise(clues: Clues, part: Part, operands: Operands) -> object:
    return changed(part, same_values=False)


@use("to type_as")
def _cast(clues: Clues, part: Part, operands: Operands) -> object:
    keeps_dtype = operands["op"] == "to" and not {"dtype", "other"} & operands.keys()
    return part if keeps_dtype else changed(part, same_dtype=False)


@use("add sub mul div rsub pow")
def _arithmetic(clues: Clues, part: Part, operands: Operands) -> object:
    other = operands.get("other", operands.get("exponent"))
    if isinstance(other, Weight) and other.shape:
        clues.note(part, f"is broadcast with a saved tensor of shape {list(other.shape)}")
        clues.require(part, dtype=other.tensor.dtype)
    elif isinstance(other, Part) and other != part:
        clues.note(part, f"is broadcast with {spell(other)}")
        clues.note(other, f"is broadcast with {spell(part)}")
        return None
    return None if other is None else changed(part, same_values=False)


@use("size")
def _size(clues: Clues, part: Part, operands: Operands) -> object:
    if not isinstance(dim := operands.get("dim"), int):
        return None
    clues.derive(part, lambda layout: layout[dim])
    names = {(origin.name, _same_axis(origin, dim)) for origin in part.origins}
    name, axis = names.pop()
    is_plain = not names and axis is not None
    return Spelled(f"{name}.size({axis})" if is_plain else f"{spell(part)}.size({dim})")


def _same_axis(origin: Origin, dim: int) -> int | None:
    """The axis of the input that axis `dim` is at every rank, if there is one."""
    axes = {layout[dim] for layout in origin.layouts.values() if -len(layout) <= dim < len(layout)}
    axis = axes.pop() if len(axes) == 1 else None
    return axis.index if axis and not axis.cut else None


def _subscript(part: Part, dim: int, index: str) -> str:
    if abs(dim) > MOST_AXES:
        return f"{spell(part)}[?]"
    items = [*[":"] * dim, index] if dim >= 0 else ["...", index, *[":"] * (-dim - 1)]
    return f"{spell(part)}[{', '.join(items)}]"


@use("slice narrow")
def _slice(clues: Clues, part: Part, operands: Operands) -> object:
    dim, start, end = (
        operands.get("dim", 0),
        operands.get("start", 0),
        operands.get("end", _OPEN_END),
    )
    if "length" in operands:
        length = operands["length"]
        is_literal = isinstance(start, int) and isinstance(length, int)
        end = (start + length or _OPEN_END) if is_literal else None
    step = operands.get("step", 1)
    if not isinstance(dim, int):
        return None
    is_open = isinstance(end, int) and end >= _OPEN_END
    # Only a slice that is tied to both ends has a size that tells the size of the whole.
    cut = None
    if isinstance(start, int) and isinstance(end, int) and start >= 0 and step == 1:
        cut = start if is_open else start - end if end < 0 else None

    def change(layout: Layout) -> None:
        axis = layout[dim]
        layout[dim] = Axis(axis.index, axis.cut + cut) if axis and cut is not None else None

    index = f"{'' if start == 0 else spell(start)}:{'' if is_open else spell(end)}"
    index += "" if step == 1 else f":{spell(step)}"
    return clues.derive(part, change, "" if cut == 0 else _subscript(part, dim, index))


@use("select")
def _select(clues: Clues, part: Part, operands: Operands) -> object:
    if not isinstance(dim := operands["dim"], int):
        return None
    text = _subscript(part, dim, spell(operands["index"]))
    return clues.derive(part, lambda layout: layout.pop(dim), text)


@use("unbind")
def _unbind(clues: Clues, part: Part, operands: Operands) -> object:
    return Each(_select(clues, part, {"dim": operands.get("dim", 0), "index": Spelled("i")}))


@use("chunk split split_with_sizes")
def _split(clues: Clues, part: Part, operands: Operands) -> object:
    if not isinstance(dim := operands.get("dim", 0), int):
        return None
    sizes = operands.get("split_sizes", operands.get("split_size", operands.get("chunks")))
    if isinstance(sizes, list) and all(isinstance(size, int) for size in sizes):
        clues.require(part, {dim: sum(sizes)})
    method = "chunk" if "chunks" in operands else "split"
    given = f"[{spell(sizes)}]" if isinstance(sizes, list) else spell(sizes)
    text = f"{spell(part)}.{method}({given}, {dim})[i]"
    return Each(clues.derive(part, lambda layout: layout.__setitem__(dim, None), text))


@use("unsqueeze")
def _unsqueeze(clues: Clues, part: Part, operands: Operands) -> object:
    if not isinstance(dim := operands["dim"], int):
        return None

    def change(layout: Layout) -> None:
        layout.insert(range(len(layout) + 1)[dim], None)

    return clues.derive(part, change, f"{spell(part)}.unsqueeze({dim})")


@use("transpose")
def _transpose(clues: Clues, part: Part, operands: Operands) -> object:
    a, b = operands["dim0"], operands["dim1"]
    if not isinstance(a, int) or not isinstance(b, int):
        return None

    def change(layout: Layout) -> None:
        layout[a], layout[b] = layout[b], layout[a]

    return clues.derive(part, change, f"{spell(part)}.transpose({a}, {b})")


@use("t")
def _t(clues: Clues, part: Part, operands: Operands) -> object:
    return _transpose(clues, of_rank(clues, part, 2), {"dim0": 0, "dim1": 1})


@use("permute")
def _permute(clues: Clues, part: Part, operands: Operands) -> object:
    dims = operands["dims"]
    if not isinstance(dims, list) or not all(isinstance(dim, int) for dim in dims):
        return None

    def change(layout: Layout) -> None:
        layout[:] = [layout[dim] for dim in dims]

    text = f"{spell(part)}.permute({spell(dims)})"
    return clues.derive(of_rank(clues, part, len(dims)), change, text)


@use("view reshape")
def _view(clues: Clues, part: Part, operands: Operands) -> object:
    if not isinstance(sizes := operands.get("size", operands.get("shape")), list):
        return None

    def change(layout: Layout) -> None:
        layout[:] = [None] * len(sizes)

    return clues.derive(part, change, f"{spell(part)}.view({spell(sizes)})")


@use("flatten")
def _flatten(clues: Clues, part: Part, operands: Operands) -> object:
    start, end = operands.get("start_dim", 0), operands.get("end_dim", -1)
    if not isinstance(start, int) or not isinstance(end, int):
        return None

    def change(layout: Layout) -> None:
        axes = range(max(len(layout), 1))
        if axes[start] != axes[end] or not layout:
            layout[axes[start] : axes[end] + 1] = [None]

    text = f"{spell(part)}.flatten({start}{'' if end == -1 else f', {end}'})"
    return clues.derive(part, change, text)


@use(
    "max_pool#d max_pool#d_with_indices avg_pool#d adaptive_avg_pool#d adaptive_max_pool#d"
    " upsample_nearest#d upsample_linear1d upsample_bilinear2d upsample_bicubic2d"
    " upsample_trilinear3d reflection_pad#d replication_pad#d constant_pad_nd"
)
def _resize(clues: Clues, part: Part, operands: Operands) -> object:
    digits = [int(char) for char in operands["op"] if char.isdigit()]
    if not digits and not isinstance(operands["pad"], list):
        return None
    count = digits[0] if digits else len(operands["pad"]) // 2

    def change(layout: Layout) -> None:
        for axis in range(-count, 0):
            layout[axis] = None

    resized = changed(clues.derive(part, change), same_values=False)
    has_indices = operands["op"].endswith("indices") or operands["op"].startswith("adaptive_max")
    return [resized, None] if has_indices else resized


def joined(clues: Clues, items: object, dim: object) -> Part | None:
    """The result of `cat`, which is the one operator to carry several inputs along."""
    if not isinstance(items, list) or not isinstance(dim, int):
        return None
    parts = [item for item in items if isinstance(item, Part)]
    origins = {origin.name: origin for part in parts for origin in part.origins}
    text = f"cat([{spell(items)}], {dim})"
    if not origins or len(text) > LONGEST_TEXT:
        return None
    whole = Part(text, tuple(origins.values()))
    return clues.derive(whole, lambda layout: layout.__setitem__(dim, None))
