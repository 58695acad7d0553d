"""Whether what has an output's name in NEW is ours to replace, judged by its content.

The journal learns an output's digest only after the output has its name. So that a kill between
the two orphans nothing, the worker first leaves a receipt: an empty file named after both.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelconv.errors import OutputError
from modelconv.migration.journal import Finished
from modelconv.storage.ownership import Digests, Folder, digest, sha256
from modelconv.storage.place import Check, Info, Node, Place

RECEIPTS = ".modelconv-receipts"


def _receipt(output: str, checksum: str = "") -> str:
    return f"{RECEIPTS}/{digest({output: ''})[:32]}-{checksum}"


def leave_receipt(new: Place, output: str, checksum: str, scratch: Path, check: Check) -> None:
    (scratch / RECEIPTS).touch()
    (new / _receipt(output, checksum)).put(scratch / RECEIPTS, check)


def remove_receipts(new: Place, saved: Iterable[Finished], *, are_latest: bool) -> None:
    """Remove the receipts that records in the journal make needless.

    If the records `are_latest`, no other receipt for their outputs is needed either.
    """
    if (new / RECEIPTS).is_folder():
        needless = {_receipt(r.output, "" if are_latest else r.output_sha256) for r in saved}
        names = (f"{RECEIPTS}/{name}" for name in (new / RECEIPTS).walk())
        spent = [name for name in names if {name, name[: name.rfind("-") + 1]} & needless]
        with suppress(OSError):
            new.each(lambda receipt: receipt.remove(), spent)
        (new / RECEIPTS).remove_if_empty()


class Output:
    """The file, link or folder that has the name `name` in `store` now."""

    def __init__(self, store: Place, name: str, info: Info) -> None:
        self._store, self._name, self._info = store, name, info
        self.folder = Folder(store / name) if info.is_folder else None

    @classmethod
    def at(cls, store: Place, name: str) -> Output | None:
        info = (store / name).info()
        return cls(store, name, info) if info else None

    @cached_property
    def checksum(self) -> str:
        """For a folder, this is the checksum that it had when it was written."""
        if self.folder:
            return digest(self.folder.manifest)
        if self._info.node is not Node.FILE:
            return digest({"link": self._info.stamp})
        return sha256(self._store / self._name)

    def is_as_written(self, record: Finished) -> bool:
        """Whether all that we wrote is there, unedited. The user's files may lie beside it."""
        if not self.folder:
            return self.checksum == record.output_sha256
        written = self._vouched_for(self.folder, record)
        return digest(self.folder.digests(written)) == record.output_sha256

    def check_replaceable(self, fresh: Output, previous: Finished | None, force: bool) -> None:
        """Refuse unless all of it is ours and unedited, or, with `force`, ours."""
        name = f"its output {self._name}"
        if self.folder:
            if not fresh.folder and not previous:
                raise OutputError(f"{name} is the name of a folder", "Move that away.")
            records = [fresh.folder.manifest] if fresh.folder else []
            records.append(self._vouched_for(self.folder, previous))
            self.folder.check_all_ours(name, *records)
            if force or all(self.folder.matches(file, *records) for file in self.folder.files):
                return
        else:
            is_ours = previous is not None and previous.to != "python"
            if is_ours and force:
                return
            if self.checksum == fresh.checksum or self._is_recorded(self.checksum, previous):
                return
            if not is_ours:
                cause = f"{name} already exists, and nothing shows that a migration wrote it"
                raise OutputError(cause, "Move it away or delete it. Not even --force replaces it.")
        how = "was changed since it was written" if previous else "already exists"
        raise OutputError(f"{name} {how}", "Delete that, or use --force.")

    def _is_recorded(self, checksum: str, previous: Finished | None) -> bool:
        if previous is not None and checksum == previous.output_sha256:
            return True
        return (self._store / _receipt(self._name, checksum)).info() is not None

    def _vouched_for(self, folder: Folder, previous: Finished | None) -> Digests:
        """The digests of the files as this migration wrote them, or none."""
        if folder.manifest or not folder.ours:
            return folder.manifest if self._is_recorded(self.checksum, previous) else {}
        # With no manifest, the journal's one checksum of all the files has to match.
        extras = [name for name in folder.files if name.startswith("extra/")]
        candidates = (folder.digests([*folder.ours, *more]) for more in ([], extras))
        return next((each for each in candidates if self._is_recorded(digest(each), previous)), {})
