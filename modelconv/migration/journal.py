"""The file in NEW that says which outputs are ours, and what they were made from."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from modelconv.errors import OutputError
from modelconv.storage.faults import reaching
from modelconv.storage.names import is_base_name, is_plain_name
from modelconv.storage.ownership import stamp
from modelconv.storage.place import Place

JOURNAL_NAME = ".modelconv-journal.jsonl"
FORMAT = "modelconv-journal"
VERSION = 1
COPY = "copy"
# A bucket cannot append, so the whole journal is uploaded: at most this often, and for at most
# this share of the time.
_UPLOAD_SECONDS = 1.0
_UPLOAD_SHARE = 0.05


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Reserves a name for a source's output. It does not make what has that name ours."""

    source: str
    output: str
    # The format, or "copy".
    to: str
    # The files that were last written beside the output, each as "SHA-256  name".
    companion_digests: tuple[str, ...] = ()

    @property
    def companions(self) -> dict[str, str]:
        """The digest of each by its name in the output's folder."""
        return {line[66:]: line[:64] for line in self.companion_digests}


@dataclass(frozen=True, kw_only=True)
class Finished(Claim):
    options: str
    source_stamp: str
    output_stamp: str
    source_sha256: str
    output_sha256: str
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    code_left_behind: bool = False
    # The options in words, only to tell the user which have changed. A line may lack them.
    flags: tuple[str, ...] = ()
    # Those that may have written the source, as "1.5-1.7", if the migration had to ask.
    releases: str = ""
    # As in `FileReport`.
    verified: str = ""

    def lacks_check(self, verify: bool) -> bool:
        return verify and self.to != COPY and not self.verified


_EVENTS: dict[str, type[Claim]] = {"claim": Claim, "finished": Finished}
_RELEASES = re.compile(r"([0-9]\.[0-9]{1,2}-[0-9]\.[0-9]{1,2})?")
_JSON_TYPES: dict[str, Any] = {"str": str, "bool": bool, "tuple[str, ...]": list | tuple}


def _encode(record: Claim) -> bytes:
    event = "finished" if isinstance(record, Finished) else "claim"
    values = {name: x for name, x in vars(record).items() if x or name != "companion_digests"}
    return json.dumps({"event": event, **values}).encode() + b"\n"


def _decode(line: bytes) -> Claim | None:
    """None for a line that a crash has torn. At worst its file is done again."""
    try:
        given = json.loads(line)
        kind = _EVENTS[given["event"]]
        values: dict[str, Any] = {}
        for field in fields(kind):
            value = given.get(field.name, field.default)  # an earlier release wrote fewer
            if not isinstance(value, _JSON_TYPES[str(field.type)]):
                return None
            values[field.name] = tuple(map(str, value)) if isinstance(value, list) else value
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    if not _RELEASES.fullmatch(values.get("releases", "")):
        return None
    record = kind(**values)
    is_safe = is_plain_name(record.output) and all(map(is_base_name, record.companions))
    return record if is_safe else None


class Journal:
    """The finished outputs and the open claims in NEW, each by the output's name."""

    def __init__(self, new: Place) -> None:
        self.finished: dict[str, Finished] = {}
        # Claims with no result yet: their work failed, was cut off, or is going on.
        self.claims: dict[str, Claim] = {}
        self._file = new / JOURNAL_NAME
        self._where = str(self._file)
        self._stamp: str | None = None
        self._can_append = False
        self._unsaved: list[Claim] = []
        self._next_upload = 0.0

    def owners(self) -> dict[str, Claim]:
        return {**self.finished, **self.claims}

    def refresh(self) -> None:
        """Read the file, if anyone else has written it since we did."""
        now = stamp(self._file)
        if now == self._stamp:
            return
        self.finished, self.claims, self._can_append = {}, {}, False
        if now is not None:
            with reaching(self._where), self._file.open() as file:
                self._check_header(file.readline())
                self._replay(file)
        self._stamp = now

    def _check_header(self, line: bytes) -> None:
        try:
            header = json.loads(line)
            name, version = header["format"], header["version"]
        except (ValueError, KeyError, TypeError):
            name = version = None
        if name != FORMAT:
            advice = "Delete it. Outputs that come out the same again are then kept."
            raise OutputError("this is not the journal of a migration", advice, self._where)
        if version != VERSION:
            cause = f"the journal has format version {version}, and this modelconv reads {VERSION}"
            raise OutputError(cause, "Upgrade modelconv, or choose another NEW.", self._where)

    def _replay(self, lines: Iterable[bytes]) -> None:
        count, is_whole = 0, True
        for line in lines:
            count += 1
            record = _decode(line)
            is_whole = is_whole and record is not None and line.endswith(b"\n")
            if record:
                self._apply(record)
        is_lean = count <= 4 * (len(self.finished) + len(self.claims))
        self._can_append = count > 0 and is_whole and is_lean

    def _apply(self, record: Claim) -> None:
        if isinstance(record, Finished):
            self.finished[record.output] = record
            self.claims.pop(record.output, None)
        else:
            self.claims[record.output] = record

    def claim(self, claims: Iterable[Claim]) -> None:
        """Reserve names that nothing has now. Once this returns, the claims outlast a crash."""
        for claim in claims:
            # Our output is gone, so a file that turns up in its place is no edit of it.
            if gone := self.finished.pop(claim.output, None):
                self._can_append = False
            if gone or self.claims.get(claim.output) != claim:
                self._apply(claim)
                self._unsaved.append(claim)
        self.save()

    def finish(self, record: Finished) -> None:
        self._apply(record)
        self._unsaved.append(record)
        if self._file.can_append or time.monotonic() >= self._next_upload:
            self.save(sync=False)

    def save(self, *, sync: bool = True) -> None:
        if not self._unsaved:
            return
        started = time.monotonic()
        can_append, self._can_append = self._can_append, False  # a failed write may tear a line
        with reaching(self._where, "write"):
            if can_append and self._file.can_append:
                self._file.append(b"".join(map(_encode, self._unsaved)), sync=sync)
            else:
                header = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
                records = (*self.finished.values(), *self.claims.values())
                self._file.write(header + b"".join(map(_encode, records)))
        self._unsaved, self._can_append = [], True
        self._stamp = stamp(self._file)
        now = time.monotonic()
        self._next_upload = now + max(_UPLOAD_SECONDS, (now - started) / _UPLOAD_SHARE)
