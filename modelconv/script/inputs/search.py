"""Looks for inputs on which a model runs.

It starts from usual shapes. Where a run fails, it changes the sizes of
one group of axes at a time, and goes on from whichever gets further. Who tells how far a run gets
is up to the caller: a dry run by default, or torch.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from modelconv.frozen import frozen
from modelconv.model import DType
from modelconv.script.evaluate.shapes.dry_run import DryRun
from modelconv.script.evaluate.shapes.values import Repairs, Shaped
from modelconv.script.inputs.signature import Group, Guess, Inputs, Signature, resized
from modelconv.script.ir.tree import Program

# The steps of dry runs after which a search ends: the same on every machine, and about 2 seconds.
MOST_STEPS = 250_000
_MOST_CHANGES = 100
_MOST_ELEMENTS = 1 << 24
_USUAL_SIZES = (1, 2, 3, 4, 8, 32, 64, 128, 256, 320, 384, 512, 640, 1024, 4096, 16000)
_DTYPES = (DType.int64, DType.float32, DType.float64, DType.bool)


@frozen
class Trial:
    """How a run on some inputs went."""

    fits: bool
    # How far it came, in any unit.
    progress: tuple[int, ...] = ()
    # Two numbers that had to be equal, and others that the failure names.
    got: int = 0
    want: int = 0
    numbers: tuple[int, ...] = ()
    blames_dtype: bool = False
    # It rests on a guess at a branch.
    guessed: bool = False
    # What could not be followed on the way, if anything.
    obstacle: str = ""


Judge: TypeAlias = Callable[[Inputs], Trial]


class OutOfTime(Exception):
    pass


class _LacksItem(Exception):
    """An argument has been given another item, so the search starts again."""


class Search:
    def __init__(self, program: Program, steps: int = MOST_STEPS, seconds: float = math.inf):
        self.program = program
        self.signature = Signature(program, {})
        self.tried: dict[Inputs, Trial] = {}
        self.judge: Judge = self.dry_trial
        self.deadline = time.monotonic() + seconds
        self._steps_left = steps
        self._is_finding = False

    def dry_run(
        self, inputs: Inputs, repairs: Repairs | None = None, guess: bool = False
    ) -> DryRun:
        if self._steps_left < 0:
            raise OutOfTime
        arguments = self.signature.arguments(self.signature.shaped(inputs))
        run = DryRun(self.program, arguments, repairs or {}, guess)
        self._steps_left -= run.spent + 10
        return run

    def asked(self, inputs: Inputs) -> list[Shaped]:
        """The inputs after a run, with what it has asked of them."""
        shaped = self.signature.shaped(inputs)
        DryRun(self.program, self.signature.arguments(shaped), {})
        return shaped

    def typed(self, inputs: Inputs) -> Inputs:
        return self.signature.typed(self.asked(inputs))

    def dry_trial(self, inputs: Inputs) -> Trial:
        """Where values decide the way, both sides must fit, though one of them may raise."""
        runs = [self.dry_run(inputs)]
        if runs[0].guessed:
            runs.append(self.dry_run(inputs, guess=True))
        runs = [x for x in runs if not (x.misfit and x.misfit.is_raise)] or runs
        run = next((x for x in runs if x.misfit), max(runs, key=lambda x: x.obstacle))
        if (misfit := run.misfit) is None:
            return Trial(True, guessed=run.guessed, obstacle=run.obstacle)
        if misfit.lacks and self._is_finding:
            name, key = misfit.lacks
            keys = self.signature.keys
            self.signature = Signature(self.program, {**keys, name: (*keys.get(name, ()), key)})
            raise _LacksItem
        sizes = int(misfit.got), int(misfit.want)
        trial = Trial(False, (0, run.steps, misfit.passed), *sizes, (), misfit.blames_dtype)
        return replace(trial, guessed=run.guessed)

    def attempt(self, inputs: Inputs) -> Trial:
        sizes = [size for guess in inputs for size in guess.shape]
        if min(sizes, default=1) < 1 or sum(math.prod(x.shape) for x in inputs) > _MOST_ELEMENTS:
            return Trial(False)
        if time.monotonic() > self.deadline:
            raise OutOfTime
        if inputs not in self.tried:
            self.tried[inputs] = self.judge(inputs)
        return self.tried[inputs]

    def find(self, wants_whole: bool = False) -> Inputs | None:
        """The first inputs that fit. `wants_whole` prefers those that are followed to the end."""
        found, self._is_finding = None, True
        try:
            for start in self.signature.starts():
                inputs = self._improved(start, set())
                if inputs is not None and not (wants_whole and self.tried[inputs].obstacle):
                    return inputs
                found = inputs if found is None else found
        except _LacksItem:
            self.tried.clear()
            return self.find(wants_whole)
        except OutOfTime:
            pass
        self._is_finding = False
        return found

    def free_axes(self, inputs: Inputs) -> list[Group]:
        """The groups of axes that also take other sizes."""
        free: list[Group] = []
        with suppress(OutOfTime):
            for group in self.signature.groups(inputs, squares=False):
                is_new = not any(set(group) & set(other) for other in free)
                if is_new and all(self.attempt(x).fits for x in others(inputs, group)):
                    free.append(group)
        return sorted(free)

    def _improved(self, inputs: Inputs, seen: set[tuple[int, ...]]) -> Inputs | None:
        trial = self.attempt(inputs)
        if trial.fits:
            return inputs
        seen.add(trial.progress)
        for changed in self._changes(inputs, trial):
            other = self.attempt(changed)
            is_further = other.fits or (other.progress > trial.progress)
            if is_further and other.progress not in seen and len(seen) < _MOST_CHANGES:
                found = self._improved(changed, seen)
                if found is not None:
                    return found
        return None

    def _changes(self, inputs: Inputs, trial: Trial) -> Iterator[Inputs]:
        if trial.blames_dtype:
            for chosen in (*({index} for index in range(len(inputs))), range(len(inputs))):
                for dtype in _DTYPES:
                    pairs = enumerate(inputs)
                    yield tuple(replace(x, dtype=dtype) if i in chosen else x for i, x in pairs)
        groups = self.signature.groups(inputs)
        if trial.got != trial.want:
            yield from filter(None, (self._solved(inputs, group, trial) for group in groups))
        for group in groups:
            yield from (resized(inputs, group, size) for size in trial.numbers)
        if len(inputs) > 1:
            yield from self.signature.other_ranks(inputs)
        for group in groups:
            size = size_of(inputs, group)
            nearest = sorted(_USUAL_SIZES, key=lambda other: abs(math.log(other / size)))
            yield from (resized(inputs, group, other) for other in nearest)

    def _solved(self, inputs: Inputs, group: Group, trial: Trial) -> Inputs | None:
        """The inputs with a size for `group` that makes the two numbers equal, by bisection."""
        start = size_of(inputs, group)

        def gap(size: int) -> float:
            found = self.attempt(resized(inputs, group, size))
            if found.fits or found.progress > trial.progress:
                return 0
            return found.got - found.want if found.progress == trial.progress else math.nan

        before = trial.got - trial.want
        # Often the axis is one of the two numbers, or a factor of it, or is cut from it.
        scaled = (start * trial.want // max(trial.got, 1), start * trial.got // max(trial.want, 1))
        for size in (*scaled, start - before, start + before):
            if gap(size) == 0:
                return resized(inputs, group, self._roundest(size, gap))
        slope = gap(2 * start) - before
        if not slope or math.isnan(slope):
            return None
        must_grow = (slope > 0) != (before > 0)
        low, high = (start, _MOST_ELEMENTS) if must_grow else (0, start)
        while high - low > 1:
            size = min(2 * low, (low + high) // 2) if low else high // 2
            if (found := gap(size)) == 0:
                return resized(inputs, group, self._roundest(size, gap))
            # An earlier failure means too little for a kernel, or too much for a table.
            is_small = size < start if math.isnan(found) else found * slope < 0
            low, high = (size, high) if is_small else (low, size)
        return None

    @staticmethod
    def _roundest(size: int, gap: Callable[[int], float]) -> int:
        """Strides let several sizes fit, and the one that was meant is likely to be round."""
        steps = (step for step in (32, 16, 8, 4, 2) if step <= size)
        near = (size // step * step + more for step in steps for more in (0, step))
        return next((other for other in near if gap(other) == 0), size)


def size_of(inputs: Inputs, group: Group) -> int:
    index, axis = group[0]
    return inputs[index].shape[axis]


def others(inputs: Inputs, group: Group) -> list[Inputs]:
    """The inputs with two larger sizes for these axes."""
    size = size_of(inputs, group)
    return [resized(inputs, group, other) for other in (size + 1, max(2 * size, 3))]


def axis_names(inputs: Inputs, groups: list[Group]) -> Mapping[Group, str]:
    names: dict[Group, str] = {}
    for group in groups:
        index, axis = group[0]
        name = _axis_name(inputs[index], axis)
        names[group] = f"{name}{len(names)}" if name in names.values() else name
    return names


def _axis_name(guess: Guess, axis: int) -> str:
    rank = len(guess.shape)
    if guess.is_image and axis >= rank - 2:
        return "height" if axis == rank - 2 else "width"
    return "batch" if axis == 0 and rank > 1 else "length"
