"""What a graph can get wrong beside a result: forgotten state, and sizes and paths it never saw."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from modelconv.graphs import conditions
from modelconv.graphs.capture.graph import Graph, capture
from modelconv.graphs.capture.loops import MOST_ROUNDS
from modelconv.graphs.names import plain_name
from modelconv.graphs.restated.common import COMMON
from modelconv.runtime.examples import Example
from modelconv.runtime.running import reason
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import differences, has_nan, is_same, spell, tensors, tolerance_for
from modelconv.text import some_of
from modelconv.verification.compare import Comparison, Judge
from modelconv.verification.converted import STATE, as_onnx_outputs, held_by
from modelconv.verification.original import Outcome

# Another runtime sums in another order, so a quantized model rounds some values the other way.
_ROUNDING_TOLERANCE = 0.1
# The longest axis that is run, and the most paths whose conditions on sizes are followed.
_LARGEST_SIZE = 2**15
_MOST_TRACES = 4
# Factors and shifts for the floats of the example, which may lead the code down other paths.
_DISTORTIONS = ((1, 3), (1, -3), (-1, 0), (0.01, 0), (30, 0), (0, 0))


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
        sides, shapes = set(usual.sides), [[*map(spell, tensors(usual.result))]]
        others = [replace(usual.example, distortion=x) for x in _DISTORTIONS]
        for other in (replace(usual.example, seed=1), *others):
            outcome = self.original.run(other)
            if isinstance(outcome, Exception) or has_nan(outcome.result):
                continue
            shape = [*map(spell, tensors(outcome.result))]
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
        """A graph has names of its own for its state, so all its tensors are watched."""
        if isinstance(module, torch.nn.Module):
            return held_by(module)
        return dict(module) if isinstance(module, dict) else {}

    def other_gradients(self) -> list[str]:
        """A graph with a branch, a loop or gradients of its own is for inference."""
        return super().other_gradients() if self.graph and self.graph.is_plain else []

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
        """A graph may forget a cache that has settled."""
        pairs = zip(outcome.examples, outcome.states, strict=True)
        *earlier, last = (state for other, state in pairs if other.sizes == outcome.example.sizes)
        lost = self._lost(outcome, written)
        moving = [x for x in lost if not all(is_same(y.get(x), last.get(x)) for y in earlier)]
        return [_forgets(moving)] if moving else []

    def _lost(self, outcome: Outcome, written: dict[str, Any]) -> list[str]:
        """The parts of the source's state that a later call may read, and that the graph lacks."""
        holders = _holders(outcome.states[-1], written)
        lost = [name for name, held in holders.items() if not self._is_among(held, outcome, name)]
        scratch = self.graph.scratch if lost and self.graph else ()
        return [name for name in lost if name.partition("[")[0] not in scratch]

    def _is_among(self, held: list[torch.Tensor], outcome: Outcome, name: str) -> bool:
        if not isinstance(value := outcome.states[-1][name], torch.Tensor | int | float):
            return False
        [want], tolerance = as_onnx_outputs(value), tolerance_for(value, self.tolerance)
        alike = [y for x in held if spell(y := _part(x, name, want.shape)) == spell(want)]
        if not want.numel() or any(not any(differences(x, want, "", tolerance)) for x in alike):
            return True
        return any(self.is_only_rounding(x, outcome, len(outcome.runs) - 1, name) for x in alike)

    def _past_conditions(self) -> list[str]:
        """Run the graph at sizes for which the example's path through the code may not hold."""
        first, is_onnx = self.original.outcome.example, self.converted.is_onnx
        branches = not self.graph or self.graph.follows or self.graph.has_choices
        pending, tried = [self.original.outcome], [first.sizes]
        # Behind a branch there may be another.
        for start in itertools.islice(pending, _MOST_TRACES if branches else 1):
            for name, size in self._breaking(start):
                if (other := start.example.resized(name, size)).sizes in tried:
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
                        pending.append(outcome)
                    elif isinstance(found, list):
                        return [f"with {sizes}, {found[0]}"]
                    elif is_onnx and not (size > MOST_ROUNDS and self.graph and self.graph.limits):
                        return [f"with {sizes}, it fails: {reason(found)}"]
        return []

    def _breaking(self, outcome: Outcome) -> list[tuple[str, int]]:
        graph, example = self.graph, outcome.example
        if outcome is not self.original.outcome and (not graph or graph.follows):
            graph = self._captured(example)  # A side that it lacks has conditions of its own.
        known = [*(graph.conditions if graph else ()), *self.conditions]
        return sorted({x for condition in known for x in conditions.breaking(condition, example)})


def _holders(state: dict[str, Any], written: dict[str, Any]) -> dict[str, list[torch.Tensor]]:
    """For each part of the state, the graph's tensors that are named after it or after none."""
    members = {name: plain_name(name.partition("[")[0]) for name in state}
    starts = {name: (f"{x}_", plain_name(STATE + x) + "_") for name, x in members.items()}
    held = [(f"{plain_name(key)}_", x) for key, x in written.items()]
    unnamed = [x for key, x in held if not any(map(key.startswith, starts.values()))]
    # A graph holds once what several members share.
    identities = {name: id(x) if torch.is_tensor(x) else repr(x) for name, x in state.items()}
    named: dict[object, list[torch.Tensor]] = defaultdict(list)
    for name, identity in identities.items():
        named[identity] += [x for key, x in held if key.startswith(starts[name])]
    return {name: named[identity] + unnamed for name, identity in identities.items()}


def _part(held: torch.Tensor, name: str, shape: torch.Size) -> torch.Tensor:
    """A graph may stack the items of a list, and pad its state."""
    row = re.search(r"\[(\d+)\]$", name)
    if row and held.dim() > len(shape) and int(row[1]) < len(held):
        held = held[int(row[1])]
    return held[tuple(map(slice, shape))] if held.dim() == len(shape) else held


def _forgets(names: Sequence[str]) -> str:
    return (
        f"the source carries {some_of(names)} from one call to the next, and the graph forgets"
        " that state"
    )
