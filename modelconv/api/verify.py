"""`modelconv.verify`."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from modelconv.api.arguments import (
    as_arguments,
    as_location,
    as_method,
    as_renames,
    as_texts,
    as_tolerance,
)
from modelconv.api.formats import FORMATS, Format
from modelconv.api.prepare import Location, Source, downloaded, name_of, naming, open_prepared
from modelconv.api.weights import Renames, collect_weights
from modelconv.api.written_by import release_to_ask
from modelconv.errors import CodeError, ModelConvError, NotRunError, OptionError
from modelconv.graphs.check import GraphJudge
from modelconv.graphs.names import source_keys
from modelconv.model import Model
from modelconv.runtime.build import restore
from modelconv.runtime.examples import Question
from modelconv.runtime.tensors import TensorBuilder
from modelconv.script.quantization.forms import for_code
from modelconv.storage import companions, locate
from modelconv.tensors.plain import as_plain_tensors
from modelconv.text import counted, printable
from modelconv.verification.against import compare_against
from modelconv.verification.compare import Comparison, Judge, OutputComparison, compare_runs, drift
from modelconv.verification.digests import digest
from modelconv.verification.interpreter import Interpreter
from modelconv.verification.methods import compare_methods
from modelconv.verification.outputs import ADD_RUN, format_of, read_output
from modelconv.verification.weights import Found, compare_states
from modelconv.writers.options import WriteOptions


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
    float32: bool = False,
    rename: Renames = (),
    run: bool = False,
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
    allow_operators: Sequence[str] = (),
) -> VerificationReport:
    """Compare every tensor of `converted` with that of `source`, bit for bit.

    With `run`, `inputs` or `example_inputs`, both models are also run, the source by an evaluator
    that shares nothing with the generated code. That runs whatever code `converted` holds. Without
    them or `against`, no code runs but the source's own, after it has been checked. The other
    options are those of `convert`.

    Args:
        run: compare several calls, the state after them, the arguments that they write to, and
            gradients. Without inputs, a search finds some.
        against: a Python with the torch that wrote `source`. It runs the source's code
            unchecked, and the weights of `converted` may then have other keys. Without
            inputs, a search finds some.
        tolerance: for floats, in place of that of their dtype.
        digests: put the SHA-256 of both files in the report, as `against` does.

    Raises:
        NotRunError: the weights agree, but `run` finds no method or no input.
        ModelConvError: one of the two cannot be read.
    """
    question = Question(
        as_texts(inputs), as_arguments(example_inputs), as_method(method), as_tolerance(tolerance)
    )
    rename, name = as_renames(rename), name_of(converted)
    run = run or question.has_inputs or against is not None
    if not run and (method or tolerance is not None):
        raise OptionError("--method and --tolerance go with a run", "Add --run or --against.")
    reading = records, from_format, names_from, written_by, allow_operators
    with ExitStack() as stack:
        model = stack.enter_context(open_prepared(source, *reading, float32=float32))
        path, file = stack.enter_context(downloaded(converted)), None
        digests = digests or against is not None
        if digests and isinstance(source, str | os.PathLike):
            file = stack.enter_context(downloaded(source, "the source"))
        old = None if against is None else _interpreter(against, model, file)
        with naming(name):
            output = FORMATS[format_of(path)]
            output.check_options(constants=constants, rename=rename)
            if run and not output.holds_code:
                advice = f"Leave out {'--against' if old else '--run and --input'}."
                raise OptionError("it holds weights only, and cannot run", advice)
            lacking = _gather_companions(converted, path, output)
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
        found = _read(path, name, output.name, model, trusted=run)
        states, runs = compare_states(weights.state, found), Comparison()
        judge = GraphJudge if output.needs_inputs else Judge
        if old and file:
            runs = compare_against(model, file, path, output.name, question, old)
            if unmatched := states.unmatched:
                judged = f"judged by the answers alone ({counted(len(unmatched), 'difference')})"
                states.warnings.append(f"weights under other keys were {judged}: {unmatched[0]}")
            states.unmatched.clear()
            if output.needs_inputs and not runs.differences:
                # One input shows neither a forgotten state nor a wrong size.
                own = compare_runs(model, path, output.name, question, judge)
                runs.differences += own.differences
                runs.warnings += own.warnings
        elif run and (method or question.has_inputs or output.needs_inputs):
            runs = compare_runs(model, path, output.name, question, judge)
        elif run:
            try:
                runs = compare_methods(model, path, output.name, question)
            except NotRunError as error:
                if not states.differences and not states.unmatched:
                    raise
                runs.warnings.append(f"it was not run: {error.cause}")
        elif found.is_optimized and states.warnings and not states.differences:
            advice = "Add --run, or --input as for convert, to compare the results of a run."
            raise NotRunError(states.warnings[0], advice, name)
        if dequantize and runs.example and not old:
            same = Question((), runs.example.arguments(), runs.methods[0])
            runs.warnings += drift(for_code(saved, False)[0], model, same)
    warnings = (*model.warnings, *weights.warnings, *found.warnings, *states.warnings)
    return VerificationReport(
        source=name_of(source),
        converted=name,
        format=output.name,
        tensors=states.tensors,
        ran=bool(runs.methods),
        differences=(*lacking, *states.differences, *states.unmatched, *runs.differences),
        warnings=tuple(dict.fromkeys((*warnings, *runs.warnings))),
        source_sha256=sums[0],
        converted_sha256=sums[1],
        torch_version=str(torch.__version__),
        against_torch_version=runs.other_torch,
        method=", ".join(runs.methods) or None,
        inputs=tuple(question.texts),
        arguments=runs.example.spelled() if runs.example else (),
        tolerance=max((output.tolerance for output in runs.outputs), default=None),
        outputs=tuple(runs.outputs),
        first_differing_module=runs.first_differing_module,
    )


def _gather_companions(converted: Location, path: Path, output: Format) -> list[str]:
    """Put them beside the local `path`, and tell which are not as they were written."""
    wanted = companions.recorded(locate(path)) if output.has_companions else {}
    # After a renaming, the graph still names its data, and the state goes by the new name.
    names = {*wanted, *output.companions(path.name)}
    companions.fetch(locate(converted), path, names)
    found = companions.digests_beside(locate(path), names if wanted else ()).values()
    lacking = (name for name, checksum in wanted.items() if checksum not in found)
    return [f"'{printable(x)}', which belongs beside it, is missing or changed" for x in lacking]


def _read(path: Path, name: str, format: str, source: Model, trusted: bool) -> Found:
    """The tensors of the converted file, under the source's keys."""
    with _converted_again(source, format) as reference, naming(name):
        found = read_output(path, format, reference, trusted=trusted) or _read_as_data(path)
    if FORMATS[format].needs_inputs:  # torch's exporters cannot take every name
        keys = source_keys(restore(source))
        found.state = {keys.get(key, key): value for key, value in found.state.items()}
        found.foldable = {keys.get(key, key): axes for key, axes in found.foldable.items()}
    return found


def _read_as_data(torchscript: Path) -> Found:
    with open_prepared(torchscript) as model:
        builder, state = TensorBuilder(), collect_weights(model, "cpu").state
        tensors = {key: builder.tensor(tensor, key) for key, tensor in state.items()}
    warning = (
        "its code is not what the source converts to, so it was not loaded with torch, and only "
        f"its state_dict was compared. {ADD_RUN}"
    )
    return Found(tensors, holds_code=True, warnings=[warning])


@contextmanager
def _converted_again(source: Model, format: str) -> Iterator[Path | None]:
    """What the source converts to, where that tells whose code a file holds."""
    with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
        reference = Path(scratch, "reference")
        try:
            if format in ("python", "torchscript"):
                FORMATS[format].write(source, reference, WriteOptions())
        except CodeError:
            reference = Path(scratch, "absent")
        except OSError as error:
            cause = f"cannot write a temporary copy to compare with: {error.strerror}"
            raise ModelConvError(cause, "Set TMPDIR to a folder with more space.") from error
        yield reference if reference.exists() else None


def _interpreter(against: Location, model: Model, file: Path | None) -> Interpreter:
    if file is None:
        raise OptionError("another interpreter cannot read a file object", "Give a path or a URL.")
    if (release := release_to_ask(model)) is None:
        cause = f"no torch.jit.load opens a {model.format}"
        raise OptionError(cause, "Leave out --against.")
    return Interpreter(as_location(against, "against"), release)
