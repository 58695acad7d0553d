"""Runs a converted model beside its source, and compares what they give and do."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.runtime.examples import Example, Question
from modelconv.runtime.reference import Reference
from modelconv.runtime.running import Runnable, quietly, reason, run
from modelconv.runtime.values import (
    dense,
    differences,
    has_nan,
    largest_difference,
    leaves,
    map_leaves,
    spell,
    tensors,
    tolerance_for,
)
from modelconv.runtime.watched import InFloat64, WithWideIntegers, widened
from modelconv.text import printable
from modelconv.verification.converted import Converted, as_onnx_outputs, opened
from modelconv.verification.gradients import gradients, other_gradients
from modelconv.verification.original import Original, Outcome
from modelconv.verification.state import Writes, members_named, members_of, parts

CALLS = (
    "the result",
    *(f"the result of a {x} call" for x in ("second", "third", "fourth", "fifth")),
)
# The largest errors of two equally good runs differ by chance, seldom by more than this factor.
_AS_NEAR = 3
# A larger share of the largest value is no rounding, even if the source is as far off.
_MOST_ROUNDING = 0.01
# torch's norms and recurrent cells refuse these sizes, which their traces took by accident.
_LAYERS_CHECKS = re.compile(r"Expected more than 1 (value|spatial)|doesn't match hidden\d batch")
_RECURRENT = frozenset({"gru", "lstm", "rnn_relu", "rnn_tanh"})
_ENDS_THE_PROCESS = "ONNX Runtime's recurrent layers can end the process on an empty input"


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
    methods: list[str] = field(default_factory=list)
    example: Example | None = None
    outputs: list[OutputComparison] = field(default_factory=list)
    # Where another interpreter ran the source.
    other_torch: str | None = None
    first_differing_module: str | None = None


class Judge:
    """Compares results, written arguments and state, also at other sizes and on wide integers."""

    def __init__(self, original: Original, converted: Converted, tolerance: float | None) -> None:
        self.original, self.converted, self.tolerance = original, converted, tolerance
        self.result = Comparison(methods=[original.method], example=original.outcome.example)

    def compare(self) -> Comparison:
        outcome, result = self.original.outcome, self.result
        found = self.differences(outcome, result.outputs)
        if isinstance(found, Exception):
            found = [f"it fails on {outcome.example}: {reason(found)}"]
        result.differences += found or self._on_wide_integers()
        for name in outcome.example.sizes:
            if not result.differences:
                result.differences += self._at_other_sizes(name)
        return result

    def differences(
        self, outcome: Outcome, outputs: list[OutputComparison]
    ) -> list[str] | Exception:
        """Repeat the outcome's calls on one fresh model. An exception is why one of them failed."""
        try:
            module, call = self.converted.fresh()
            writes = Writes(partial(self.members, module))
            runs = [run(call, example.arguments()) for example in outcome.examples]
        except Exception as error:
            return error
        for index, (name, got, want) in enumerate(zip(CALLS, runs, outcome.runs, strict=False)):
            measured: list[OutputComparison] = []
            found = record(got.result, want.result, name, self.converted, self.tolerance, measured)
            if found and self.is_only_rounding(got.result, outcome, index):
                found, measured = [], [replace(x, agrees=True) for x in measured]
            outputs += measured if found or name == CALLS[0] else []
            if found:
                return self.explained(found, outcome, writes.so_far(), name == CALLS[0])
            if not self.converted.is_onnx:
                given = zip(outcome.example.names, got.arguments, want.arguments, strict=True)
                for argument, has, wanted in given:
                    after = printable(f"after the call, its argument {argument}")
                    found += differences(has, wanted, after, self.tolerance)
            if found:
                return found
        return self.other_state(outcome, module, writes.so_far())

    def is_only_rounding(self, got: object, outcome: Outcome, call: int, part: str = "") -> bool:
        """Whether a graph's result or `part` of its state is as near to float64 as the source's."""
        is_random = outcome.runs[call].is_random
        if self.tolerance is not None or not self.converted.is_graph or is_random:
            return False
        try:
            source = InFloat64(self.original.program)
            calls = (map_leaves(widened, x.arguments()) for x in outcome.examples[: call + 1])
            want, exact = outcome.runs[call].result, [run(source, x).result for x in calls][-1]
            if part:
                want, exact = outcome.states[call][part], parts(members_of(source))[part]
            triples = list(zip(*map(as_onnx_outputs, (got, want, exact)), strict=True))
        except Exception:
            return False
        return all(_is_as_near(*x) for x in triples if any(differences(x[0], x[1], "")))

    def members(self, module: object) -> dict[str, Any]:
        return members_named(module, self.original.keys)

    def explained(
        self, found: list[str], outcome: Outcome, written: dict[str, Any], is_first_call: bool
    ) -> list[str]:
        """The differences of a result, with their cause if that is known."""
        return found

    def other_state(self, outcome: Outcome, module: object, written: dict[str, Any]) -> list[str]:
        """Compare what either side has written to."""
        if not written and not outcome.states[-1]:
            return []
        members, saved = self.members(module), members_of(Reference(self.original.program))
        hidden = tuple(f"{key}[" for key in saved if key not in members)
        got, want = parts(members), parts(saved) | outcome.states[-1]
        return [
            text
            for name in {**outcome.states[-1], **written}
            if not f"{name}[".startswith(hidden)
            for text in differences(
                got.get(name), want.get(name), printable(f"after the calls, {name}"), self.tolerance
            )
        ]

    def other_gradients(self) -> list[str]:
        source, example = Reference(self.original.program), self.original.outcome.example
        module, call = self.converted.fresh()
        members, saved = members_named(module, self.original.keys), members_of(source)
        weights = parts(members)
        try:
            want = gradients(source, example, parts({key: saved[key] for key in members}))
        except Exception:  # The source has none either.
            return []
        try:
            got = gradients(call, example, weights)
        except Exception as error:
            return [f"its gradients cannot be taken: {reason(error)}"]
        if self.converted.is_graph:  # It reads tied weights once, and folds some into constants.
            want = {name: x for name, x in want.items() if name in got or name not in weights}
        return list(other_gradients(got, want, self.tolerance))

    def in_other_mode(self) -> list[str]:
        """Compare after `train()` or `eval()`, whichever the model was not saved in."""
        original = copy.copy(self.original)
        original.training = training = original.model.root.training is False
        if isinstance(outcome := original.run(original.outcome.example), Exception):
            return []

        def switched() -> tuple[Any, Runnable]:
            module, call = self.converted.fresh()
            return module.train(training), call

        judge = Judge(original, replace(self.converted, fresh=switched), self.tolerance)
        found = judge.differences(outcome, [])
        texts = [f"it fails: {reason(found)}"] if isinstance(found, Exception) else found
        return [f"after {'train' if training else 'eval'}(), {text}" for text in texts]

    def _on_wide_integers(self) -> list[str]:
        """Try large and negative integers, which show a detour through floats or other rounding."""
        usual = self.original.outcome
        for example in usual.example.widened():
            source = WithWideIntegers(self.original.program)
            source.budget = source.spent + 1000 * (len(usual.operators) + 100)
            try:
                want = run(source, example.arguments()).result
                if has_nan(want):
                    continue
                got = run(self.converted.fresh()[1], example.arguments()).result
            except Exception:  # A failure is no wrong answer.
                continue
            want = as_onnx_outputs(want) if self.converted.is_onnx else want
            if source.became_floats:  # Two runtimes may round such extreme values apart.
                got, want = (
                    map_leaves(lambda x: None if tolerance_for(x) else x, y) for y in (got, want)
                )
            for text in differences(got, want, CALLS[0], self.tolerance):
                return [f"with large or negative integers, {text}"]
        return []

    def _at_other_sizes(self, name: str) -> list[str]:
        """Try an odd size of one axis, a larger one, and those that code treats apart."""
        usual, result, converted = self.original.outcome, self.result, self.converted
        size = usual.example.sizes[name]
        agreed, refused, failures = result.other_sizes.setdefault(name, []), [], []
        for other in (size + 1, 2 * size, 1, 0):
            outcome = self.original.run(usual.example.resized(name, other), usual.example)
            if isinstance(outcome, Exception):
                failures.append(f"at {other} ({reason(outcome)})")
            elif other == 0 and outcome.operators == usual.operators:
                break  # Runtimes disagree about empty tensors, so only a branch on 0 is tried.
            elif other == 0 and converted.is_onnx and _RECURRENT.intersection(outcome.operators):
                result.warnings.append(f"{name}=0 was not tried: {_ENDS_THE_PROCESS}")
            elif isinstance(found := self.differences(outcome, []), Exception):
                if _LAYERS_CHECKS.search(reason(found)):
                    failures.append(f"at {other} ({reason(found)})")
                    continue
                refused.append(f"with {name}={other}, it fails: {reason(found)}")
                if converted.is_onnx and other > size:
                    # ONNX checks no sizes, so those between may give wrong results without failing.
                    return refused[-1:]
            elif found:
                return [f"with {name}={other}, {text}" for text in found]
            elif other:
                agreed.append(other)
                if converted.is_graph and outcome.contiguity != usual.contiguity:
                    result.warnings.append(
                        f"with {name}={other}, another of equal values may win a max or a min than "
                        "in the source, where that follows the memory layout"
                    )
        if not agreed and not refused and (converted.is_graph or not self.original.found):
            raise fixed_axis(name, f"the model runs at size {size}, and not {failures[0]}")
        if agreed and refused and converted.is_graph:
            result.warnings.append(
                f"the output takes fewer sizes than the source: {refused.pop(0)}"
            )
            return []
        return refused[:1]


def _is_as_near(got: Any, want: Any, exact: Any) -> bool:
    ours, theirs = (largest_difference(x, exact) for x in (got, want))
    if spell(got) != spell(want) or not tolerance_for(want) or ours is None or theirs is None:
        return False
    # Rounding moves most values a little. A few that jump far have crossed a step, as of `round`.
    is_slight = not any(differences(got, want, "", 10 * tolerance_for(want)))
    is_spread = theirs <= 100 * (want - exact).abs().nanmedian()
    most = min(_AS_NEAR * theirs, _MOST_ROUNDING * exact.abs().nan_to_num(0, 0).max())
    return bool(ours <= most and (is_slight or is_spread))


def compare_runs(
    model: Model, path: Path, format: str, question: Question, kind: type[Judge] = Judge
) -> Comparison:
    """Where the file at `path` differs, gradients included. This runs whatever code it holds."""
    with quietly():
        if isinstance(converted := opened(path, format, question.method), str):
            return Comparison([converted])
        original = Original(model, question, converted.inputs, several_calls=True)
        if original.found and not converted.is_graph:
            with suppress(OptionError):
                original.use(original.found[0])
        result = (judge := kind(original, converted, question.tolerance)).compare()
        if original.found and any(map(_LAYERS_CHECKS.search, result.differences)):
            original.use(original.found[-1])
            result = (judge := kind(original, converted, question.tolerance)).compare()
        if not result.differences and has_nan(original.outcome.result):
            cause = f"the source gives NaN on {result.example}, and NaN agrees with any other NaN"
            results = map(dense, tensors(original.outcome.result))
            if original.found and all(x.isnan().all() for x in results):
                raise OptionError(cause, "Give real data with --input.")
            result.warnings.append(cause)
        if not result.differences and not converted.is_onnx:
            result.differences += judge.other_gradients()
        if not result.differences and not converted.is_graph and original.follows_its_mode():
            result.differences += judge.in_other_mode()
        return result


def drift(quantized: Model, floats: Model, question: Question) -> Iterator[str]:
    """By how much the float network's results differ from the quantized model's."""
    with quietly():
        results = [Original(x, question).outcome.result for x in (quantized, floats)]
    want, got = (dict(leaves(x, CALLS[0])) for x in results)
    for name, leaf in want.items():
        if gap := largest_difference(got.get(name), leaf):
            yield printable(f"{name} differs from the quantized model's by up to {gap:.3g}")


def record(
    got: Any,
    want: Any,
    name: str,
    converted: Converted,
    tolerance: float | None,
    outputs: list[OutputComparison],
) -> list[str]:
    """Measure each output, and return the differences in words."""
    if converted.is_onnx:
        want = as_onnx_outputs(want)
        got, want = (got[0], want[0]) if len(got) == len(want) == 1 else (got, want)
    found = dict(leaves(got, name))
    # Code runs on the same kernels as the source, so small values must agree more closely.
    floor = 1.0 if converted.is_graph else 0.01
    for place, leaf in leaves(want, name):
        other = found.get(place, NotImplemented)
        agrees = not any(differences(other, leaf, place, tolerance, floor))
        measures = largest_difference(other, leaf), tolerance_for(leaf, tolerance), agrees
        outputs.append(OutputComparison(printable(place), spell(leaf), *measures))
    return list(differences(got, want, name, tolerance, floor))


class FixedAxisError(OptionError):
    axis = ""


def fixed_axis(name: str, why: str) -> FixedAxisError:
    advice = "Give a number in its place, or one name to axes that have to be equal."
    error = FixedAxisError(f"axis '{name}' cannot be dynamic: {why}", advice)
    error.axis = name
    return error
