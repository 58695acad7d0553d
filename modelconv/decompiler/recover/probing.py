"""The evaluator on small random arrays, to see whether a method computes what a layer does.

It knows only the few operators that attention is made of, and gives up on any other.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover.evaluation import PlanMachine
from modelconv.decompiler.recover.weighted import NoMatchError, require
from modelconv.decompiler.syntax import ModulePath
from modelconv.model import DType
from modelconv.script.evaluate.machine import Scope
from modelconv.script.ir import tree
from modelconv.script.ir.tree import Call, Expr

_BUDGET = 20_000
# For one array, and for all that a run makes.
_MAX_ELEMENTS = 2**21
_MAX_TOTAL = 2**24
_DTYPES = {DType[name].code: np.dtype(name) for name in ("bool", "float32", "int64", "uint8")}


def softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _small(*shape: int) -> tuple[int, ...]:
    require(math.prod(max(size, 1) for size in shape) <= _MAX_ELEMENTS)
    return shape


def _product(x: Any, y: Any) -> Any:
    _small(*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], y.shape[-1])
    return x @ y


def _slice(x: Any, axis: int, *bounds: Any) -> Any:
    return x[(slice(None),) * range(x.ndim)[axis] + (slice(*bounds),)]


def _split(x: Any, sizes: Any, axis: int) -> Any:
    cuts = np.cumsum(sizes)[:-1] if isinstance(sizes, list) else range(sizes, x.shape[axis], sizes)
    require(len(cuts) < 8)
    return np.split(x, list(cuts), axis)


def _expand(x: Any, sizes: list[int], _: bool) -> Any:
    pairs = zip(sizes, (1,) * (len(sizes) - x.ndim) + x.shape, strict=True)
    return np.broadcast_to(x, _small(*(old if new == -1 else new for new, old in pairs)))


def _unflatten(x: Any, axis: int, sizes: list[int]) -> Any:
    axis %= x.ndim
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _fill(x: Any, mask: Any, value: float) -> Any:
    np.copyto(x, value, where=mask.astype(bool))
    return x


def _arithmetic(compute: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(x: Any, y: Any, option: Any = None) -> Any:
        require(option in (None, 1))
        _small(*np.broadcast_shapes(x.shape, np.shape(y)))
        return compute(x, y)

    return apply


def _affine(shift: Any, x: Any, y: Any, *scales: float) -> Any:
    require(set(scales) <= {1})
    return _product(x, y) if shift is None else _add(_product(x, y), shift)


_add = _arithmetic(operator.add)
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _arithmetic(getattr(operator, name)) for name in ("add", "mul", "sub")},
    **dict.fromkeys(("addmm", "baddbmm"), _affine),
    **dict.fromkeys(("bmm", "matmul"), _product),
    **dict.fromkeys(("reshape", "view"), np.reshape),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    # It takes the general way, on the CPU and with gradients.
    **dict.fromkeys(("is_grad_enabled", "prim::requires_grad"), lambda *_: True),
    **dict.fromkeys(("is_autocast_enabled", "prim::is_cuda", "prim::is_nested"), lambda *_: False),
    **dict.fromkeys(("prim::device", "prim::type"), lambda _: "cpu"),
    "add_": _arithmetic(operator.iadd),
    "chunk": lambda x, count, axis: np.split(x, range(8)[count], axis),
    "contiguous": lambda x, _: np.ascontiguousarray(x),
    "dim": np.ndim,
    "div": _arithmetic(operator.truediv),
    "equal": np.array_equal,
    "expand": _expand,
    "find": lambda text, part, *_: text.find(part),
    "is_floating_point": lambda x: x.dtype.kind == "f",
    "linear": lambda x, w, b: _affine(b, x, w.T),
    "logical_or": _arithmetic(np.logical_or),
    "masked_fill": lambda x, mask, value: _fill(x.copy(), mask, value),
    "masked_fill_": _fill,
    "mean": lambda x, axes, keep, _: x.mean(tuple(axes), keepdims=keep),
    "permute": np.transpose,
    "prim::dtype": lambda x: DType[x.dtype.name].code,
    "select": lambda x, axis, index: np.moveaxis(x, axis, 0)[index],
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "slice": _slice,
    "squeeze": np.squeeze,
    "sum": lambda x, axes, keep, _: x.sum(tuple(axes), keepdims=keep),
    "t": np.transpose,
    "to": lambda x, code, *_: x.astype(_DTYPES[code]),
    "transpose": np.swapaxes,
    "unflatten": _unflatten,
    "unsqueeze": np.expand_dims,
    "warn": lambda *_: None,
    "zeros_like": lambda x, code, *_: np.zeros(x.shape, _DTYPES.get(code, x.dtype)),
}


class Probe(PlanMachine):
    """`members` are the values of the modules' tensors and attributes."""

    def __init__(self, plan: Plan, members: Mapping[tuple[ModulePath, str], object]) -> None:
        super().__init__(plan, _BUDGET)
        self._members, self._elements = members, 0
        # How many scores were normalized, the rates of dropout that acted, and the last rate named.
        self.scores = 0
        self.dropped: list[float] = []
        self.rate = 0.0

    def value(self, expr: Expr, scope: Scope) -> Any:
        match expr:
            case tree.TensorConstant():
                require((number := self.plan.number(expr)) is not syntax.UNKNOWN)
                return number
            case tree.GetAttr() if member := syntax.member_of(expr):
                return self._members[member]
            case tree.HelperCall("separate_views", [pieces, _, _]):
                return self.value(pieces, scope)
            case tree.HelperCall() | tree.MethodCall():
                raise NoMatchError
        return super().value(expr, scope)

    def operator(self, call: Call, operands: list[Any]) -> Any:
        with np.errstate(all="ignore"):
            result = self._call(syntax.operator(call), *operands)
        if isinstance(result, np.ndarray) and (result.flags.writeable or result.base is None):
            self._elements += result.size
        require(self._elements <= _MAX_TOTAL)
        return result

    def _call(self, name: str, *operands: Any) -> Any:
        match name, operands:
            case "dropout", [x, rate, is_training]:
                self.rate = rate
                self.dropped += [rate] * bool(is_training and rate)
                return x
            case "softmax", [x, axis, None]:
                self.scores += x.size
                return softmax(x, axis)
            case "scaled_dot_product_attention", [q, k, v, mask, rate, False, *rest]:
                require(not any(rest) and (mask is None or mask.dtype.kind == "f"))
                scores = _product(q, k.swapaxes(-1, -2)) / math.sqrt(q.shape[-1])
                weights = self._call(
                    "softmax", scores if mask is None else _add(scores, mask), -1, None
                )
                return _product(self._call("dropout", weights, rate, True), v)
        return _OPERATORS[name](*operands)
