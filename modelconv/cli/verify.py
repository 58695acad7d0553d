"""`modelconv verify`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import click

import modelconv
from modelconv.cli import options as shared
from modelconv.cli.output import say, warn
from modelconv.text import counted, printable

_MOST_OUTPUTS_SHOWN = 50


@click.command()
@click.argument("source")
@click.argument("converted")
@click.option("--run", is_flag=True, help="Run both models too. Without --input, inputs are found.")
@shared.input_option
@shared.method_option
@click.option(
    "--against",
    metavar="PYTHON",
    help="Run SOURCE, unchecked, with this interpreter's torch, and compare the answers.",
)
@shared.tolerance_option
@click.option("--json", "as_json", is_flag=True, help="Print a record to keep, with digests.")
@shared.weight_options
@shared.source_options
@shared.records_option
def verify(
    source: str, converted: str, as_json: bool, libraries: tuple[str, ...], **options: Any
) -> None:
    """Compare a converted file with its source, bit for bit.

    Give the options for weights that convert was given. With --run or --input, both models are
    also run, and their results, state and gradients compared. That runs whatever code CONVERTED
    holds. --against also runs the code of SOURCE, unchecked, in the other interpreter. Use them
    only on files that you trust.
    """
    if options["against"]:
        note = f"this runs the source's code unchecked in {options['against']}"
        click.echo(printable(f"Note: {note}, and the converted code here."), err=True)
    shared.load_libraries(libraries)
    report = modelconv.verify(source, converted, digests=as_json, **options)
    for warning in report.warnings:
        warn(warning)
    if as_json:
        click.echo(json.dumps({"ok": report.ok, **dataclasses.asdict(report)}, indent=2))
    else:
        say("\n".join(_lines(report)))
    if not report.ok:
        click.get_current_context().exit(1)


def _lines(report: modelconv.VerificationReport) -> Iterator[str]:
    source, converted, old = report.source, report.converted, report.against_torch_version
    arguments = ", ".join(report.arguments) or "no arguments"
    if report.outputs and not old:
        yield printable(f"Ran {report.method} on {arguments}")
    if old:
        yield f"Ran {report.method} with torch {old} and {report.torch_version} on {arguments}"
        for output in report.outputs[:_MOST_OUTPUTS_SHOWN]:
            gap = output.largest_difference
            found = "no finite difference" if gap is None else f"largest difference {gap:.3g}"
            yield f"  {output.name}, {output.value}: {found} (tolerance {output.tolerance:g})"
        if (more := len(report.outputs) - _MOST_OUTPUTS_SHOWN) > 0:
            yield f"  and {more:,} more, which --json lists"
    yield from (f"Differs: {difference}" for difference in report.differences)
    if report.first_differing_module:
        yield f"The first submodule that differs: {printable(report.first_differing_module)}"
    if not report.ok:
        count = counted(len(report.differences), "difference")
        yield f"{converted} does not match {source}: {count}."
    elif old:
        yield f"{converted} matches {source}: it gives the answers of torch {old} on this input."
    else:
        results = ", and the results agree" if report.ran else ""
        tensors = counted(report.tensors, "tensor")
        yield f"{converted} matches {source}: {tensors} bit for bit{results}."
