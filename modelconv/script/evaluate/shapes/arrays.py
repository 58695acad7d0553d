"""The shapes that indexing by tensors, contractions, grids and spectra give."""

from __future__ import annotations

import math
from typing import Any

from modelconv.model import DType
from modelconv.script.evaluate.shapes.values import (
    Misfit,
    Operands,
    Shaped,
    broadcast,
    gives,
    require,
    same,
)


@gives("index")
def _index(x: Shaped, o: Operands) -> object:
    indices = {axis: index for axis, index in enumerate(o["indices"]) if index is not None}
    if any(index.assumed_dtype in (None, DType.bool, DType.uint8) for index in indices.values()):
        raise TypeError("the size that a mask gives depends on its values")
    for axis, index in indices.items():
        index.demand(DType.int64, x.shape[x.axis(axis)])
    taken = broadcast(*(index.shape for index in indices.values()))
    rest = [size for axis, size in enumerate(x.shape) if axis not in indices]
    at = min(indices) if max(indices) - min(indices) < len(indices) else 0
    return x.sized((*rest[:at], *taken, *rest[at:]))


@gives("index_select")
def _index_select(x: Shaped, o: Operands) -> object:
    require(len(o["index"].shape) < 2)
    o["index"].demand(DType.int64, x.shape[x.axis(o["dim"])])
    return x.resized(o["dim"], math.prod(o["index"].shape))


@gives("gather scatter scatter_add scatter_reduce")
def _gather(x: Shaped, o: Operands) -> object:
    index, source = o["index"], o.get("src")
    require(len(index.shape) == len(x.shape))
    index.demand(DType.int64, x.shape[x.axis(o["dim"])])
    limits = list(zip(index.shape, x.shape, strict=True))
    del limits[x.axis(o["dim"])]
    if source:
        require(len(source.shape) == len(x.shape))
        limits += zip(index.shape, source.shape, strict=True)
    same(*((n, min(n, most)) for n, most in limits))
    return x.sized(index.shape if o["op"] == "gather" else x.shape)


@gives("one_hot")
def _one_hot(x: Shaped, o: Operands) -> object:
    x.demand(DType.int64, max(o["num_classes"], 0))
    return x.sized((*x.shape, o["num_classes"]))


@gives("einsum")
def _einsum(equation: str, o: Operands) -> object:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    spread: tuple[int, ...] = ()
    for letters, tensor in zip(given.split(","), o["tensors"], strict=True):
        front, dots, back = letters.partition("...")
        more = len(tensor.shape) - len(front + back)
        require(more == 0 or (more > 0 and bool(dots)))
        end = len(front) + more
        spread = broadcast(spread, tensor.shape[len(front) : end])
        named = (*tensor.shape[: len(front)], *tensor.shape[end:])
        for letter, size in zip(front + back, named, strict=True):
            [sizes[letter]] = broadcast([sizes.get(letter, 1)], [size])
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in sizes if given.count(x) == 1))
    front, dots, back = wanted.partition("...")
    before, after = ([sizes[letter] for letter in letters] for letters in (front, back))
    return Shaped((*before, *(spread if dots else ()), *after))


@gives("tensordot")
def _tensordot(x: Shaped, o: Operands) -> object:
    pairs = ((x, o["dims_self"]), (o["other"], o["dims_other"]))
    summed = [(tensor.shape, [tensor.axis(dim) for dim in dims]) for tensor, dims in pairs]
    broadcast(*([shape[axis] for axis in axes] for shape, axes in summed))
    return Shaped(tuple(n for shape, axes in summed for i, n in enumerate(shape) if i not in axes))


@gives("broadcast_tensors meshgrid")
def _together(tensors: list[Shaped], o: Operands) -> object:
    if o["op"] == "broadcast_tensors":
        return [x.sized(broadcast(*(x.shape for x in tensors))) for x in tensors]
    require(all(len(x.shape) < 2 for x in tensors))
    sizes = [math.prod(x.shape) for x in tensors]
    if o.get("indexing") == "xy":
        sizes[:2] = sizes[1::-1]
    return [x.sized(sizes) for x in tensors]


@gives("grad")
def _gradients(_: object, o: Operands) -> object:
    return [Shaped(x.shape, x.assumed_dtype) for x in o["inputs"]]


@gives("linspace logspace hann_window hamming_window eye")
def _counted(first: Any, o: Operands) -> object:
    if o["op"] == "eye":
        return Shaped(()).sized((first, o.get("m", first)))
    return Shaped(()).sized([o.get("steps", first)])


@gives("inverse linalg_inv matrix_exp linalg_det det")
def _of_square(x: Shaped, o: Operands) -> object:
    same((x.shape[x.axis(-1)], x.shape[x.axis(-2)]))
    return x.sized(x.shape[:-2] if o["op"].endswith("det") else x.shape)


@gives("grid_sampler")
def _sampled(x: Shaped, o: Operands) -> object:
    grid = o["grid"].shape
    require(len(x.shape) == len(grid) in (4, 5))
    same((x.shape[0], grid[0]), (grid[-1], len(grid) - 2))
    return x.sized((*x.shape[:2], *grid[1:-1]))


@gives("affine_grid_generator")
def _grid(theta: Shaped, o: Operands) -> object:
    batch, _, *sizes = o["size"]
    require(len(theta.shape) == 3)
    same(*zip(theta.shape, (batch, len(sizes), len(sizes) + 1), strict=True))
    return theta.sized((batch, *sizes, len(sizes)))


@gives("unfold")
def _windows(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dimension"])]
    if size < o["size"]:
        raise Misfit(size, o["size"])
    count = (size - o["size"]) // o["step"] + 1
    return x.sized((*x.resized(o["dimension"], count).shape, o["size"]))


@gives("stft")
def _stft(x: Shaped, o: Operands) -> object:
    require(len(x.shape) in (1, 2))
    window, length = o["n_fft"], x.shape[-1]
    if o.get("center"):
        require(length > window // 2)
        length += window // 2 * 2
    if length < window:
        raise Misfit(length, window)
    bins = window if o["onesided"] is False else window // 2 + 1
    frames = (length - window) // (o["hop_length"] or window // 4) + 1
    return Shaped((*x.shape[:-1], bins, frames, *([] if o["return_complex"] else [2])))


@gives("istft")
def _istft(x: Shaped, o: Operands) -> object:
    require(len(x.shape) in (2, 3))
    window = o["n_fft"]
    require(x.shape[-2] in (window, window // 2 + 1))
    length = (o["hop_length"] or window // 4) * (x.shape[-1] - 1) + (0 if o["center"] else window)
    require(length > 0)
    return Shaped((*x.shape[:-2], o["length"] or length))


@gives("fft_fft fft_ifft fft_rfft fft_irfft")
def _fft(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dim"])]
    size = o["n"] or (2 * (size - 1) if o["op"] == "fft_irfft" else size)
    require(size > 0)
    return x.resized(o["dim"], size // 2 + 1 if o["op"] == "fft_rfft" else size)


@gives("view_as_real view_as_complex")
def _as_pairs(x: Shaped, o: Operands) -> object:
    if o["op"] == "view_as_real":
        return Shaped((*x.shape, 2))
    same((x.shape[x.axis(-1)], 2))
    return Shaped(x.shape[:-1])
