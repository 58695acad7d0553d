"""Runs a converted model beside its source, and compares the results."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.runtime import symbolic
from modelconv.verification.converted import Converted, as_onnx_outputs, open_converted
from modelconv.runtime.examples import Example, Question
from modelconv.verification.state import Writes
from modelconv.verification.original import Original, Outcome, has_nan
from modelconv.runtime.running import WideIntegers, quietly, reason, run
from modelconv.runtime.symbolic import may_branch_on_a_size
from modelconv.runtime.values import (
    differences,
    largest_difference,
    leaves,
    map_leaves,
    spell,
    tolerance_for,
)
from modelconv.text import printable, some_of

CALLS = (
    "the result",
    *(f"the result of a {x} call" for x in ("second", "third", "fourth", "fifth")),
)
# The longest axis that is run, and the most paths whose conditions on sizes are followed.
_LARGEST_SIZE = 2**15
_MOST_TRACES = 4
# Another runtime sums in another order, so a quantized model rounds some values the other way.
_ROUNDING_TOLERANCE = 0.1


@dataclass(frozen=True)
class OutputComparison:
    """One tensor or value of a result."""

    name: str
    # What the source gives, as "float32[1, 10]".
    value: str
    # None where that is no finite number: for another shape, or NaN on one side.
    largest_difference: float | None
    tolerance: float
    agrees: bool


@dataclass
class Comparison:
    differences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The other sizes at which the two agree, by the name of each dynamic axis.
    other_sizes: dict[str, list[int]] = field(default_factory=dict)
    # What was run, and each of its results.
    example: Example | None = None
    outputs: list[OutputComparison] = field(default_factory=list)
    # Where another interpreter ran the source.
    other_torch: str | None = None
    first_differing_module: str | None = None


def compare_runs(model: Model, path: Path, format: str, question: Question) -> Comparison:
    """Where the results of the file at `path` differ. This runs whatever code it holds."""
    with quietly():
        original = Original(model, question)
        if isinstance(converted := opened(path, format, question.method), str):
            return Comparison([converted], example=original.outcome.example)
        return compare(original, converted, question.tolerance)


def drift(quantized: Model, floats: Model, question: Question) -> Iterator[str]:
    """By how much the float network's results differ from the quantized model's."""
    with quietly():
        want = Original(quantized, question).outcome
        same = replace(question, texts=(), example_inputs=want.example.arguments())
        got = dict(leaves(Original(floats, same).outcome.result, "the result"))
    for name, leaf in leaves(want.result, "the result"):
        if gap := largest_difference(got.get(name), leaf):
            yield printable(f"{name} differs from the quantized model's by up to {gap:.3g}")


def opened(path: Path, format: str, method: str | None) -> Converted | str:
    """The converted model, or why it cannot be run."""
    try:
        return open_converted(path, format, method)
    except ImportError as error:
        advice = "Install modelconv with its extra `onnx`."
        raise OptionError(f"running it needs a package: {error}", advice) from error
    except Exception as error:
        return f"it cannot be run: {reason(error)}"


def compare(
    original: Original,
    converted: Converted,
    tolerance: float | None = None,
    conditions: Sequence[str] | None = None,
) -> Comparison:
    """`conditions` are those on sizes that a graph does not check, if the caller knows them."""
    if tolerance is None and converted.is_onnx and original.program.rounds:
        tolerance = _ROUNDING_TOLERANCE
    outcome = original.outcome
    result = Comparison(example=outcome.example)
    if outcome.changed_arguments and converted.is_onnx:
        names = some_of(outcome.changed_arguments)
        result.warnings.append(f"the source writes to its input {names}, and the output does not")
    judge = _Judge(original, converted, tolerance, result)
    found = judge.differences(outcome, result)
    if isinstance(found, Exception):
        found = [f"it fails on {outcome.example}: {reason(found)}"]
    result.differences += found or judge.wide_integers()
    for name in outcome.example.sizes:
        if not result.differences:
            judge.vary(name)
    if converted.is_graph and outcome.example.sizes and not result.differences:
        result.differences += judge.break_conditions(conditions)
    return result


def record(
    got: Any, want: Any, name: str, converted: Converted, tolerance: float | None, into: Comparison
) -> list[str]:
    """Measure each output, and return the differences in words."""
    if converted.is_onnx and isinstance(got, list) and len(got) == len(want) == 1:
        got, want = got[0], want[0]
    found = dict(leaves(got, name))
    for place, leaf in leaves(want, name):
        other = found.get(place, NotImplemented)
        agrees = not any(differences(other, leaf, place, tolerance))
        measures = largest_difference(other, leaf), tolerance_for(leaf, tolerance), agrees
        into.outputs.append(OutputComparison(printable(place), spell(leaf), *measures))
    return list(differences(got, want, name, tolerance))


@dataclass(frozen=True)
class _Judge:
    original: Original
    converted: Converted
    tolerance: float | None
    result: Comparison

    def differences(self, outcome: Outcome, into: Comparison) -> list[str] | Exception:
        """Over the calls of the outcome, in order on one model."""
        calls = [(outcome.example, outcome.result), *outcome.later]
        try:
            model = self.converted.fresh()
            writes = Writes(model) if isinstance(model, torch.nn.Module) else None
            results = [run(model, example.arguments())[0] for example, _ in calls]
        except Exception as error:
            return error
        lost = self._lost(outcome, writes.so_far() if writes else {})
        for name, (_, want), got in zip(CALLS, calls, results, strict=False):
            want = as_onnx_outputs(want) if self.converted.is_onnx else want
            if found := record(got, want, name, self.converted, self.tolerance, into):
                if lost and name != CALLS[0]:
                    return [_forgets(lost)]
                return [text + _likely_cause(outcome, self.converted) for text in found]
        return [_forgets(lost)] if lost and (lost := self.original.matter(outcome, lost)) else []

    def _lost(self, outcome: Outcome, written: Mapping[str, object]) -> list[str]:
        """The state that a graph has not kept. It has names of its own, so values are matched."""
        return [
            name
            for name, want in outcome.states[-1].items()
            if self.converted.is_graph
            and all(any(differences(x, want, name, self.tolerance)) for x in written.values())
        ]

    def wide_integers(self) -> list[str]:
        """Small integers hide a detour through floats, and a division that rounds the other way."""
        usual = self.original.outcome
        for example in usual.example.widened():
            module = copy.deepcopy(self.original.module)
            try:
                with WideIntegers(100 * len(usual.path.functions) + 1000) as integers:
                    want = run(module, example.arguments())[0]
            except Exception:
                continue
            if has_nan(want):
                continue
            try:
                got = run(self.converted.fresh(), example.arguments())[0]
            except Exception:  # That is no wrong answer.
                continue
            want = as_onnx_outputs(want) if self.converted.is_onnx else want
            if integers.became_floats:  # Two runtimes may round such extreme values apart.
                got, want = (map_leaves(_unless_float, x) for x in (got, want))
            if found := record(got, want, CALLS[0], self.converted, self.tolerance, Comparison()):
                return [f"with large or negative integers, {found[0]}"]
        return []

    def vary(self, name: str) -> None:
        """Try other sizes of one axis: an odd one, a larger one, and those of special cases."""
        usual, result, converted = self.original.outcome, self.result, self.converted
        size = usual.example.sizes[name]
        agreed, refused, failures = result.other_sizes.setdefault(name, []), [], []
        for other in (size + 1, 2 * size, 1, 0):
            outcome = self.original.run(usual.example.resized(name, other), usual.example)
            if isinstance(outcome, Exception):
                failures.append(f"at {other} ({reason(outcome)})")
            elif other == 0 and outcome.path.functions == usual.path.functions:
                break  # Runtimes disagree about empty tensors, so only a branch on 0 is tried.
            elif isinstance(found := self.differences(outcome, Comparison()), Exception):
                refused.append(f"with {name}={other}, it fails: {reason(found)}")
                if converted.is_onnx and other > size:
                    # ONNX checks no sizes, so those between may give wrong results without failing.
                    result.differences.append(refused[-1])
                    return
            elif found:
                result.differences += (f"with {name}={other}, {text}" for text in found)
                return
            elif other:
                agreed.append(other)
                if converted.is_graph and outcome.path.contiguity != usual.path.contiguity:
                    result.warnings.append(
                        f"with {name}={other}, another of equal values may win a max or a min than "
                        "in the source, where that follows the memory layout"
                    )
        if not agreed and not refused:
            raise fixed_axis(name, f"the model runs at size {size}, and not {failures[0]}")
        if agreed and converted.is_graph:
            result.warnings += (
                f"the output takes fewer sizes than the source: {x}" for x in refused[:1]
            )
        else:
            result.differences += refused[:1]

    def break_conditions(self, known: Sequence[str] | None) -> list[str]:
        """Run the graph at sizes for which the example's path through the code may not hold."""
        first = self.original.outcome.example
        branches = may_branch_on_a_size(self.original.program)
        pending, tried = [first], [first.sizes]
        # Behind a branch there may be another.
        for example in itertools.islice(pending, _MOST_TRACES if branches else 1):
            given = known if example is first else None
            for name, size in self._breaking(example, given):
                other = example.resized(name, size)
                if other.sizes in tried or (size > _LARGEST_SIZE and not branches):
                    continue
                tried.append(other.sizes)
                self.result.other_sizes[name] = self.result.other_sizes.pop(name)
                sizes = ", ".join(f"{x}={y}" for x, y in other.sizes.items() if y != first.sizes[x])
                if size > _LARGEST_SIZE:
                    if self.converted.is_onnx:
                        return [f"with {sizes}, the source may take a branch that the graph lacks"]
                elif not isinstance(outcome := self.original.run(other), Exception):
                    found = self.differences(outcome, Comparison())
                    if isinstance(found, Exception) and self.converted.is_onnx:
                        return [f"with {sizes}, it fails: {reason(found)}"]
                    if isinstance(found, list) and found:
                        return [f"with {sizes}, {found[0]}"]
                    pending += [] if found else [other]
        return []

    def _breaking(self, example: Example, known: Sequence[str] | None) -> list[tuple[str, int]]:
        if known is None:
            try:
                known = symbolic.conditions(symbolic.trace(self.original.module, example))
            except Exception:  # Another exporter made this graph.
                known = []
        return sorted({x for condition in known for x in symbolic.breaking(condition, example)})


def _forgets(names: Sequence[str]) -> str:
    return (
        f"the source carries {some_of(names)} from one call to the next, and the graph forgets"
        " that state"
    )


def _unless_float(leaf: object) -> object:
    is_float = isinstance(leaf, float) or tolerance_for(leaf) > 0
    return None if is_float else leaf


def fixed_axis(name: str, why: str) -> OptionError:
    advice = "Give a number in its place, or one name to axes that have to be equal."
    return OptionError(f"axis '{name}' cannot be dynamic: {why}", advice)


def _likely_cause(outcome: Outcome, converted: Converted) -> str:
    if converted.is_onnx and outcome.is_random:
        return " (the model draws random numbers, as dropout does in training mode)"
    if converted.is_onnx and any(x.endswith("running_mean") for x in outcome.states[0]):
        return " (its batch norm was saved in training mode)"
    return ""
