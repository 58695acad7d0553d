"""The work on one file. It runs wherever the executor puts it, and only its report comes back."""

import io
import os
import posixpath
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from modelconv import memory_log
from modelconv.api.convert import convert
from modelconv.api.formats import Format
from modelconv.errors import DamagedError, ModelConvError, OutputError
from modelconv.migration import isolation
from modelconv.migration.journal import COPY, Claim, Finished
from modelconv.migration.naming import ancestors
from modelconv.migration.options import Recipe, Recipes, changed_options
from modelconv.migration.replacing import Output, leave_receipt, outgoing_companions, whole_stamp
from modelconv.migration.results import FileReport, Status
from modelconv.migration.survey import Item, Role, Selection
from modelconv.migration.verifying import verified
from modelconv.readers import Identity, Kind, identify, open_model
from modelconv.readers.layout import PICKLED_ROOT
from modelconv.redaction import redacted
from modelconv.storage import locate, open_tree
from modelconv.storage.companions import recorded
from modelconv.storage.disk import restrict, sync_tree, temporary_path
from modelconv.storage.lock import check_permit
from modelconv.storage.ownership import Digests, digest, sha256
from modelconv.storage.place import Companions, Place
from modelconv.text import counted, some_of

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the plan and all the tasks of one migration share."""

    # A URL may hold a password, and Dask logs the arguments of a task.
    old_url: str = field(repr=False)
    new_url: str = field(repr=False)
    recipes: Recipes = field(repr=False)
    to: Format
    selection: Selection
    libraries: tuple[str, ...]
    modern: bool
    copy_others: bool
    force: bool
    dry_run: bool
    # Each output is made and thrown away, and NEW is only read.
    only_checks: bool = False
    verify: bool = False
    timeout: float | None
    # Names the child processes of this migration.
    group: str
    # Lets a task publish, for as long as the run that gave it wants that.
    permit: str = ""

    @property
    def old(self) -> Place:
        return open_tree(self.old_url)

    @property
    def new(self) -> Place:
        return open_tree(self.new_url)


@dataclass(frozen=True)
class Job:
    item: Item
    claim: Claim
    # What the journal says was last written under the output's name.
    previous: Finished | None
    is_name_free: bool
    # For a dry run: how the options differ from those of the output that is there.
    changed_options: tuple[str, ...] = ()
    # The names of companions that other outputs need.
    barred: tuple[str, ...] = ()
    # 0 where there is no memory log.
    step_id: int = 0


@dataclass(frozen=True)
class Outcome:
    report: FileReport
    record: Finished | None = None
    memory_lines: str = ""


def report_of(record: Finished, status: Status) -> FileReport:
    """A report with every field that it has in common with the journal's record."""
    shared = {x.name: vars(record)[x.name] for x in fields(FileReport) if x.name in vars(record)}
    folder = posixpath.dirname(record.output)
    beside = tuple(posixpath.join(folder, name) for name in record.companions)
    return FileReport(status=status, companions=beside, **shared)


def failure(name: str, error: BaseException) -> FileReport:
    advice = ""
    if isinstance(error, ModelConvError):
        cause, advice = error.cause, error.advice
    elif isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    return FileReport(source=name, status="failed", cause=redacted(cause), advice=advice)


def _isolated(
    settings: Settings, function: Callable[[Settings, Any, Path], Result], subject: object
) -> Result:
    def attempt() -> Result:
        scratch = temporary_path() if settings.only_checks else settings.new.new_scratch()
        arguments = (settings, subject, scratch)
        if not (settings.old.is_shared and settings.new.is_shared):  # a child could not see it
            try:
                return function(*arguments)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        return isolation.call(
            settings.group, function, *arguments, timeout=settings.timeout, scratch=scratch
        )

    try:
        return attempt()
    except isolation.WorkerTimeoutError:
        raise
    except isolation.WorkerLostError:
        return attempt()  # the file is to blame only if a second worker dies of it too


def identify_files(settings: Settings, names: Sequence[str]) -> dict[str, Identity | str]:
    """A task for the executor. A text in place of an Identity says why there is none."""
    found: dict[str, Identity | str] = {}
    for name in names:
        try:
            found[name] = _isolated(settings, _identify, name)
        except isolation.WorkerLostError as error:
            found |= unidentified([name], error)
    return found


def unidentified(names: Sequence[str], error: Exception) -> dict[str, Identity | str]:
    return {name: failure(name, error).cause for name in names}


def _identify(settings: Settings, name: str, scratch: Path) -> Identity | str:
    try:
        if posixpath.basename(name) == PICKLED_ROOT and _is_unzipped(settings, name):
            return Identity(Kind.DESCRIPTOR, "unzipped TorchScript")
        with (settings.old / name).open(in_parts=True) as file:
            return identify(file)
    except Exception as error:
        return failure(name, error).cause


def _is_unzipped(settings: Settings, pickled_root: str) -> bool:
    folder = settings.old / posixpath.dirname(pickled_root)
    if (folder / "constants.pkl").info() is None:
        return False
    if settings.modern:
        return True
    if not (info := (folder / "version").info()) or info.is_folder:
        return False
    with (folder / "version").open(in_parts=True) as file:
        return file.read(8).strip() == b"1"


def migrate_file(settings: Settings, job: Job) -> Outcome:
    """A task for the executor."""
    started = time.perf_counter()
    try:
        return _isolated(settings, _migrate, job)
    except isolation.WorkerLostError as error:
        return lost(job, error, time.perf_counter() - started)


def lost(job: Job, error: Exception, seconds: float = 0.0) -> Outcome:
    return Outcome(replace(failure(job.item.name, error), seconds=seconds))


def _migrate(settings: Settings, job: Job, scratch: Path) -> Outcome:
    started = time.perf_counter()
    lines = io.StringIO() if job.step_id else None
    record = checksum = None
    with memory_log.step(lines, job.item.name, job.step_id) as step:
        try:
            if settings.libraries:
                from modelconv.jit.libraries import import_libraries  # which imports torch

                import_libraries(settings.libraries)
            scratch.mkdir(mode=0o700, parents=True)  # what is in it has its mode only at the end
            sources = settings.old.fetch(job.item.files, scratch / "old")
            checksum = _source_checksum(sources, job.item)
            record, report = _bring_up_to_date(settings, job, sources, checksum, scratch / "new")
        except Exception as error:
            report = replace(failure(job.item.name, error), source_sha256=checksum)
            if job.previous and not isinstance(error, OutputError):
                stale = f"an earlier run's {job.claim.output} is not removed from NEW"
                report = replace(report, warnings=(stale,))
    seconds, peak = time.perf_counter() - started, step.peak_bytes if step else None
    report = replace(report, seconds=seconds, peak_bytes=peak)
    return Outcome(report, record, lines.getvalue() if lines else "")


def _source_checksum(sources: Path, item: Item) -> str:
    if item.role is Role.LINK:
        return digest({"link": item.stamp})
    if item.files == (item.name,):
        return sha256(locate(sources / item.name))
    folder = posixpath.dirname(item.files[0]) or "."
    return digest(
        {posixpath.relpath(name, folder): sha256(locate(sources / name)) for name in item.files}
    )


def _bring_up_to_date(
    settings: Settings, job: Job, sources: Path, checksum: str, staging: Path
) -> tuple[Finished, FileReport]:
    new, output, previous = settings.new, job.claim.output, job.previous
    if (new / posixpath.dirname(output)).is_diverted():  # it could land in OLD, or on another
        raise OutputError(f"a link in NEW leads its output {output} elsewhere", "Remove it.")
    releases = _releases_of(settings, job, sources / job.item.name)
    recipe = settings.recipes.of(releases) if releases else settings.recipes.plain
    fingerprint = "" if job.claim.to == COPY else recipe.fingerprint
    names_from = recipe.options.get("names_from")
    if names_from and (new / output).holds([names_from], as_folder=True):
        raise OutputError(f"its output {output} is the file of --names-from", "Move that away.")
    is_candidate = previous and not previous.lacks_check(settings.verify)
    if previous and is_candidate and (now := whole_stamp(new / output, previous)) is not None:
        before = (previous.source, previous.options, previous.source_sha256)
        if before == (job.item.name, fingerprint, checksum) and (
            now == previous.output_stamp
            or ((present := Output.at(new, output)) and present.is_as_written(previous))
        ):
            record = replace(previous, source_stamp=job.item.stamp, output_stamp=now)
            record = replace(record, releases=releases or previous.releases)
            return record, report_of(record, "unchanged")

    staging.mkdir()
    staged = staging / posixpath.basename(output)
    facts = _produce(recipe, job, sources / job.item.name, staged)
    if settings.verify and job.claim.to != COPY and not facts["lost"]:
        facts["verified"], warnings = verified(sources / job.item.name, staged, settings.to, recipe)
        facts["warnings"] = tuple(dict.fromkeys((*facts["warnings"], *warnings)))
    fresh = Output.at(locate(staging), staged.name)
    assert fresh is not None
    written = fresh.checksum
    beside = {} if job.claim.to == COPY else _companions(settings, job, staged)
    # Only now, since the user may have been at work for as long as we were.
    if present := Output.at(new, output):
        present.check_replaceable(fresh, previous, settings.force)
    together = Companions([*beside], outgoing_companions(new, job.claim, beside, settings.force))
    if not settings.only_checks:
        _publish(settings, job, sources, staged, [written, *beside.values()], present, together)
    claim = replace(job.claim, companion_digests=tuple(f"{y}  {x}" for x, y in beside.items()))
    if keys := facts.pop("lost", None):  # as for `convert`, a salvaged file is no success
        cause = f"damage lost {counted(len(keys), 'tensor')}: {some_of(keys)}"
        verb = "would be" if settings.only_checks else "are"
        raise DamagedError(cause, f"The intact ones {verb} in {output}.")
    record = Finished(
        **vars(claim),
        options=fingerprint,
        source_stamp=job.item.stamp,
        output_stamp=whole_stamp(new / output, claim) or "",
        source_sha256=checksum,
        output_sha256=written,
        flags=() if job.claim.to == COPY else recipe.flags,
        releases=releases,
        **facts,
    )
    status: Status = "copied" if job.claim.to == COPY else "converted"
    report = report_of(record, "planned" if settings.only_checks else status)
    changes = changed_options(previous, job.claim.to, recipe) if previous else ()
    return record, replace(report, changed_options=changes)


def _companions(settings: Settings, job: Job, staged: Path) -> Digests:
    """The files that were written beside `staged`, if their names are free."""
    found = recorded(locate(staged)) if settings.to.has_companions else {}
    for name in job.barred:
        if posixpath.basename(name) in found:
            cause = f"its output {job.claim.output} needs {name}, which another output has"
            raise OutputError(cause, "Rename the source of that one, or --exclude it.")
    return found


def _publish(
    settings: Settings,
    job: Job,
    sources: Path,
    staged: Path,
    checksums: Sequence[str],
    present: Output | None,
    companions: Companions,
) -> None:
    new, output = settings.new, job.claim.output
    if job.item.role is not Role.LINK:
        if job.claim.to != COPY:
            (new / output).pass_on_modes(staged)
        restrict(staged, (sources / name for name in job.item.files))
    check = partial(check_permit, new, settings.permit)
    for checksum in checksums:
        leave_receipt(new, output, checksum, staged.parent.parent, check)
    mirror_folder(settings.old, new, posixpath.dirname(output))
    replaced = present.folder.entries if present and present.folder else ()
    (new / output).publish(staged, replaced, check, companions)


def _releases_of(settings: Settings, job: Job, source: Path) -> str:
    """The releases that may have written the source, or "" if no option depends on them."""
    options = settings.recipes.settled.options
    if job.claim.to != COPY and (settings.modern or "written_by" in options):
        reading = {name: options[name] for name in ("from_format", "salvage") if name in options}
        # If it cannot be opened, converting it tells why.
        with suppress(ModelConvError), open_model(source, **reading) as model:
            if found := model.releases:
                return "{}.{}-{}.{}".format(*found.first, *found.last)
    return ""


def mirror_folder(old: Place, new: Place, name: str) -> None:
    """Create a folder of NEW and those above it, none more open than it is in OLD."""
    for folder in reversed([name, *ancestors(name), ""]):
        (new / folder).make_folder((old / folder).mode())


def _produce(recipe: Recipe, job: Job, source: Path, staged: Path) -> dict[str, Any]:
    """Write `staged`, and give what the journal keeps about it."""
    if job.item.role is Role.LINK:
        staged.symlink_to(os.readlink(source))
        return {}
    if job.claim.to == COPY:
        shutil.copyfile(source, staged)
        sync_tree(staged)
        with suppress(OSError):  # not every file system has modes and times
            shutil.copystat(source, staged)
        return {}

    # Checking code that is left behind would double the time for a small model.
    report = convert(source, staged, to=job.claim.to, check_code=False, **recipe.options)
    kept = ("changes", "warnings", "notes", "code_left_behind")
    return {"lost": list(report.lost), **{name: getattr(report, name) for name in kept}}
