"""Makes one step of a loop whose rounds have settled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._higher_order_ops.while_loop import while_loop_op

from modelconv.graphs.capture.branches import Closure, passed_in, write_back
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.rounds import Round, Slot
from modelconv.graphs.capture.tape import memory, needed, replay
from modelconv.graphs.symbols import expression, kind_of

# How many rounds a growing tensor has room for, where the loop's condition sets no limit.
MOST_ROUNDS = 1024


class Loop:
    """The first slot is the condition, and the round's result is that as a symbol."""

    def __init__(self, settled: Round, tape: SymbolTape) -> None:
        self._settled, self._tape = settled, tape
        self.is_limited = False

    def record(self) -> Any:
        """Returns the carried value after the last round."""
        tape, (slots, region, merge, _) = self._tape, self._settled
        written, stand_ins = tape.written(region), [slot.stand_in for slot in slots]
        roots = [x for x in written if memory(x) not in map(memory, stand_ins)]
        with tape.inside(region):
            results = [*(tape.as_tensor(slot.next) for slot in slots), *roots]
        steps, outer = needed(tape.on_copies(region, written), results)
        carried = [*stand_ins, *roots]
        outer, values = passed_in([x for x in outer if id(x) not in map(id, carried)], tape)

        def unpacked(parts: Iterator[torch.Tensor]) -> tuple[list[torch.Tensor], list[Any]]:
            tensors, rooms = zip(*(slot.unpacked(parts) for slot in slots), strict=True)
            return [*tensors, *parts], list(rooms)

        def packed(tensors: Sequence[torch.Tensor], rooms: Sequence[Any]) -> tuple[Any, ...]:
            parts = (x for group in map(Slot.packed, slots, tensors, rooms) for x in group)
            return *parts, *map(torch.clone, tensors[len(slots) :])

        def body(closure: Closure, operands: Sequence[Any]) -> tuple[Any, ...]:
            count = len(operands) - len(closure.operands)
            tensors, rooms = unpacked(iter(operands[:count]))
            given = [*zip(carried, tensors, strict=True), *closure.given(operands[count:])]
            return packed(replay(steps, given, results), rooms)

        def loop(firsts: list[Any], rooms: list[Any], *values: Any) -> list[torch.Tensor]:
            closure = Closure(outer, values)
            functions = (lambda *xs: xs[0].clone()), (lambda *xs: body(closure, xs))
            parts = while_loop_op(*functions, packed(firsts, rooms), closure.operands)
            return unpacked(iter(parts))[0]

        firsts = [*(tape.as_tensor(slot.first) for slot in slots), *roots]
        rooms = [[self._room(slot, axis) for axis in sorted(slot.varying)] for slot in slots]
        is_kept = any(step.is_kept for step in steps)
        outputs = tape.record(loop, firsts, rooms, *values, is_kept=is_kept)
        write_back(tape, roots, outputs[len(slots) :])
        return merge.apply([*map(self._taken_out, slots, outputs)])

    def _taken_out(self, slot: Slot, output: torch.Tensor) -> Any:
        if not isinstance(slot.first, torch.Tensor):
            return self._tape.from_tensor(output, kind_of(slot.first), slot.is_natural)
        if self._tape.is_outer(self._tape.root(slot.next), self._settled.region):
            self._tape.tie(output, slot.next)
        return output

    def _growth(self, before: Any, after: Any) -> Any:
        """The most that a round adds to a size or a counter, as a formula."""
        formula = expression(after)
        while (larger := formula.xreplace(self._tape.at_most)) != formula:
            formula = larger
        return sympy.expand(formula - expression(before))

    def _room(self, slot: Slot, axis: int) -> Any:
        """The largest size of a varying axis. One that is not seen to grow may only shrink."""
        tape = self._tape
        first = tape.record(torch.Tensor.size, slot.first, axis)
        growth = self._growth(slot.stand_in.size(axis), slot.next.size(axis))
        if growth.is_nonpositive or (step := tape.of_sizes(growth)) is None:
            return first
        return tape.record(lambda x, y, z: x + y * z, first, step, self._most_rounds())

    def _most_rounds(self) -> Any:
        tape, (slots, region, _, condition) = self._tape, self._settled
        counters: list[tuple[Any, Any, Any]] = []
        for slot in slots:
            if kind_of(slot.first) is int:
                counters.append((slot.first, slot.value, slot.next))
            for axis in slot.varying:
                first = tape.record(torch.Tensor.size, slot.first, axis)
                counters.append((first, slot.stand_in.size(axis), slot.next.size(axis)))
        for low, high in self._tape.limits(condition):
            most = high if tape.is_outer(high, region) else self._tape.of_sizes(expression(high))
            for first, before, after in counters if kind_of(most) is int else ():
                step, ahead = (expression(x) - expression(before) for x in (after, low))
                if step.is_number and step >= 1 and ahead.is_number and ahead >= 0:
                    return tape.record(lambda x, y: torch.sym_max(x - y, 0) + 1, most, first)
        self.is_limited = True
        return MOST_ROUNDS
