"""Works a method out on small arrays of our own, to see whether it computes what a layer does.

It knows only the few operators that attention is made of, and gives up on any other.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover.weighted import NoMatchError, require
from modelconv.decompiler.syntax import ModulePath
from modelconv.model import DType
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Call, Expr, Function

_MAX_STEPS = 5000
# For one array, and for all that a run makes.
_MAX_ELEMENTS = 2**21
_MAX_TOTAL = 2**24
_DTYPES = {DType[name].code: np.dtype(name) for name in ("bool", "float32", "int64", "uint8")}


class RefusedError(Exception):
    """The method raises on this input."""


def softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _small(*shape: int) -> tuple[int, ...]:
    require(math.prod(max(size, 1) for size in shape) <= _MAX_ELEMENTS)
    return shape


def _product(x: Any, y: Any) -> Any:
    _small(*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], y.shape[-1])
    return x @ y


def _slice(x: Any, *rest: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x[slice(*rest)]
    return x[(slice(None),) * range(x.ndim)[rest[0]] + (slice(*rest[1:]),)]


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
        if isinstance(x, str | list):
            require(compute is operator.add and len(x) + len(y) < 2000)
        elif isinstance(x, np.ndarray):
            _small(*np.broadcast_shapes(x.shape, np.shape(y)))
        else:
            require(abs(x) < 2**40 and abs(y) < 2**40)
        return compute(x, y)

    return apply


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(x: Any, y: Any) -> Any:
        require(not isinstance(x, np.ndarray))
        return compare(x, y)

    return apply


def _affine(shift: Any, x: Any, y: Any, *scales: float) -> Any:
    require(set(scales) <= {1})
    return _product(x, y) if shift is None else _add(_product(x, y), shift)


def _flat(items: list[Any]) -> list[Any]:
    require(not any(isinstance(item, list) for item in items))
    return items


_add = _arithmetic(operator.add)
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ge", "gt", "le", "lt", "ne")},
    **{name: _arithmetic(getattr(operator, name)) for name in ("add", "floordiv", "mul", "sub")},
    **dict.fromkeys(("addmm", "baddbmm"), _affine),
    **dict.fromkeys(("bmm", "matmul"), _product),
    **dict.fromkeys(("reshape", "view"), np.reshape),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    # It takes the general way, on the CPU and with gradients.
    **dict.fromkeys(("is_grad_enabled", "prim::requires_grad"), lambda *_: True),
    **dict.fromkeys(("is_autocast_enabled", "prim::is_cuda", "prim::is_nested"), lambda *_: False),
    **dict.fromkeys(("prim::device", "prim::type"), lambda _: "cpu"),
    **dict.fromkeys(("format", "str", "warn"), lambda first, *_: first),
    "Float": float,
    "Int": int,
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "add_": _arithmetic(operator.iadd),
    "all": all,
    "any": any,
    "append": lambda items, item: items.extend(_flat([item])) or items,
    "chunk": lambda x, count, axis: np.split(x, range(8)[count], axis),
    "contiguous": lambda x, _: np.ascontiguousarray(x),
    "dim": np.ndim,
    "div": _arithmetic(operator.truediv),
    "equal": np.array_equal,
    "expand": _expand,
    "find": lambda text, part, *_: text.find(part),
    "is_floating_point": lambda x: x.dtype.kind == "f",
    "len": len,
    "linear": lambda x, w, b: _affine(b, x, w.T),
    "list": list.copy,
    "logical_or": _arithmetic(np.logical_or),
    "masked_fill": lambda x, mask, value: _fill(x.copy(), mask, value),
    "masked_fill_": _fill,
    "mean": lambda x, axes, keep, _: x.mean(tuple(axes), keepdims=keep),
    "permute": np.transpose,
    "pow": math.pow,
    "prim::dtype": lambda x: DType[x.dtype.name].code,
    "remainder": _arithmetic(operator.mod),
    "select": lambda x, axis, index: np.moveaxis(x, axis, 0)[index],
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "slice": _slice,
    "sqrt": math.sqrt,
    "squeeze": np.squeeze,
    "sum": lambda x, axes, keep, _: x.sum(tuple(axes), keepdims=keep),
    "t": np.transpose,
    "to": lambda x, code, *_: x.astype(_DTYPES[code]),
    "transpose": np.swapaxes,
    "unflatten": _unflatten,
    "unsqueeze": np.expand_dims,
    "zeros_like": lambda x, code, *_: np.zeros(x.shape, _DTYPES.get(code, x.dtype)),
}


class Probe:
    """`members` are the values of the modules' tensors and attributes."""

    def __init__(self, plan: Plan, members: Mapping[tuple[ModulePath, str], object]) -> None:
        self._plan, self._members = plan, members
        self._steps = self._elements = 0
        self._values: dict[str, Any] = {}
        # How many scores were normalized, the rates of dropout that acted, and the last rate named.
        self.scores = 0
        self.dropped: list[float] = []
        self.rate = 0.0

    def run(self, function: Function, arguments: Sequence[object]) -> Any:
        names = (parameter.variable.name for parameter in function.parameters)
        self._values = dict(zip(names, arguments, strict=True))
        try:
            with np.errstate(all="ignore"):
                return (self._block(function.body) or [None])[0]
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise NoMatchError from error

    def _block(self, block: Block) -> tuple[object] | None:
        """What it returns, in a tuple."""
        for statement in block:
            self._steps += 1
            require(self._steps < _MAX_STEPS)
            if isinstance(statement, tree.Raise):
                raise RefusedError
            value = self._value(walk.expressions(statement)[0])
            match statement:
                case tree.Assign(target):
                    self._values[target.name] = value
                case tree.Unpack(targets):
                    self._values.update(zip((each.name for each in targets), value, strict=True))
                case tree.If(_, body, orelse):
                    if result := self._block(body if value else orelse):
                        return result
                case tree.Return():
                    return (value,)
                case _:
                    require(isinstance(statement, tree.Evaluate))
        return None

    def _value(self, expr: Expr) -> Any:
        match expr:
            case tree.Var(name):
                return self._values[name]
            case tree.Const() | tree.TensorConstant():
                require((number := self._plan.number(expr)) is not syntax.UNKNOWN)
                return number
            case tree.GetAttr() if member := syntax.member_of(expr):
                return self._members[member]
            case tree.Uninitialized() | tree.Self() | tree.GetAttr():
                return None
            case tree.Cast(value):
                return self._value(value)
            case tree.MakeList(items) | tree.MakeTuple(items):
                return _flat(list(map(self._value, items)))
            case tree.TupleItem(owner, index):
                return self._value(owner)[index]
            case tree.HelperCall("separate_views", [pieces, _, _]):
                return self._value(pieces)
            case Call():
                operands = (syntax.operand(expr, each.name) for each in expr.schema.arguments)
                result = self._call(syntax.operator(expr), *map(self._value, operands))
                is_new = isinstance(result, np.ndarray) and (
                    result.flags.writeable or result.base is None
                )
                self._elements += result.size if is_new else 0
                require(self._elements <= _MAX_TOTAL)
                return result
        raise NoMatchError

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
