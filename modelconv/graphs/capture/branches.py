"""Joins the two recorded sides of a branch into one step."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch._higher_order_ops.cond import cond_op

from modelconv.graphs.capture.merging import UNSET, zeros_like
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.tape import TRACED, Region, Tape, memory, needed, replay, traced
from modelconv.graphs.symbols import SYMBOLS, expression, is_natural, kind_of

_Sides = tuple[Region, Region]
_Pair = tuple[Any, Any]


class Closure:
    """Hands values from outside to the functions of `cond` and `while_loop`.

    Those take only tensors and ints, of which no two may be one symbol or share memory.
    """

    def __init__(self, outer: Sequence[Any], values: Sequence[Any]) -> None:
        self._outer, self._values = outer, values
        self._keys = [expression(x) if isinstance(x, torch.SymInt) else id(x) for x in values]
        self._operands: dict[object, Any] = {}
        seen = set()
        for key, value in zip(self._keys, values, strict=True):
            if isinstance(value, TRACED) and key not in self._operands:
                self._operands[key] = value.clone() if memory(value) in seen else value
                seen.add(memory(value))
        self.operands = tuple(self._operands.values())

    def given(self, operands: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        inner = dict(zip(self._operands, operands, strict=True))
        for old, key, value in zip(self._outer, self._keys, self._values, strict=True):
            new = inner.get(key, value)
            yield old, new.item() if isinstance(old, SYMBOLS) and torch.is_tensor(new) else new


def passed_in(outer: Sequence[Any], tape: SymbolTape) -> tuple[list[Any], list[Any]]:
    """The arguments of a `Closure`. torch may need any dynamic size to state an inner one."""
    outer = list({id(x): x for x in (*outer, *tape.sizes.values())}.values())
    is_boxed = (isinstance(x, torch.SymFloat | torch.SymBool) for x in outer)
    return outer, [tape.as_tensor(x) if y else x for x, y in zip(outer, is_boxed, strict=True)]


def own(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def write_back(tape: Tape, roots: Sequence[torch.Tensor], values: Sequence[torch.Tensor]) -> None:
    for root, value in zip(roots, values, strict=True):
        tape.record(torch.Tensor.copy_, root, value, writes=[root])


def join(condition: Any, regions: _Sides, pairs: Sequence[_Pair], tape: SymbolTape) -> list[Any]:
    """For each pair, the value that is its left where `condition` holds, and else its right."""
    merged = [_without_a_branch(condition, regions, pair, tape) for pair in pairs]
    open_ = [pair for pair, value in zip(pairs, merged, strict=True) if value is None]
    roots = tape.written(*regions)
    if not (open_ or roots or any(step.is_kept for x in regions for step in x.steps)):
        return merged
    sides = []
    for index, region in enumerate(regions):
        with tape.inside(region):
            values = [
                zeros_like(x[1 - index], tape) if x[index] is UNSET else x[index] for x in open_
            ]
            # A branch that only asserts still has to give something.
            results = [*map(tape.as_tensor, values if open_ or roots else [0]), *roots]
        sides.append((*needed(tape.on_copies(region, roots), results), results))
    outer, values = passed_in([x for _, outer, _ in sides for x in outer], tape)

    def branch(test: Any, *values: Any) -> Any:
        closure = Closure(outer, values)

        def side(index: int, operands: Sequence[Any]) -> tuple[torch.Tensor, ...]:
            steps, _, results = sides[index]
            return tuple(map(own, replay(steps, closure.given(operands), results)))

        if isinstance(test, bool):
            return side(not test, closure.operands)
        return cond_op(test, lambda *xs: side(0, xs), lambda *xs: side(1, xs), closure.operands)

    source = tape.source(condition)
    is_kept = any(step.is_kept for steps, _, _ in sides for step in steps)
    outputs = tape.record(branch, condition if source is None else source, *values, is_kept=is_kept)
    if roots:
        write_back(tape, roots, outputs[len(open_) :])
    taken = iter(map(partial(_taken_out, regions, tape), open_, outputs))
    return [next(taken) if value is None else value for value in merged]


def _without_a_branch(condition: Any, regions: _Sides, pair: _Pair, tape: SymbolTape) -> Any:
    """The merged value, if it takes only arithmetic that is safe on either side."""
    values = [x for x in pair if x is not UNSET]
    if isinstance(values[0], torch.Tensor):
        return values[0] if len(values) == 1 and tape.is_outer(values[0], regions[0]) else None
    steps = [s for x, r in zip(pair, regions, strict=True) for s in needed(r.steps, x, False)[0]]
    for step in steps:
        divides = step.function in (operator.floordiv, operator.mod) and traced(step.operands[1])
        if divides or any(isinstance(x, torch.Tensor) for x in traced(step.result)):
            return None
    tape.regions[-1].steps += steps
    return tape.chosen(condition, *values) if values[1:] else values[0]


def _taken_out(regions: _Sides, tape: SymbolTape, pair: _Pair, output: Any) -> Any:
    values = [x for x in pair if x is not UNSET]
    if not isinstance(values[0], torch.Tensor):
        return tape.from_tensor(output, kind_of(values[0]), all(map(is_natural, values)))
    tape.tie(output, *(x for x in values if tape.is_outer(tape.root(x), regions[0])))
    for size, *sizes in zip(output.shape, *(x.shape for x in values), strict=True):
        if expression(size) not in (formulas := [*map(expression, sizes)]):
            tape.at_most[expression(size)] = sympy.Max(*formulas)
    return output
