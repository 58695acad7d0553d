"""Whether what has an output's name in NEW is ours to replace, judged by its content.

The journal learns an output's digest only after the output has its name. So that a kill between
the two orphans nothing, the worker first leaves a receipt: an empty file named after both.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelconv.api.formats import FORMATS
from modelconv.errors import OutputError
from modelconv.migration.journal import COPY, Claim, Finished
from modelconv.storage.companions import digests_beside
from modelconv.storage.ownership import Digests, Folder, digest, sha256, stamp
from modelconv.storage.place import Check, Info, Node, Place

RECEIPTS = ".modelconv-receipts"
_DELETE_OR_FORCE = "Delete that, or use --force."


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
        needless = {
            _receipt(record.output, "" if are_latest else checksum)
            for record in saved
            for checksum in (record.output_sha256, *record.companions.values())
        }
        names = (f"{RECEIPTS}/{name}" for name in (new / RECEIPTS).walk())
        spent = [name for name in names if {name, name[: name.rfind("-") + 1]} & needless]
        with suppress(OSError):
            new.each(lambda receipt: receipt.remove(), spent)
        (new / RECEIPTS).remove_if_empty()


def whole_stamp(output: Place, record: Claim | None) -> str | None:
    """A text that changes with the output or any of its companions. None if it is absent."""
    if (own := stamp(output)) is None or record is None:
        return own
    return " ".join([own, *(stamp(output.beside(name)) or "" for name in record.companions)])


def outgoing_companions(new: Place, claim: Claim, fresh: Digests, force: bool) -> list[str]:
    """The companions that `fresh` ones replace, and stale ones of ours. No other is replaced."""
    # A killed run may have left some that the journal does not know.
    output, outgoing = new / claim.output, []
    possible = () if claim.to == COPY else FORMATS[claim.to].companions(output.name)
    for name, checksum in digests_beside(output, sorted({*claim.companions, *possible})).items():
        is_known = checksum in (claim.companions.get(name), fresh.get(name))
        if checksum and (is_known or (new / _receipt(claim.output, checksum)).info()):
            outgoing.append(name)
        elif name in fresh:
            what = f"{name}, which belongs beside its output {claim.output},"
            if not checksum or name not in claim.companions:
                raise _not_ours(what)
            if not force:
                raise OutputError(f"{what} was changed since it was written", _DELETE_OR_FORCE)
            outgoing.append(name)
    return outgoing


def _not_ours(name: str) -> OutputError:
    cause = f"{name} already exists, and nothing shows that a migration wrote it"
    return OutputError(cause, "Move it away or delete it. Not even --force replaces it.")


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
            beside = digests_beside(self._store / self._name, record.companions)
            return (self.checksum, beside) == (record.output_sha256, record.companions)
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
                raise _not_ours(name)
        how = "was changed since it was written" if previous else "already exists"
        raise OutputError(f"{name} {how}", _DELETE_OR_FORCE)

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
