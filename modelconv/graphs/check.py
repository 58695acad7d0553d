"""What a graph can get wrong beside a result: forgotten state, and sizes and paths it never saw."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from modelconv.graphs import conditions
from modelconv.graphs.capture.graph import Graph, capture
from modelconv.graphs.capture.loops import MOST_ROUNDS
from modelconv.graphs.restated.common import COMMON
from modelconv.runtime.examples import Example
from modelconv.runtime.reference import Reference
from modelconv.runtime.running import reason, run
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import (
    differences,
    has_nan,
    is_same,
    map_leaves,
    spell,
    tensors,
    tolerance_for,
)
from modelconv.text import some_of
from modelconv.verification.compare import Comparison, Judge
from modelconv.verification.converted import held_by
from modelconv.verification.original import Outcome
from modelconv.verification.state import Writes, members_of, parts

# Another runtime sums in another order, so a quantized model rounds some values the other way.
_ROUNDING_TOLERANCE = 0.1
# The longest axis that is run, and the most paths whose conditions on sizes are followed.
_LARGEST_SIZE = 2**15
_MOST_TRACES = 4
# Factors and shifts for the floats of the example, which may lead the code down other paths.
_DISTORTIONS = ((1, 3), (1, -3), (-1, 0), (0.01, 0), (30, 0), (0, 0))
_FILLINGS = (0.0, 3.0, 2e9, -2e9)


class GraphJudge(Judge):
    # The conditions on sizes that the exporter assumed and the graph does not check.
    conditions: Sequence[str] = ()

    @cached_property
    def graph(self) -> Graph | None:
        """It suggests sizes to try, and tells which members no call reads."""
        return self._captured(self.original.outcome.example)

    def _captured(self, example: Example) -> Graph | None:
        with suppress(Exception):  # Another tool made the file.
            return capture(self.original.program, TensorBuilder(), example, [COMMON])
        return None

    def compare(self) -> Comparison:
        outcome = self.original.outcome
        if self.converted.is_onnx:
            if self.tolerance is None and self.original.program.rounds:
                self.tolerance = _ROUNDING_TOLERANCE
            if names := outcome.changed_arguments:
                text = f"the source writes to its input {some_of(names)}, and the output does not"
                self.result.warnings.append(text)
        result = super().compare()
        if outcome.example.sizes and not result.differences:
            result.differences += self._past_conditions()
        if outcome.reads_values and not result.differences:
            result.differences += self._on_other_paths()
        return result

    def _on_other_paths(self) -> list[str]:
        """Try other values, wherever they take a new side of a branch or give a new shape."""
        usual = self.original.outcome
        sides, shapes = set(usual.sides), [map_leaves(spell, tensors(usual.result))]
        others = [replace(usual.example, distortion=x) for x in _DISTORTIONS]
        for other in (replace(usual.example, seed=1), *others):
            if isinstance(outcome := self.original.run(other), Exception) or has_nan(
                outcome.result
            ):
                continue
            shape = map_leaves(spell, tensors(outcome.result))
            if outcome.sides <= sides and (shape in shapes or shapes[1:]):
                continue
            sides |= outcome.sides
            shapes += [] if shape in shapes else [shape]
            how = "on other values"
            if not other.seed:
                how += " (times {}, plus {})".format(*other.distortion)
            if isinstance(found := self.differences(outcome, []), Exception):
                self.result.warnings.append(f"{how}, the output fails: {reason(found)}")
            elif found:
                return [f"{how}, {found[0]}"]
        return []

    def members(self, module: object) -> dict[str, Any]:
        """A graph has names of its own, so all its tensors are watched, and matched by value."""
        if isinstance(module, torch.nn.Module):
            return {"": held_by(module)}
        return dict(module) if isinstance(module, dict) else {}

    def explained(
        self, found: list[str], outcome: Outcome, written: dict[str, Any], is_first_call: bool
    ) -> list[str]:
        if not is_first_call and (lost := self._lost(outcome, written)):
            return [_forgets(lost)]
        cause = ""
        if self.converted.is_onnx and outcome.runs[0].is_random:
            cause = " (the model draws random numbers, as dropout does in training mode)"
        elif self.converted.is_onnx and any(x.endswith("running_mean") for x in outcome.states[0]):
            cause = " (its batch norm was saved in training mode)"
        return [text + cause for text in found]

    def other_state(self, outcome: Outcome, module: object, written: dict[str, Any]) -> list[str]:
        """A graph may forget a cache that has settled, and a tensor that no later call reads."""
        lost, example = self._lost(outcome, written), outcome.example
        pairs = zip(outcome.examples, outcome.states, strict=True)
        *earlier, last = (state for other, state in pairs if other.sizes == example.sizes)
        moving = [x for x in lost if not all(is_same(y.get(x), last.get(x)) for y in earlier)]
        records = [
            x
            for x in moving
            if tensors(last.get(x)) and spell(earlier[-1].get(x)) == spell(last[x])
        ]
        if records:
            usual = self._after_filling(example, (), 0, lost)
            spoiled = (self._after_filling(example, records, x, lost) for x in _FILLINGS)
            if usual is not None and all(is_same(x, usual) for x in spoiled):
                moving = [name for name in moving if name not in records]
        return [_forgets(moving)] if moving else []

    def _lost(self, outcome: Outcome, written: dict[str, Any]) -> list[str]:
        """The parts of the source's state whose values are nowhere in the graph's."""
        held = [x.flatten() for x in tensors(written)]
        lost = [name for name, x in outcome.states[-1].items() if not self._is_among(x, held)]
        scratch = self.graph.scratch if lost and self.graph else ()
        return [name for name in lost if name.partition("[")[0] not in scratch]

    def _is_among(self, value: object, held: list[torch.Tensor]) -> bool:
        """A graph may pad its state, and stack the items of a list."""
        if not isinstance(value, torch.Tensor | int | float):
            return False
        if not (want := torch.as_tensor(value).flatten()).numel():
            return True
        tolerance = max(tolerance_for(want, self.tolerance), 1e-3 * want.is_floating_point())
        for got in (x.to(want.dtype) for x in held if len(x) >= len(want)):
            if len(got) == len(want) and not any(differences(got, want, "", tolerance)):
                return True
            if len(got) > len(want) and all(
                torch.isclose(got, x, tolerance, tolerance).any()
                for x in want[:: len(want) // 4 + 1]
            ):
                return True
        return False

    def _after_filling(
        self, example: Example, filled: Sequence[str], value: float, ignored: Sequence[str]
    ) -> object:
        """The source's result and state in a second call, with these tensors overwritten first."""
        source = Reference(self.original.program)
        writes = Writes(partial(members_of, source))
        try:
            run(source, replace(example, seed=1).arguments())
            for tensor in tensors([*map(parts(members_of(source)).get, filled)]):
                tensor.detach().copy_(torch.tensor(value))
            result = run(source, example.arguments()).result
        except Exception:
            return None
        return result, {name: x for name, x in writes.so_far().items() if name not in ignored}

    def _past_conditions(self) -> list[str]:
        """Run the graph at sizes for which the example's path through the code may not hold."""
        first, is_onnx = self.original.outcome.example, self.converted.is_onnx
        branches = not self.graph or self.graph.follows or self.graph.has_choices
        pending, tried = [first], [first.sizes]
        # Behind a branch there may be another.
        for example in itertools.islice(pending, _MOST_TRACES if branches else 1):
            for name, size in self._breaking(example):
                if (other := example.resized(name, size)).sizes in tried:
                    continue
                tried.append(other.sizes)
                # The advice names the last axis.
                self.result.other_sizes[name] = self.result.other_sizes.pop(name)
                sizes = ", ".join(f"{x}={y}" for x, y in other.sizes.items() if y != first.sizes[x])
                if size > _LARGEST_SIZE:
                    if is_onnx and self.graph and self.graph.follows:
                        return [f"with {sizes}, the source may take a branch that the graph lacks"]
                elif not isinstance(outcome := self.original.run(other, first), Exception):
                    if not (found := self.differences(outcome, [])):
                        pending.append(other)
                    elif isinstance(found, list):
                        return [f"with {sizes}, {found[0]}"]
                    elif is_onnx and not (size > MOST_ROUNDS and self.graph and self.graph.limits):
                        return [f"with {sizes}, it fails: {reason(found)}"]
        return []

    def _breaking(self, example: Example) -> list[tuple[str, int]]:
        is_first = example is self.original.outcome.example
        graph = self.graph if is_first else self._captured(example)
        known = [*(graph.conditions if graph else ()), *(self.conditions if is_first else ())]
        return sorted({x for condition in known for x in conditions.breaking(condition, example)})


def _forgets(names: Sequence[str]) -> str:
    return (
        f"the source carries {some_of(names)} from one call to the next, and the graph forgets"
        " that state"
    )
