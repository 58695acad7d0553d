"""`modelconv.verify`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from modelconv.api.arguments import as_arguments, as_location, as_method, as_renames, as_texts
from modelconv.api.dequantize import for_code
from modelconv.api.formats import FORMATS
from modelconv.api.old_environment import release_to_ask, setup_command
from modelconv.api.prepare import Location, Source, downloaded, name_of, naming, open_prepared
from modelconv.verification.weights import compare_states
from modelconv.verification.digests import digest
from modelconv.verification.outputs import format_of, read_output
from modelconv.api.weights import Renames, collect_weights
from modelconv.errors import OptionError
from modelconv.model import Model
from modelconv.verification.against import compare_against
from modelconv.verification.compare import Comparison, OutputComparison, compare_runs, drift
from modelconv.runtime.examples import Question
from modelconv.verification.interpreter import Interpreter
from modelconv.text import counted
from modelconv.writers.plain import as_plain_tensors


@dataclass(frozen=True, kw_only=True)
class VerificationReport:
    """What `verify` found. It is true when there is no difference."""

    source: str
    converted: str
    format: str
    # How many tensors were compared.
    tensors: int
    # Whether both models were run, and their results compared.
    ran: bool
    differences: tuple[str, ...]
    # What is amiss in the source, and what could not be compared.
    warnings: tuple[str, ...]
    # With `digests` or `against`. A file object has none.
    source_sha256: str | None = None
    converted_sha256: str | None = None
    # The torch here, and with `against` the one that ran the source.
    torch_version: str = ""
    against_torch_version: str | None = None
    # What was run: the method, the texts or files that were given, and the arguments they made.
    method: str | None = None
    inputs: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    # The largest tolerance of any output, and each of these.
    tolerance: float | None = None
    outputs: tuple[OutputComparison, ...] = ()
    first_differing_module: str | None = None

    @property
    def ok(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.ok


def verify(
    source: Source,
    converted: Location,
    *,
    constants: bool = False,
    dequantize: bool = False,
    rename: Renames = (),
    example_inputs: object = None,
    inputs: Sequence[str] = (),
    method: str | None = None,
    against: Location | None = None,
    tolerance: float | None = None,
    digests: bool = False,
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
) -> VerificationReport:
    """Compare every tensor of `converted` with that of `source`, bit for bit.

    With `inputs` or `example_inputs`, both models are also run and their results compared,
    which runs whatever code `converted` holds. Without them or `against`, no code runs but the
    source's own, after it has been checked. The other options are those of `convert`.

    Args:
        against: a Python with the torch that wrote `source`. It runs the source's code
            unchecked, and the weights of `converted` may then have other keys. Without
            inputs, a search finds some.
        tolerance: for floats, in place of that of their dtype.
        digests: put the SHA-256 of both files in the report, as `against` does.

    Raises:
        ModelConvError: one of the two cannot be read.
    """
    question = Question(
        as_texts(inputs), as_arguments(example_inputs), as_method(method), _as_tolerance(tolerance)
    )
    rename, name = as_renames(rename), name_of(converted)
    run = bool(question.texts) or question.example_inputs is not None or against is not None
    if not run and (method or tolerance is not None):
        raise OptionError("--method and --tolerance go with a run", "Add --input or --against.")
    with ExitStack() as stack:
        model = stack.enter_context(
            open_prepared(
                source,
                records=records,
                from_format=from_format,
                names_from=names_from,
                written_by=written_by,
            )
        )
        path, file = stack.enter_context(downloaded(converted)), None
        digests = digests or against is not None
        if digests and isinstance(source, str | os.PathLike):
            file = stack.enter_context(downloaded(source, "the source"))
        old = None if against is None else _interpreter(against, model, file)
        with naming(name):
            output = FORMATS[format_of(path)]
            output.check_options(inputs=False, constants=constants, rename=bool(rename))
            if run and not output.holds_code:
                advice = f"Leave out {'--against' if old else '--input'}."
                raise OptionError("it holds weights only, and cannot run", advice)
        sums = [digest(x) if x and digests else None for x in (file, path)]
        saved = model
        if output.holds_code:
            model = for_code(model, dequantize)[0]
        weights = collect_weights(
            model, "cpu", constants=constants, dequantize=dequantize, rename=rename
        )
        if output.name == "safetensors":
            weights.state = as_plain_tensors(weights.state)
        if output.misreads(name):
            weights.warnings.append(output.misreading(name))
        found = read_output(path, name, output.name, model, trusted=run)
        states, runs = compare_states(weights.state, found), Comparison()
        if old and file:
            runs = compare_against(model, file, path, output.name, question, old)
            states.warnings += _not_judged(states.unmatched)
            states.unmatched.clear()
        elif run:
            runs = compare_runs(model, path, output.name, question)
            if dequantize:
                runs.warnings += drift(for_code(saved, False)[0], model, question)
        elif found.is_optimized and states.warnings and not states.differences:
            advice = "Add --input, as for convert, to compare the results of a run."
            raise OptionError(states.warnings[0], advice, name)
    warnings = (*model.warnings, *weights.warnings, *found.warnings, *states.warnings)
    return VerificationReport(
        source=name_of(source),
        converted=name,
        format=output.name,
        tensors=states.tensors,
        ran=run,
        differences=(*states.differences, *states.unmatched, *runs.differences),
        warnings=tuple(dict.fromkeys((*warnings, *runs.warnings))),
        source_sha256=sums[0],
        converted_sha256=sums[1],
        torch_version=str(torch.__version__),
        against_torch_version=runs.other_torch,
        method=(method or "forward") if run else None,
        inputs=tuple(question.texts),
        arguments=runs.example.spelled() if runs.example else (),
        tolerance=max((output.tolerance for output in runs.outputs), default=None),
        outputs=tuple(runs.outputs),
        first_differing_module=runs.first_differing_module,
    )


def _as_tolerance(value: object) -> float | None:
    if value is None or (isinstance(value, int | float) and 0 <= value < math.inf):
        return value
    raise OptionError(f"the tolerance must be a number from 0 on, not {value!r}")


def _interpreter(against: Location, model: Model, file: Path | None) -> Interpreter:
    if file is None:
        raise OptionError("another interpreter cannot read a file object", "Give a path or a URL.")
    if (release := release_to_ask(model)) is None:
        cause = f"no torch.jit.load opens a {model.format}"
        raise OptionError(cause, "Leave out --against.")
    return Interpreter(as_location(against, "against"), setup_command(release))


def _not_judged(differences: list[str]) -> list[str]:
    if not differences:
        return []
    count = counted(len(differences), "difference")
    return [
        f"weights under other keys were judged by the answers alone ({count}): {differences[0]}"
    ]
