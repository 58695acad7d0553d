"""Arithmetic on symbols.

A float without a hint is computed on float64 tensors, since ONNX would round it to float32.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from modelconv.graphs.capture.tape import Step, Tape
from modelconv.graphs.symbols import DTYPES, SYMBOLS, expression, has_hint, is_natural, kind_of

_COMPARISONS = {name: getattr(operator, name) for name in "eq ne lt le gt ge".split()}
_LOGIC: dict[str, Callable[..., Any]] = {
    "__and__": operator.and_,
    "__or__": operator.or_,
    "__xor__": operator.ne,
    "__not__": torch.sym_not,
}
_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg floordiv".split()},
    "div": operator.truediv,
    "remainder": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "abs": lambda x: torch.sym_max(x, -x),
    "pow": lambda x, y: torch.sym_float(x) ** y,
    "sqrt": lambda x: torch.sym_float(x) ** 0.5,
    "Float": torch.sym_float,
    "Int": torch.sym_int,
    "floor": math.floor,
    "ceil": math.ceil,
    "__range_length": lambda start, stop, step: torch.sym_max(0, -((start - stop) // step)),
    "__derive_index": lambda index, start, step: start + index * step,
}
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    **{
        name: getattr(torch, name)
        for name in "add sub mul div neg abs pow remainder floor ceil round sqrt log log10 log1p"
        " exp expm1 sin cos tan tanh atan2 isnan isinf isfinite".split()
    },
    "floordiv": torch.floor_divide,
    "min": torch.minimum,
    "max": torch.maximum,
    **dict.fromkeys(("Float", "Int"), lambda x: x),
}


def evaluated(formula: Any, symbols: Sequence[Any], *values: Any) -> Any:
    names = {"math": math, "max": torch.sym_max, "min": torch.sym_min, "float": torch.sym_float}
    known = dict(zip(map(str, symbols), values, strict=True))
    return eval(PythonPrinter().doprint(formula), {**names, "torch": torch, **known})


def _item(tensor: torch.Tensor, natural: bool) -> Any:
    number = tensor.item()
    if natural:
        torch._check(number >= 0)
    return number


class SymbolTape(Tape):
    """A tape that also computes with the numbers that only a call will know."""

    def __init__(self, doubts_small_sizes: bool) -> None:
        super().__init__()
        self._doubts_small_sizes = doubts_small_sizes
        # The dynamic sizes of the arguments, by their symbols.
        self.sizes: dict[Any, Any] = {}
        # The conditions on sizes whose both sides the graph keeps.
        self.tested: list[Any] = []
        # For the size of a branch's result, the larger of the two that it can be.
        self.at_most: dict[Any, Any] = {}
        # The values in the example of conditions that hold for every size from 2 on, or for none.
        self._doubted: dict[int, bool] = {}

    def hint(self, number: Any) -> Any:
        """Its value in the example, if the sizes decide it."""
        if not isinstance(number, SYMBOLS):
            return number
        return self._doubted.get(id(number), number.node.hint)

    def from_tensor(self, tensor: torch.Tensor, kind: type | None, natural: bool = False) -> Any:
        if self.is_constant(tensor):
            return self.computed(kind or torch.Tensor.item, tensor)
        kind = kind or (
            float if tensor.is_floating_point() else bool if tensor.dtype is torch.bool else int
        )
        # A copy, which later writes leave alone.
        copy = self.record(lambda x: x.detach().reshape(()).to(DTYPES[kind], copy=True), tensor)
        return self.record(_item, copy, natural)

    def source(self, number: object) -> Any:
        """The tensor that a number was read from, if it was."""
        step = self.producers.get(id(number))
        if step and step.function is torch.sym_not:
            inner = self.source(step.operands[0])
            return None if inner is None else self.record(torch.logical_not, inner)
        return step.operands[0] if step and step.function is _item else None

    def as_tensor(self, number: Any) -> Any:
        if isinstance(number, torch.Tensor):
            return number
        if (source := self.source(number)) is not None:
            return source
        made = partial(torch.scalar_tensor, dtype=DTYPES[kind_of(number)])
        return self.record(made, number)

    def of_sizes(self, formula: Any) -> Any:
        """The value of a formula; None if it has other symbols than the arguments' sizes."""
        symbols = list(formula.free_symbols)
        if not all(symbol in self.sizes for symbol in symbols):
            return None
        return self.record(partial(evaluated, formula, symbols), *map(self.sizes.get, symbols))

    def compute(self, name: str, kind: type | None, *operands: Any) -> Any:
        """An operator that gives a `kind`. None if it has no symbolic form."""
        kinds = set(map(kind_of, operands))
        if name == "Bool":
            return self.compute("ne", bool, operands[0], 0)
        if kinds == {bool} and name in _LOGIC:
            return self._logic(_LOGIC[name], *operands)
        has_floats = kind is float or float in kinds
        needs_tensors = has_floats and not all(map(has_hint, operands))
        if name in _COMPARISONS and not (needs_tensors or bool in kinds):
            return self._compared(_COMPARISONS[name], *operands)
        if name in ("floor", "ceil", "Int") and (ratio := self._ratio(operands[0], True)):
            if name == "ceil":
                return self.record(lambda x, y: (x + y - 1) // y, *ratio)
            if name == "floor" or is_natural(ratio[0]):
                return self.record(operator.floordiv, *ratio)
        if name in _ON_SYMBOLS and not (needs_tensors or bool in kinds):
            result = self.record(_ON_SYMBOLS[name], *operands)
            is_short = kind is float and kind_of(result) is int
            return self.record(torch.sym_float, result) if is_short else result
        if name not in _ON_TENSORS or (name == "round" and all(map(has_hint, operands))):
            return None
        dtype = DTYPES[float if has_floats else int]
        result = self.record(
            lambda *xs: _ON_TENSORS[name](*(x.to(dtype) for x in xs)),
            *map(self.as_tensor, operands),
        )
        return self.from_tensor(result, kind)

    def all(self, conditions: Sequence[Any]) -> Any:
        return reduce(partial(self._logic, operator.and_), conditions, True)

    def any(self, conditions: Sequence[Any]) -> Any:
        return reduce(partial(self._logic, operator.or_), conditions, False)

    def negated(self, condition: Any) -> Any:
        return self._logic(torch.sym_not, condition)

    def chosen(self, condition: Any, left: Any, right: Any) -> Any:
        """`left if condition else right`, where both are at hand."""
        kind = kind_of(left)
        if kind is bool:
            if left is True or right is True:
                other = (condition, right) if left is True else (self.negated(condition), left)
                return self.any(other)
            return self.any(
                [self.all([condition, left]), self.all([self.negated(condition), right])]
            )
        if kind is int and all(map(has_hint, (condition, left, right))):
            return self.record(
                lambda c, x, y: y + (x - y) * torch.sym_ite(c, 1, 0), condition, left, right
            )
        picked = self.record(torch.where, *map(self.as_tensor, (condition, left, right)))
        return self.from_tensor(picked, kind, is_natural(left) and is_natural(right))

    def assume(self, condition: Any, message: object) -> None:
        """Make the graph fail unless `condition` holds."""
        if id(condition) in self._doubted:
            return
        # What torch._check learns holds in the whole graph, so no branch may teach it.
        if len(self.regions) <= 2 and self.source(condition) is None:
            self.record(torch._check, condition, is_kept=not has_hint(condition))
        else:
            text = re.sub(r"[^\w ,.:=<>()-]", " ", str(message), flags=re.ASCII)[:200]
            check = torch.ops.aten._assert_async.msg
            self.record(check, self.as_tensor(condition), text, is_kept=True)

    def follow(self, number: Any) -> Any:
        """Its value in the example, to which the graph is then held."""
        if id(number) in self._doubted or not isinstance(number, SYMBOLS):
            return self.hint(number)
        return kind_of(number)(number)

    def on_the_other_side(self, condition: Any) -> dict[int, Any]:
        """A stand-in for a computed size that `condition` tests, by that size's id.

        With the size itself, torch would go by the example, which does not take this side.
        """
        step = self.producers[id(condition)]
        if step.function not in _COMPARISONS.values() or not has_hint(condition):
            return {}
        size, bound = step.operands
        is_computed = isinstance(size, torch.SymInt) and expression(size) not in self.sizes
        if not is_computed or kind_of(bound) is not int:
            return {}
        holds, natural = not self.hint(condition), is_natural(size)

        def hidden(size: torch.Tensor, bound: Any) -> Any:
            number = _item(size, natural)
            test = step.function(number, bound)
            torch._check(test if holds else torch.sym_not(test))
            return number

        return {id(size): self.record(hidden, self.as_tensor(size), bound)}

    def limits(self, condition: object) -> list[tuple[Any, Any]]:
        """Pairs of numbers, of which the first is at most the second if `condition` holds."""
        step: Step | None = self.producers.get(id(condition))
        if step and step.function is operator.and_:
            return [pair for part in step.operands for pair in self.limits(part)]
        if step and step.function in (operator.lt, operator.le, operator.gt, operator.ge):
            return [step.operands[:: 1 if step.function in (operator.lt, operator.le) else -1]]
        return []

    def _ratio(self, number: Any, may_round: bool = False) -> tuple[Any, Any] | None:
        """A float as a fraction of ints. Rounding those is exact, in ONNX too."""
        if kind_of(number) is int:
            return number, 1
        if isinstance(number, float):
            return number.as_integer_ratio() if (number * 1024).is_integer() else None
        step = self.producers.get(id(number))
        if not step or not all(kind_of(x) in DTYPES for x in step.operands):
            return None
        parts = [self._ratio(x) for x in step.operands]
        match step.function, parts:
            case torch.sym_float, [ratio]:
                return ratio
            case operator.mul, [(a, b), (c, d)]:
                return self.record(lambda a, c: (a * c, b * d), a, c)  # type: ignore[no-any-return]
            case operator.truediv, [(a, b), (c, d)] if may_round and statically_known_true(c > 0):
                return self.record(lambda a, c: (a * d, b * c), a, c)  # type: ignore[no-any-return]
        return None

    def _compared(self, compare: Callable[..., Any], left: Any, right: Any) -> Any:
        result = self.record(compare, left, right)
        if not isinstance(result, SYMBOLS) or result.node.expr.free_symbols:
            return result
        answer, sides = bool(result), [expression(left), expression(right)]
        empty = dict.fromkeys(self.sizes, 0)
        if self._doubts_small_sizes and all(x.is_polynomial() for x in sides):
            # torch takes every size to be positive. A tensor hides the test from it.
            at_zero = [x.subs(empty) for x in sides]
            if all(x.is_number for x in at_zero) and bool(compare(*at_zero)) != answer:
                test = self.record(compare, *map(self.as_tensor, (left, right)))
                self._doubted[id(doubted := self.from_tensor(test, bool))] = answer
                return doubted
        return answer

    def _logic(self, combine: Callable[..., Any], *operands: Any) -> Any:
        open_ = [x for x in operands if isinstance(x, SYMBOLS)]
        if len(open_) == 1 < len(operands):
            if_true, if_false = (
                combine(*(side if x is open_[0] else x for x in operands)) for side in (True, False)
            )
            if if_true == if_false:
                return if_true
            return open_[0] if if_true else self.negated(open_[0])
        if combine is operator.ne and open_:
            return self.chosen(operands[0], self.negated(operands[1]), operands[1])
        result = self.record(combine, *operands)
        if not isinstance(result, SYMBOLS) or not result.node.expr.free_symbols:
            return bool(result)
        hints = [self.hint(x) for x in operands]
        if not has_hint(result) and None not in hints:
            self.tested += filter(has_hint, open_)
            self._doubted[id(result)] = combine(*hints)
        return result
