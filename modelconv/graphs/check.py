"""What a graph can get wrong beside a result: state that it forgets, and sizes it never saw."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from modelconv.graphs import symbolic
from modelconv.graphs.names import Decompiled
from modelconv.runtime.examples import Example
from modelconv.runtime.reference import Reference
from modelconv.runtime.running import reason, run
from modelconv.runtime.values import differences, is_same, spell, tensors
from modelconv.text import some_of
from modelconv.verification.compare import Comparison, Judge
from modelconv.verification.original import Outcome
from modelconv.verification.state import Writes, members_of, parts

# Another runtime sums in another order, so a quantized model rounds some values the other way.
_ROUNDING_TOLERANCE = 0.1
# The longest axis that is run, and the most paths whose conditions on sizes are followed.
_LARGEST_SIZE = 2**15
_MOST_TRACES = 4
_FILLINGS = (0.0, 3.0, 2e9, -2e9)


class GraphJudge(Judge):
    # The conditions on sizes that the graph does not check, if its writer knows them.
    conditions: Sequence[str] | None = None

    @cached_property
    def decompiled(self) -> Decompiled:
        """It only suggests sizes to try."""
        return Decompiled(self.original)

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
        return result

    def members(self, module: object) -> dict[str, Any]:
        """A graph has names of its own, so all its tensors are watched, and matched by value."""
        modules = module.modules() if isinstance(module, torch.nn.Module) else ()
        held = ({**vars(x), **x._parameters, **x._buffers}.values() for x in modules)
        return {"": [x for x in itertools.chain(*held) if isinstance(x, torch.Tensor)]}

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
        return [
            name
            for name, want in outcome.states[-1].items()
            if all(any(differences(x, want, name, self.tolerance)) for x in written.values())
        ]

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
        branches = symbolic.may_branch_on_a_size(self.original.program)
        pending, tried = [first], [first.sizes]
        # Behind a branch there may be another.
        for example in itertools.islice(pending, _MOST_TRACES if branches else 1):
            for name, size in self._breaking(
                example, self.conditions if example is first else None
            ):
                if (other := example.resized(name, size)).sizes in tried:
                    continue
                tried.append(other.sizes)
                # The advice names the last axis.
                self.result.other_sizes[name] = self.result.other_sizes.pop(name)
                sizes = ", ".join(f"{x}={y}" for x, y in other.sizes.items() if y != first.sizes[x])
                if size > _LARGEST_SIZE:
                    if branches and is_onnx:
                        return [f"with {sizes}, the source may take a branch that the graph lacks"]
                elif not isinstance(outcome := self.original.run(other, first), Exception):
                    if not (found := self.differences(outcome, [])):
                        pending.append(other)
                    elif isinstance(found, list):
                        return [f"with {sizes}, {found[0]}"]
                    elif is_onnx:
                        return [f"with {sizes}, it fails: {reason(found)}"]
        return []

    def _breaking(self, example: Example, known: Sequence[str] | None) -> list[tuple[str, int]]:
        if known is None:
            try:
                known = symbolic.conditions(symbolic.trace(self.decompiled.module, example))
            except Exception:  # Another exporter made this graph.
                known = []
        return sorted({x for condition in known for x in symbolic.breaking(condition, example)})


def _forgets(names: Sequence[str]) -> str:
    return (
        f"the source carries {some_of(names)} from one call to the next, and the graph forgets"
        " that state"
    )
