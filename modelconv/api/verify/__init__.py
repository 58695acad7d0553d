"""`modelconv.verify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from modelconv.api.arguments import as_arguments, as_renames, as_texts
from modelconv.api.formats import FORMATS
from modelconv.api.prepare import Location, Source, downloaded, name_of, naming, open_prepared
from modelconv.api.verify.differences import compare_states
from modelconv.api.verify.outputs import format_of, read_output
from modelconv.api.weights import Renames, collect_weights
from modelconv.errors import OptionError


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
    # What could not be compared.
    warnings: tuple[str, ...]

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
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
) -> VerificationReport:
    """Compare every tensor of `converted` with that of `source`, bit for bit.

    The options are those of `convert`. With `inputs` or `example_inputs`, both models are also
    run and their results compared, which runs whatever code `converted` holds. Without them,
    no code runs but the source's own, after it has been checked.

    Raises:
        ModelConvError: one of the two cannot be read.
    """
    arguments, texts = as_arguments(example_inputs), as_texts(inputs)
    rename = as_renames(rename)
    run = bool(texts) or arguments is not None
    with (
        open_prepared(
            source,
            records=records,
            from_format=from_format,
            names_from=names_from,
            written_by=written_by,
        ) as model,
        downloaded(converted) as path,
    ):
        with naming(name_of(converted)):
            output = FORMATS[format_of(path)]
            output.check_options(
                inputs=False, constants=constants, dequantize=dequantize, rename=bool(rename)
            )
            if run and not output.holds_code:
                raise OptionError("it holds weights only, and cannot run", "Leave out --input.")
        # The code of a frozen model holds its weights as constants, and not in a state_dict.
        named = replace(model, frozen_weights={}) if output.holds_code else model
        weights = collect_weights(
            named, "cpu", constants=constants, dequantize=dequantize, rename=rename
        )
        if output.misreads(name_of(converted)):
            weights.warnings.append(output.misreading(name_of(converted)))
        found = read_output(path, name_of(converted), output.name, model, trusted=run)
        comparison = compare_states(weights.state, found)
        if run:
            from modelconv.runtime.compare import compare_runs

            comparison.differences += compare_runs(model, path, output.name, texts, arguments)
        elif found.is_optimized and comparison.warnings:
            advice = "Add --input, as for convert, to compare the results of a run."
            raise OptionError(comparison.warnings[0], advice, name_of(converted))
    return VerificationReport(
        source=name_of(source),
        converted=name_of(converted),
        format=output.name,
        tensors=comparison.tensors,
        ran=run,
        differences=tuple(comparison.differences),
        warnings=(*weights.warnings, *found.warnings, *comparison.warnings),
    )
