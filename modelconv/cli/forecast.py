"""What `migrate --check` prints: the failures and warnings to expect, grouped by their cause."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from modelconv.text import counted, printable

if TYPE_CHECKING:
    from modelconv.migration import FileReport

# What differs between files of one cause: places in brackets, quoted or dotted names, and numbers.
_PARTICULARS = re.compile(
    r"\([^()\n]*\)|\[[^]\n]*]|'[^'\s]*'|\w[\w.]*[./]\w+|\b[0-9a-f]{8}\b|\b\d[\d,]*"
)


@dataclass
class Group:
    # "failure" or "warning".
    kind: str
    # In the words of the first file.
    cause: str
    advice: str
    files: list[str]


def grouped(reports: Sequence[FileReport]) -> list[Group]:
    """Failures first, and the commonest of each kind first."""
    groups: dict[tuple[str, str], Group] = {}
    for report in reports:
        found = [("failure", report.cause, report.advice)] if report.status == "failed" else []
        found += [("warning", text, "") for text in report.warnings if report.status != "unchanged"]
        for kind, cause, advice in found:
            group = groups.setdefault(
                (kind, _PARTICULARS.sub("", cause)), Group(kind, cause, advice, [])
            )
            if group.files[-1:] != [report.source]:
                group.files.append(report.source)
    return sorted(groups.values(), key=lambda group: (group.kind, -len(group.files)))


def in_words(reports: Sequence[FileReport]) -> Iterator[str]:
    for group in grouped(reports):
        verb = "fail" if group.kind == "failure" else "warn"
        like = ", as the first does" if len(group.files) > 1 else ""
        text = f"{counted(len(group.files), 'file')} would {verb}{like}: {group.cause}"
        yield from f"{text}\n{group.advice}".strip().split("\n")
        yield from (f"    {printable(name)}" for name in group.files)


def in_json(reports: Sequence[FileReport]) -> Iterator[str]:
    """The line of a real run for each file, with the groups that the file is in."""
    groups = defaultdict(list)
    for group in grouped(reports):
        for name in group.files:
            groups[name].append(
                {"kind": group.kind, "cause": group.cause, "count": len(group.files)}
            )
    return (json.dumps({**asdict(report), "groups": groups[report.source]}) for report in reports)
