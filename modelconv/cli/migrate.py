"""`modelconv migrate`."""

from __future__ import annotations

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import modelconv
from modelconv.cli import forecast
from modelconv.cli import options as shared
from modelconv.cli.output import fail, progress_bar, say, warn
from modelconv.text import byte_size, counted, printable, printable_lines

if TYPE_CHECKING:
    from modelconv.migration import FileReport

# Workers wait for each other at the end of a round, and a round holds all its tasks in memory.
_FILES_PER_ROUND = 5000
_KINDS_OF_SKIPPED_SHOWN = 8


@click.command()
@click.argument("old")
@click.argument("new")
@shared.conversion_options
@click.option("--include", metavar="GLOB", multiple=True, help="Take only these. Repeatable.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these out. Repeatable.")
@click.option("--modern", is_flag=True, help="Convert TorchScript of PyTorch 1.5 and later too.")
@click.option("--copy-others", is_flag=True, help="Copy the files that are no legacy models.")
@click.option("--dry-run", is_flag=True, help="Show what would be done, and write nothing.")
@click.option(
    "--check", is_flag=True, help="Try every file, write nothing, and list what would fail or warn."
)
@click.option("--verify", is_flag=True, help="Compare each output with its source, and run both.")
@click.option("--force", is_flag=True, help="Replace outputs that were edited since.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Workers.  [default: all cores]"
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Fail a file that takes longer.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each file.")
@shared.memory_log_option
def migrate(old: str, new: str, scheduler: str | None, as_json: bool, **options: Any) -> None:
    """Convert every legacy model in a folder or bucket.

    The tree of OLD is mirrored under NEW, and OLD is never changed. One bad file never stops
    the rest. If the command is killed, run it again: it goes on where it was.
    """
    shared.check_usage(options)
    if scheduler and options["jobs"]:
        raise click.UsageError("--jobs does not go with --scheduler: the cluster has its workers.")
    shared.load_libraries(options["libraries"])  # a wrong name is then told once
    check = options["check"]
    reports: list[FileReport] = []
    files: list[str] = []
    with _resumable(options["dry_run"] or check), ExitStack() as stack:
        if scheduler:
            from modelconv.migration.cluster import dask_executor

            options["executor"] = stack.enter_context(dask_executor(scheduler))
        draw = stack.enter_context(progress_bar(lambda count: counted(count, "file")))

        def on_report(report: FileReport) -> None:
            reports.append(report)
            if as_json and not check:
                click.echo(json.dumps(asdict(report)))
            if draw:
                draw(len(reports), len(files))

        migration = modelconv.Migration(old, new, progress=on_report, **options)
        state = stack.enter_context(migration).initialize()
        for warning in state.warnings:
            warn(warning)
        files += (*state.finished, *state.skipped, *state.pending)
        for start in range(0, len(files), _FILES_PER_ROUND):
            state = migration.next(state, files[start : start + _FILES_PER_ROUND]).state

    reports.sort(key=lambda report: report.source)
    show = _to_stderr if as_json else say
    if check:
        for line in forecast.in_json(reports) if as_json else ():
            click.echo(line)
        for line in forecast.in_words(reports):
            show(line)
    else:
        _show_problems(reports)
    _show_summary(reports, show, options["dry_run"], check)
    if state.failed:
        click.get_current_context().exit(1)


@contextmanager
def _resumable(dry_run: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if dry_run:
            raise
        fail("interrupted. The finished files are kept: run the same command to resume.")
        click.get_current_context().exit(1)


def _to_stderr(line: str) -> None:
    click.echo(printable_lines(line), err=True)


def _show_problems(reports: Sequence[FileReport]) -> None:
    for report in reports:
        for warning in report.warnings if report.status != "unchanged" else ():
            warn(f"{printable(report.source)}: {warning}")
    for report in reports:
        if report.status == "failed":
            text = f"{printable(report.source)}: {report.cause}\n{report.advice}"
            fail(text.strip().replace("\n", "\n  "))


def _show_summary(
    reports: Sequence[FileReport], show: Callable[[str], None], dry_run: bool, check: bool
) -> None:
    for report in reports if dry_run else ():
        if report.status == "planned":
            show(printable(f"Would write {report.output} from {report.source}"))
    for report in reports:
        # Of all notes, only those on a file beside the output are needed to use it.
        names = [posixpath.basename(name) for name in report.companions]
        for note in report.notes if report.status == "converted" else ():
            if any(name in note for name in names):
                show(f"Note: {printable(report.source)}: {note}")
    reasons = Counter(report.cause for report in reports if report.status == "skipped")
    for reason, count in reasons.most_common(_KINDS_OF_SKIPPED_SHOWN):
        show(f"Skipped {counted(count, 'file')}: {reason}")
    replaced = Counter((r.status, r.changed_options) for r in reports if r.changed_options)
    for (status, changes), count in replaced.most_common():
        verb = "Would replace" if status == "planned" else "Replaced"
        outputs = counted(count, "earlier output")
        show(f"{verb} {outputs}, because the options changed: {'; '.join(changes)}")
    if with_code := sum(report.code_left_behind for report in reports):
        verb = "would be" if check else "was"
        show(
            f"The code of {counted(with_code, 'model')} {verb} left behind, since a file of weights"
            " does not hold it. `modelconv inspect` tells whether a model's code converts."
        )
    if checks := Counter(report.verified for report in reports if report.verified):
        show(f"Verified {counted(checks.total(), 'output')}, {checks['run']:,} of them by a run.")
    if measured := [report for report in reports if report.peak_bytes is not None]:
        worst = max(measured, key=lambda report: report.peak_bytes or 0)
        peak = byte_size(worst.peak_bytes or 0)
        show(f"Peak of logged memory in one worker: {peak}, for {printable(worst.source)}")
    counts: Counter[str] = Counter(report.status for report in reports)
    first = "planned" if counts["planned"] or check else "converted"
    statuses = [first, *(["copied"] if counts["copied"] else []), "unchanged", "skipped", "failed"]
    figures = ", ".join(f"{counts[status]:,} {status}" for status in statuses)
    show(f"{counted(len(reports), 'file')}: {figures}.")
