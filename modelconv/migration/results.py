"""What a migration hands to its caller."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Status = Literal["converted", "copied", "unchanged", "skipped", "failed", "planned"]


@dataclass(frozen=True, kw_only=True)
class FileReport:
    """What became of one file. `source` is relative to OLD, and `output` to NEW."""

    source: str
    status: Status
    output: str | None = None
    # The files that belong beside the output, relative to NEW too.
    companions: tuple[str, ...] = ()
    source_sha256: str | None = None
    output_sha256: str | None = None
    # The rules that fired.
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The source has code, and the output holds only weights.
    code_left_behind: bool = False
    # What was compared with the source: "weights", or with "run" the answers too.
    verified: str = ""
    # If its output replaced one made with other options: each, as "--to onnx -> export".
    changed_options: tuple[str, ...] = ()
    # Why it failed or was skipped, and what to do about it.
    cause: str = ""
    advice: str = ""
    seconds: float = 0.0
    # Measured only with a memory log.
    peak_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class State:
    """Where a migration stands. Each file is in one of the four groups, sorted by name."""

    round: int = 0
    pending: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    # About the run as a whole, such as a pattern that fits no file.
    warnings: tuple[str, ...] = ()


class IterationResult(NamedTuple):
    """The state after a round, the figures of that round, and its report on each file."""

    state: State
    metrics: dict[str, int | float]
    outputs: tuple[FileReport, ...]


def advanced(state: State, reports: Sequence[FileReport]) -> State:
    statuses = {report.source: report.status for report in reports}

    def group(before: tuple[str, ...], *wanted: Status) -> tuple[str, ...]:
        kept = [name for name in before if name not in statuses]
        return tuple(sorted(kept + [name for name in statuses if statuses[name] in wanted]))

    return State(
        round=state.round + 1,
        pending=group(state.pending),
        finished=group(state.finished, "converted", "copied", "unchanged", "planned"),
        failed=group(state.failed, "failed"),
        skipped=group(state.skipped, "skipped"),
        warnings=state.warnings,
    )


def metrics_of(reports: Sequence[FileReport], seconds: float) -> dict[str, int | float]:
    metrics: dict[str, int | float] = {"files": len(reports), **dict.fromkeys(get_args(Status), 0)}
    for report in reports:
        metrics[report.status] += 1
    metrics["code_left_behind"] = sum(report.code_left_behind for report in reports)
    metrics["seconds"] = seconds
    if peaks := [report.peak_bytes for report in reports if report.peak_bytes is not None]:
        metrics["peak_bytes"] = max(peaks)
    return metrics
