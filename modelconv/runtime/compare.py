"""Runs a converted model beside its source, and compares the results."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.runtime.converted import Converted, as_onnx_outputs, open_converted
from modelconv.runtime.examples import Example, Question
from modelconv.runtime.original import Original, Outcome
from modelconv.runtime.running import quietly, reason, run
from modelconv.runtime.values import differences, largest_difference, leaves, spell, tolerance_for
from modelconv.text import printable, some_of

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


def compare(original: Original, converted: Converted, tolerance: float | None = None) -> Comparison:
    if tolerance is None and converted.is_onnx and original.program.rounds:
        tolerance = _ROUNDING_TOLERANCE
    outcome = original.outcome
    result = Comparison(warnings=list(_lost_effects(outcome, converted)), example=outcome.example)
    found = _differences(outcome, converted, tolerance, result)
    if isinstance(found, Exception):
        found = [f"it fails on {outcome.example}: {reason(found)}"]
    result.differences += found
    for name in outcome.example.sizes:
        if not result.differences:
            _vary(name, original, converted, tolerance, result)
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


def _vary(
    name: str, original: Original, converted: Converted, tolerance: float | None, result: Comparison
) -> None:
    """One more finds a size that was taken to be even, and 1 an axis that is squeezed away."""
    example = original.outcome.example
    size = example.sizes[name]
    agreed, refused, failures = result.other_sizes.setdefault(name, []), [], []
    for other in (size + 1, 2 * size, 1):
        outcome = original.run(example.resized(name, other))
        if isinstance(outcome, Exception):
            failures.append(f"at {other} ({reason(outcome)})")
        elif isinstance(
            found := _differences(outcome, converted, tolerance, Comparison()), Exception
        ):
            refused.append(f"with {name}={other}, it fails: {reason(found)}")
            if converted.is_onnx and other > size:
                # ONNX checks no sizes, so those between may give wrong results without failing.
                result.differences.append(refused[-1])
                return
        elif found:
            result.differences += (f"with {name}={other}, {text}" for text in found)
            return
        else:
            agreed.append(other)
            if converted.is_graph and outcome.contiguity != original.outcome.contiguity:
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


def fixed_axis(name: str, why: str) -> OptionError:
    advice = "Give a number in its place, or one name to axes that have to be equal."
    return OptionError(f"axis '{name}' cannot be dynamic: {why}", advice)


def _differences(
    outcome: Outcome, converted: Converted, tolerance: float | None, into: Comparison
) -> list[str] | Exception:
    wanted = {"the result": outcome.result}
    if outcome.later_results and not _lost_members(outcome, converted):
        wanted["the result of a second call"] = outcome.later_results[0]
    try:
        model = converted.fresh()
        results = [run(model, outcome.example.arguments())[0] for _ in wanted]
    except Exception as error:
        return error
    for (name, want), got in zip(wanted.items(), results, strict=True):
        want = as_onnx_outputs(want) if converted.is_onnx else want
        if found := record(got, want, name, converted, tolerance, into):
            return [text + _likely_cause(outcome, converted) for text in found]
    return []


def _likely_cause(outcome: Outcome, converted: Converted) -> str:
    if converted.is_onnx and outcome.is_random:
        return " (the model draws random numbers, as dropout does in training mode)"
    if converted.is_onnx and any(x.endswith("running_mean") for x in outcome.changed_members):
        return " (its batch norm was saved in training mode)"
    return ""


def _lost_members(outcome: Outcome, converted: Converted) -> list[str]:
    members = outcome.changed_members if converted.is_graph else ()
    return [name for name in members if name not in converted.kept_members]


def _lost_effects(outcome: Outcome, converted: Converted) -> Iterator[str]:
    if lost := _lost_members(outcome, converted):
        yield (
            f"the source changes {some_of(lost)} as it runs, and the output starts every call "
            "from the saved state"
        )
    if outcome.changed_arguments and converted.is_onnx:
        names = some_of(outcome.changed_arguments)
        yield f"the source writes to its input {names}, and the output does not"
