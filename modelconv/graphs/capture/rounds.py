"""Finds what one round hands to the next, where a round is a loop's body or a call of the model.

The round is run on stand-ins, which are made more general until it gives back values like them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from modelconv.graphs.capture.merging import UNSET, Merge, Pair, Side, Snapshot, zeros_like
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.tape import CaptureError, Region
from modelconv.graphs.symbols import DTYPES, expression, is_natural, kind_of

_MOST_PASSES = 6


@dataclass
class Slot:
    """One carried tensor or number."""

    name: str
    first: Any
    # The axes whose sizes change from round to round.
    varying: frozenset[int] = frozenset()
    is_natural: bool = False
    # What the round is given, as a tensor and as the code sees it, and what it gives back.
    stand_in: torch.Tensor = field(init=False)
    value: Any = field(init=False)
    next: Any = field(init=False)

    def packed(self, tensor: torch.Tensor, room: Sequence[Any]) -> list[torch.Tensor]:
        """A graph carries only fixed shapes, so a varying axis is padded and has a size."""
        sizes = []
        for axis, most in zip(sorted(self.varying), room, strict=True):
            sizes.append(torch.scalar_tensor(tensor.size(axis), dtype=torch.int64))
            shape = [*tensor.shape[:axis], most - tensor.size(axis), *tensor.shape[axis + 1 :]]
            tensor = torch.cat([tensor, tensor.new_zeros(shape)], axis)
        return [tensor.clone(memory_format=torch.contiguous_format), *sizes]

    def unpacked(self, parts: Iterator[torch.Tensor]) -> tuple[torch.Tensor, list[Any]]:
        """The tensor, and the room that it had."""
        tensor = next(parts)
        room = [tensor.size(axis) for axis in sorted(self.varying)]
        for axis, most in zip(sorted(self.varying), room, strict=True):
            size = next(parts).item()
            torch._check(size >= 0)
            torch._check(size <= most)
            tensor = tensor.narrow(axis, 0, size)  # type: ignore[arg-type]
        return tensor, room


class Round(NamedTuple):
    slots: list[Slot]
    region: Region
    merge: Merge
    # What the last run gave beside the carried value.
    result: Any


@dataclass
class Rounds:
    tape: SymbolTape
    snapshot: Callable[[Any], Snapshot]
    # Takes the carried value, and gives the next one and a result.
    run: Callable[[Any], tuple[Any, Any]]
    # The sizes of the arguments are the same in every round of a loop, but not in every call.
    is_call: bool = False
    _firsts: dict[int, Any] = field(default_factory=dict)

    def settle(self, value: Any, since: Region | None = None) -> Round:
        """What was made `since` is carried even if the round leaves it alone."""
        tape, slots, written = self.tape, dict[int, Slot](), 0
        region = tape.region()

        def is_carried(leaf: object) -> bool:
            return id(leaf) in slots or bool(since and not tape.is_outer(leaf, since))

        for _ in range(_MOST_PASSES):
            before = self.snapshot(value)
            with tape.inside(region):
                following, result = self.run(value)
            left = Side(before, value, since or tape.regions[-1])
            right = Side(before.again(), following, region)
            merge = Merge(tape, left, right, is_carried, self._firsts)
            old = [slots.pop(id(pair.left), None) for pair in merge.pairs]
            new = [*map(self._slot, old, merge.pairs)]
            # A tensor may have been taken for a constant before the round wrote to it.
            known, written = written, len(tape.written(region))
            if written <= known and all(map(operator.is_, old, new)):
                return Round(new, region, merge, result)
            stand_ins = [*map(self._stand_in, new)]
            with tape.inside(region := tape.region()):
                values = [*map(self._as_seen, new, stand_ins)]
            slots.clear()
            slots.update(zip(map(id, values), new, strict=True))
            value = merge.apply(values)
        raise CaptureError("what it carries from one round to the next keeps changing its form")

    def _slot(self, old: Slot | None, pair: Pair) -> Slot:
        """`old` itself if it is general enough."""
        name, left, right = pair
        left, right = (right if left is UNSET else left), (left if right is UNSET else right)
        varying = old.varying if old else frozenset()
        if isinstance(left, torch.Tensor):
            varying |= {
                axis
                for axis, (one, other) in enumerate(zip(left.shape, right.shape, strict=True))
                if not statically_known_true(one == other)
                or (self.is_call and expression(other).free_symbols)
            }
        natural = not isinstance(left, torch.Tensor) and is_natural(left) and is_natural(right)
        if not old or (old.varying, old.is_natural) != (varying, natural):
            first = self._firsts.get(id(pair.left), pair.left)
            first = zeros_like(right, self.tape) if first is UNSET else first
            old = Slot(name, first, varying, natural)
        old.next = right
        return old

    def _stand_in(self, slot: Slot) -> torch.Tensor:
        if not isinstance(like := slot.first, torch.Tensor):
            return self.tape.add(torch.empty((), dtype=DTYPES[kind_of(like)]))  # type: ignore[no-any-return]
        shape: list[Any] = list(like.shape)
        for axis in slot.varying:
            with self.tape.shapes.ignore_fresh_unbacked_symbols():
                shape[axis] = self.tape.shapes.create_unbacked_symint()
            torch._check(shape[axis] >= 0)
        stand_in: torch.Tensor = self.tape.add(torch.empty(shape, dtype=like.dtype))
        if torch.is_grad_enabled() and slot.next.requires_grad:
            stand_in.requires_grad_()
        self.tape.tie(stand_in, like)
        return stand_in

    def _as_seen(self, slot: Slot, stand_in: torch.Tensor) -> Any:
        slot.stand_in = slot.value = stand_in
        if not isinstance(slot.first, torch.Tensor):
            slot.value = self.tape.from_tensor(stand_in, kind_of(slot.first), slot.is_natural)
        self._firsts[id(slot.value)] = slot.first
        return slot.value
