"""`modelconv verify`."""

from __future__ import annotations

from typing import Any

import click

import modelconv
from modelconv.cli import options as shared
from modelconv.cli.output import say, warn
from modelconv.text import counted


@click.command()
@click.argument("source")
@click.argument("converted")
@shared.input_option
@shared.weight_options
@shared.source_options
@shared.records_option
def verify(source: str, converted: str, **options: Any) -> None:
    """Compare a converted file with its source, bit for bit.

    Give the options for weights that convert was given. With --input, both models are also
    run and their results compared. That runs whatever code CONVERTED holds, so use it only on
    a file that you trust.
    """
    report = modelconv.verify(source, converted, **options)
    source, converted = report.source, report.converted
    for warning in report.warnings:
        warn(warning)
    for difference in report.differences:
        say(f"Differs: {difference}")
    if not report.ok:
        count = counted(len(report.differences), "difference")
        say(f"{converted} does not match {source}: {count}.")
        click.get_current_context().exit(1)
    results = ", and the results agree" if report.ran else ""
    say(f"{converted} matches {source}: {counted(report.tensors, 'tensor')} bit for bit{results}.")
