"""The shapes that views, factories, reductions and elementwise operators give."""

from __future__ import annotations

import math
from typing import Any

from modelconv.model import DType
from modelconv.script.evaluate.shapes.values import (
    Inferred,
    Literal,
    Misfit,
    Operands,
    Shaped,
    Written,
    broadcast,
    gives,
    require,
    same,
)

_MOST_PIECES = 4096
_CUTS = (("start", 1), ("end", -1))
_NEW = Shaped(())


@gives(
    "alias cumsum argsort fill zero index_put index_add index_fill"
    " index_copy masked_scatter logical_not bitwise_not reciprocal normal uniform bernoulli data"
    " dequantize quantize_per_tensor real imag angle conj isfinite _weight_norm"
)
def unchanged(x: Shaped, o: Operands) -> object:
    is_cast = o["op"].startswith(("_cast", "type_as")) or "other" in o
    return Shaped(x.shape) if is_cast else x.sized(x.shape)


@gives(
    "remainder fmod __and__ __or__ __xor__ atan2 addcmul addcdiv lerp logaddexp polar complex"
    " _add_relu"
)
def elementwise(x: Shaped, o: Operands) -> object:
    operands = [o[name] for name in o if name not in ("op", "alpha", "rounding_mode")]
    if not all(x is None or isinstance(x, (Shaped, int, float)) for x in operands):
        raise TypeError(operands)
    tensors = [value for value in operands if isinstance(value, Shaped)]
    if o["op"] == "where" and len(operands) == 1:
        raise TypeError("its sizes depend on the values")
    if o["op"] in ("where", "masked_fill"):
        o.get("mask", x).demand(DType.bool)
    keeps = tensors[0] if o["op"] in ("add", "sub", "mul", "div", "masked_fill") else _NEW
    return keeps.sized(broadcast(*(tensor.shape for tensor in tensors)))


@gives("argmax argmin any all logsumexp linalg_vector_norm linalg_norm frobenius_norm median")
def reduced(x: Shaped, o: Operands) -> object:
    if "other" in o:
        return elementwise(x, o)
    given = o.get("dim")
    if given is None or given in ([], ()) or not x.shape:
        dims = set(range(len(x.shape)))
    else:
        dims = {x.axis(dim) for dim in (given if isinstance(given, list | tuple) else [given])}
    sizes = [1 if axis in dims else size for axis, size in enumerate(x.shape)]
    kept = (size for axis, size in enumerate(sizes) if o.get("keepdim") or axis not in dims)
    return _NEW.sized(kept)


@gives("copy")
def _copy(x: Shaped, o: Operands) -> object:
    source = o["src"].shape
    return x.sized(broadcast(x.shape, source if math.prod(source) > 1 else ()))


@gives("requires_grad")
def _differentiable(x: Shaped, o: Operands) -> object:
    x.demand(x.demands.usual if x.demands and o["requires_grad"] else None)
    return x


@gives("mse_loss l1_loss smooth_l1_loss")
def _loss(x: Shaped, o: Operands) -> object:
    shape = broadcast(x.shape, o["target"].shape)
    return Shaped(() if o["reduction"] else shape)


@gives("sort topk")
def _sorted(x: Shaped, o: Operands) -> object:
    if "k" not in o:
        return _NEW.sized(x.shape)
    require(o["k"] <= x.shape[x.axis(o["dim"])])
    return _NEW.sized(x.resized(o["dim"], o["k"]).shape)


@gives("size")
def _size(x: Shaped, o: Operands) -> object:
    return x.shape[x.axis(o["dim"])] if "dim" in o else list(x.shape)


@gives("dim numel len")
def _count(x: Shaped, o: Operands) -> object:
    if o["op"] == "len":
        return x.shape[x.axis(0)]
    return len(x.shape) if o["op"] == "dim" else math.prod(x.shape)


@gives("zeros ones empty full rand randn randint new_zeros new_ones new_empty new_full")
def _factory(_: object, o: Operands) -> object:
    return _NEW.sized(o["size"])


@gives("tensor scalar_tensor NumToTensor as_tensor")
def _from_numbers(data: Any, o: Operands) -> object:
    shape = []
    while isinstance(data, list) and data:
        shape.append(len(data))
        data = data[0]
    return Shaped(tuple(shape)) if isinstance(data, int | float) else _NEW.sized(data.shape)


@gives("arange")
def _arange(_: object, o: Operands) -> object:
    start, end, step = o.get("start", 0), o["end"], o.get("step", 1)
    is_plain = (start, step) == (0, 1) and isinstance(end, int)
    return _NEW.sized([end if is_plain else math.ceil((end - start) / step)])


@gives("view reshape _unsafe_view view_as reshape_as")
def _view(x: Shaped, o: Operands) -> object:
    sizes = list(o["other"].shape if "other" in o else o["size" if "size" in o else "shape"])
    have, stated = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    if len(x.shape) == 4 and len(sizes) == 2 and sizes[0] == -1:
        # It flattens images. That it could also cut other sizes into rows is of no use.
        rows = [math.prod(x.shape[axis:]) for axis in range(4)]
        if stated not in rows and (x.shape[-1] == x.shape[-2] or x.shape[-1] % stated):
            same((rows[1], sizes[1]))
    if have % stated if -1 in sizes else have != stated:
        literals = [size for size in sizes if isinstance(size, Literal)]
        cures = [(size, size * have // stated) for size in literals if size * have % stated == 0]
        raise Misfit(have, stated, cures)
    rest = have // stated
    if sizes and isinstance(sizes[0], Literal):
        rest = Inferred(rest)
        rest.after = sizes[0]
    return x.sized(rest if size == -1 else size for size in sizes)


@gives("flatten")
def _flatten(x: Shaped, o: Operands) -> object:
    x = x if x.shape else x.sized([1])
    start, stop = x.axis(o["start_dim"]), x.axis(o["end_dim"]) + 1
    return x.sized((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@gives("unflatten")
def _unflatten(x: Shaped, o: Operands) -> object:
    axis: Any = _view(x.sized([x.shape[x.axis(o["dim"])]]), {"size": o["sizes"]})
    return x.resized(o["dim"], *axis.shape)


@gives("expand expand_as broadcast_to")
def _expand(x: Shaped, o: Operands) -> object:
    sizes = list(o["other"].shape if "other" in o else o["size"])
    require(len(sizes) >= len(x.shape))
    own = (*[1] * (len(sizes) - len(x.shape)), *x.shape)
    sizes = [old if new == -1 else new for old, new in zip(own, sizes, strict=True)]
    same(*((new if old == 1 else old, new) for old, new in zip(own, sizes, strict=True)))
    return x.sized(sizes)


@gives("repeat tile")
def _repeat(x: Shaped, o: Operands) -> object:
    counts = o["repeats"] if "repeats" in o else [1] * (len(x.shape) - len(o["dims"])) + o["dims"]
    require(len(counts) >= len(x.shape))
    own = (*[1] * (len(counts) - len(x.shape)), *x.shape)
    return x.sized(b if a == 1 else a * b for a, b in zip(own, counts, strict=True))


@gives("t transpose permute numpy_T mT mH")
def _permute(x: Shaped, o: Operands) -> object:
    order = list(range(len(x.shape)))
    if "dims" in o:
        require(len(o["dims"]) == len(order))
        order = [x.axis(dim) for dim in o["dims"]]
    elif o["op"] in ("transpose", "mT", "mH"):
        a, b = x.axis(o.get("dim0", -2)), x.axis(o.get("dim1", -1))
        order[a], order[b] = b, a
    else:
        require(len(order) <= 2 or o["op"] == "numpy_T")
        order.reverse()
    return x.sized(x.shape[axis] for axis in order)


@gives("unsqueeze")
def _unsqueeze(x: Shaped, o: Operands) -> object:
    dim = x.axis(o["dim"], 1)
    return x.sized((*x.shape[:dim], 1, *x.shape[dim:]))


@gives("squeeze")
def _squeeze(x: Shaped, o: Operands) -> object:
    dims = {x.axis(o["dim"])} if "dim" in o and x.shape else range(len(x.shape))
    return x.sized(size for axis, size in enumerate(x.shape) if size != 1 or axis not in dims)


@gives("select")
def _select(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dim"])]
    if not -size <= o["index"] < size:
        raise Misfit(size, max(o["index"] + 1, -o["index"]))
    return x.resized(o["dim"])


@gives("slice")
def _slice(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dim"])]
    left = len(range(size)[o["start"] : o["end"] : o["step"]])
    cuts = (isinstance(o[name], Written) and o[name] * sign > 0 for name, sign in _CUTS)
    if x.demands and any(cuts):  # To cut all of an input away is allowed, but no author means it.
        require(left > 0)
    return x.resized(o["dim"], next((n for n in (size, o["end"]) if n == left), left))


@gives("narrow")
def _narrow(x: Shaped, o: Operands) -> object:
    size, end = x.shape[x.axis(o["dim"])], max(o["start"] + o["length"], -o["start"])
    if size < end:
        raise Misfit(size, end)
    return x.resized(o["dim"], o["length"])


@gives("glu diff repeat_interleave")
def _along_one_axis(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dim"])]
    if o["op"] == "glu":
        require(size % 2 == 0)
        return x.resized(o["dim"], size // 2)
    if o["op"] == "diff":
        added = sum(o[end].shape[o["dim"]] for end in ("prepend", "append") if o[end] is not None)
        return x.resized(o["dim"], max(size + added - o["n"], 0))
    return x.resized(o["dim"], size * o["repeats"])


@gives("atleast_1d atleast_2d")
def _at_least(x: Shaped, o: Operands) -> object:
    return x.sized((*[1] * (int(o["op"][-2]) - len(x.shape)), *x.shape))


@gives("cat concat")
def _cat(tensors: list[Shaped], o: Operands) -> object:
    first, *others = [x for x in tensors if x.shape != (0,)] or tensors
    require(all(len(x.shape) == len(first.shape) for x in others))
    dim = first.axis(o["dim"])
    same(*((first.shape[i], n) for x in others for i, n in enumerate(x.shape) if i != dim))
    return first.resized(dim, sum(x.shape[dim] for x in (first, *others)))


@gives("stack")
def _stack(tensors: list[Shaped], o: Operands) -> object:
    return _cat([_unsqueeze(x, o) for x in tensors], o)


@gives("split split_with_sizes chunk unsafe_chunk unsafe_split unbind")
def _split(x: Shaped, o: Operands) -> object:
    size = x.shape[x.axis(o["dim"])]
    step = math.ceil(size / o["chunks"]) if "chunks" in o else o.get("split_size", 1)
    sizes = o.get("split_sizes", step)
    if isinstance(sizes, list):
        same((size, sum(sizes)))
    elif size > _MOST_PIECES * step:
        raise ValueError(size)
    else:
        sizes = [min(step, size - start) for start in range(0, size, step)]
    return [x.resized(o["dim"], *([] if o["op"] == "unbind" else [n])) for n in sizes]
