"""The migration as an iterative process: `initialize`, then `next` for each round of files."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any, Self, TypeVar

from modelconv.api.arguments import (
    as_destination,
    as_location,
    as_texts,
    check_callback,
    check_location_or_file,
)
from modelconv.api.formats import choose_format
from modelconv.errors import ModelConvError, OptionError
from modelconv.memory_log import Log, Target
from modelconv.migration import cluster, isolation, tasks
from modelconv.migration.journal import Journal
from modelconv.migration.options import checked_options, recipes_of
from modelconv.migration.plan import Plan
from modelconv.migration.replacing import remove_receipts
from modelconv.migration.results import FileReport, IterationResult, State, advanced, metrics_of
from modelconv.migration.survey import Role, Selection
from modelconv.migration.tasks import Job, Settings, mirror_folder
from modelconv.readers import Identity
from modelconv.storage import open_tree
from modelconv.storage.lock import Lock, locked
from modelconv.storage.urls import local_path, overlap

Subject = TypeVar("Subject")
Result = TypeVar("Result")

_FILES_PER_LOOK = 32


class Migration:
    """Converts every legacy model below `old` to the same place below `new`.

    Both are folders or fsspec URLs. `options` are those of `modelconv.convert`. Files are
    converted in child processes: `jobs` of them on this machine, or one for each worker of
    `executor`. `timeout` is in seconds for one file, and `progress` is called with each report.
    With `modern`, TorchScript of PyTorch 1.5 and later is converted too. With `check`, each
    file is converted in the temporary folder and thrown away, and nothing is written to `new`.
    With `verify`, a file fails if `modelconv.verify` finds that its output differs.
    Each child imports the modules or `.so` files of `libraries`, for `allow_operators`.

    `new` is locked during each call. Use the migration in a `with` block to keep it locked
    between calls too, and to stop the child processes at the end.
    """

    def __init__(
        self,
        old: str | os.PathLike[str],
        new: str | os.PathLike[str],
        *,
        to: str | None = None,
        executor: Executor | None = None,
        jobs: int | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        libraries: str | Iterable[str] = (),
        modern: bool = False,
        copy_others: bool = False,
        dry_run: bool = False,
        check: bool = False,
        verify: bool = False,
        force: bool = False,
        timeout: float | None = None,
        memory_log: Target | None = None,
        progress: Callable[[FileReport], object] | None = None,
        **options: Any,
    ) -> None:
        if jobs is not None and (not isinstance(jobs, Real) or jobs < 1 or executor is not None):
            raise OptionError("jobs must be 1 or more, and cannot go with an executor")
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise OptionError("the timeout must be more than 0 seconds")
        if check and memory_log is not None:
            raise OptionError("--check writes nothing, and so no memory log")
        dry_run = dry_run or check
        check_callback(progress, "progress")
        if memory_log is not None:
            check_location_or_file(memory_log, "memory_log", "write")
        self._old = open_tree(as_location(old, "old"))
        self._new = open_tree(as_destination(new, is_folder=True))
        self._check_places(memory_log)
        chosen = choose_format(to)
        self._settings = Settings(
            old_url=self._old.url,
            new_url=self._new.url,
            recipes=recipes_of(chosen, checked_options(chosen, options)),
            to=chosen,
            selection=Selection(as_texts(include, "include"), as_texts(exclude, "exclude")),
            libraries=as_texts(libraries, "libraries"),
            modern=modern,
            copy_others=copy_others,
            force=force,
            dry_run=dry_run,
            only_checks=check,
            verify=verify,
            timeout=timeout,
            group=_new_group(),
        )
        if not (self._old.is_shared and self._new.is_shared):
            jobs = 1  # the files are converted in this process
        self._executor, self._jobs = executor, jobs or _usable_cores()
        self._progress, self._log_target = progress, memory_log
        self._log: Log | None = None
        self._step_ids = itertools.count(1)
        self._journal = Journal(self._new)
        self._plan = Plan(self._settings, self._journal)
        self._lock: Lock | None = None
        self._entered = ExitStack()

    def _check_places(self, memory_log: Target | None) -> None:
        old = self._old
        if not old.can_list:
            advice = "`convert` takes one file of it, and `migrate` a zip, as zip://::URL."
            raise OptionError("a web server has no listing to rely on", advice, str(old))
        if not old.is_folder():
            advice = "Give the folder that holds the models. `convert` takes a single one."
            if local_path(old.url) and old.url.lower().endswith(".zip"):
                advice += f" For the models in a zip, give zip://::{old}"
            raise OptionError("there is no such folder", advice, str(old))
        for written in (self._new.url, memory_log):
            if isinstance(written, str | os.PathLike) and overlap(old.url, written):
                advice = "A migration never changes OLD. Choose a folder beside it."
                raise OptionError(f"it overlaps {old}", advice, os.fspath(written))
        if self._new.read_only:
            self._new.check_writable()

    def __enter__(self) -> Self:
        self._entered.enter_context(self._locked())
        return self

    def __exit__(self, *exception: object) -> None:
        with self._entered:
            self._stop_workers()

    def initialize(self) -> State:
        """Find the files, and learn from the journal which of them are finished."""
        with self._locked():
            self._survey()
            decisions = self._plan.decide(list(self._plan.items))

        statuses = {x: "pending" if isinstance(y, Job) else y.status for x, y in decisions.items()}
        return State(
            pending=tuple(name for name in statuses if statuses[name] in ("pending", "failed")),
            finished=tuple(name for name in statuses if statuses[name] == "unchanged"),
            skipped=tuple(name for name in statuses if statuses[name] == "skipped"),
            warnings=self._plan.warnings(),
        )

    def next(
        self, state: State, files: Iterable[str | os.PathLike[str]] | None = None
    ) -> IterationResult:
        """Do one round. `files` are names or paths in `old`; the default is all that are pending.

        A file that fails raises nothing: its report says why. `state` is left as it is.
        """
        started = time.perf_counter()
        if isinstance(files, str | os.PathLike):
            files = [files]
        with self._locked():
            names = [self._plan.relative(f) for f in (state.pending if files is None else files)]
            if self._plan.is_out_of_date(names) or self._retries_unreadable(state, names):
                self._survey()
            decisions = self._plan.decide(self._plan.item_names(names))
            reports = {report.source: report for report in self._carry_out(decisions)}
        outputs = tuple(reports[name] for name in decisions)
        metrics = metrics_of(outputs, time.perf_counter() - started)
        return IterationResult(advanced(state, outputs), metrics, outputs)

    def _retries_unreadable(self, state: State, names: Sequence[str]) -> bool:
        items = (self._plan.items.get(name) for name in set(names).intersection(state.failed))
        return any(item and item.role is Role.UNREADABLE for item in items)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with ExitStack() as held:
            if self._lock is None and not self._settings.dry_run:
                mirror_folder(self._old, self._new, "")
                self._lock = held.enter_context(locked(self._new))
                held.callback(setattr, self, "_lock", None)
                self._new.remove_temporaries()
                self._journal.refresh()
                remove_receipts(self._new, self._journal.finished.values(), are_latest=False)
                # Only now: a run that is refused must not replace the log of the one at work.
                if self._log is None and self._log_target is not None:
                    self._log = Log(self._log_target)
            self._journal.refresh()
            yield

    def _survey(self) -> None:
        self._plan.survey(self._identify)
        if self._settings.copy_others and not self._settings.dry_run:
            for name in self._plan.empty_folders:
                if not (self._new / name).is_diverted():
                    mirror_folder(self._old, self._new, name)

    def _identify(self, names: Sequence[str]) -> dict[str, Identity | str]:
        batches = [names[at : at + _FILES_PER_LOOK] for at in range(0, len(names), _FILES_PER_LOOK)]
        with self._running(tasks.identify_files, batches, tasks.unidentified) as results:
            return {name: found for result in results for name, found in result.items()}

    def _carry_out(self, decisions: Mapping[str, FileReport | Job]) -> list[FileReport]:
        reports: list[FileReport] = []

        def tell(report: FileReport) -> None:
            reports.append(report)
            if self._progress:
                self._progress(report)

        jobs = []
        for name, decision in decisions.items():
            if isinstance(decision, FileReport):
                tell(decision)
            elif self._settings.dry_run and not self._settings.only_checks:
                report = FileReport(source=name, status="planned", output=decision.claim.output)
                tell(replace(report, changed_options=decision.changed_options))
            else:
                jobs.append(replace(decision, step_id=next(self._step_ids) if self._log else 0))
        if jobs and self._settings.only_checks:
            with self._running(tasks.migrate_file, jobs, tasks.lost) as outcomes:
                for outcome in outcomes:
                    tell(outcome.report)
        elif jobs:
            self._run_jobs(jobs, tell)
        return reports

    def _run_jobs(self, jobs: Sequence[Job], tell: Callable[[FileReport], None]) -> None:
        lock = self._lock
        assert lock is not None
        lock.check()
        self._settings = replace(self._settings, permit=lock.permit())
        self._journal.claim(job.claim for job in jobs if job.is_name_free)
        finished = []
        try:
            with self._running(tasks.migrate_file, jobs, tasks.lost) as outcomes:
                for outcome in outcomes:
                    lock.check()
                    if outcome.record:
                        self._journal.finish(outcome.record)
                        finished.append(outcome.record)
                    if self._log:
                        self._log.write(outcome.memory_lines)
                    tell(outcome.report)
        except BaseException:
            with suppress(ModelConvError):  # then the permit ends with the lock
                lock.revoke()
            raise
        finally:
            lock.check()
            self._journal.save()
            remove_receipts(self._new, finished, are_latest=True)

    @contextmanager
    def _running(
        self,
        task: Callable[[Settings, Subject], Result],
        subjects: Sequence[Subject],
        failed: Callable[[Subject, Exception], Result],
    ) -> Iterator[Iterator[Result]]:
        """The results as they finish. Leaving early stops the rest."""
        futures: dict[Future[Result], Subject] = {}
        with ExitStack() as stack:
            # These threads only wait: each has a child process that does the work.
            executor = self._executor or stack.enter_context(ThreadPoolExecutor(self._jobs))
            try:
                for subject in subjects:
                    try:
                        futures[executor.submit(task, self._settings, subject)] = subject
                    except Exception:
                        cluster.check_alive(executor)
                        raise
                ended = cluster.completed(executor, futures)
                yield (failed(futures[f], x) if isinstance(x, Exception) else x for f, x in ended)
            except BaseException as error:
                for future in futures:
                    future.cancel()
                cluster.stop_tasks(executor, self._settings.group)
                self._stop_workers()
                if isinstance(error, BrokenExecutor):
                    advice = "What is finished is kept, and the next run does the other files."
                    raise ModelConvError(f"the executor broke: {error}", advice) from error
                raise

    def _stop_workers(self) -> None:
        isolation.close(self._settings.group)
        self._settings = replace(self._settings, group=_new_group())


def _new_group() -> str:
    return os.urandom(8).hex()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
