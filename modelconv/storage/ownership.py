"""Tells the files that modelconv wrote from all others, for `convert` and `migrate` alike.

A generated folder holds a manifest with the digest of each file as it was written. A file in
the manifest is ours, and unedited if it still has that digest. No other file is ever replaced,
except by one with the same content.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from modelconv import memory_log
from modelconv.errors import OutputError
from modelconv.storage import locate
from modelconv.storage.names import TEMPORARY_PREFIX
from modelconv.storage.place import Node, Place
from modelconv.text import some_of

MANIFEST = ".modelconv-sha256"
CODE = "model.py"

# The name of a file in its folder -> its SHA-256.
Digests = Mapping[str, str]

_PIECE_BYTES = 256 << 10
_MAX_TEXT_BYTES = 64 << 20
_MANIFEST_LINE = re.compile(r"([0-9a-f]{64})  (.+)")
_FIRST_LINE = re.compile(r'"""\w+, converted( from [\w .,]+)? by modelconv\."""')
# What Python caches on import, and what a broken upload leaves.
_DISPOSABLE = re.compile(rf"__pycache__/[^/]+\.pyc|(.+/)?{re.escape(TEMPORARY_PREFIX)}-\w+")


def sha256(place: Place) -> str:
    checksum = hashlib.sha256()
    with place.open() as file:
        for piece in memory_log.pieces("checksum", iter(lambda: file.read(_PIECE_BYTES), b"")):
            checksum.update(piece)
    return checksum.hexdigest()


def digest(parts: Mapping[str, str]) -> str:
    """One checksum for several named values: that of their lines as `sha256sum` prints them."""
    return hashlib.sha256(_lines(parts)).hexdigest()


def stamp(place: Place) -> str | None:
    """A text that changes with the content of a file or a folder. None where there is nothing."""
    if not (info := place.info()) or not info.is_folder:
        return info.stamp if info else None
    # Importing a generated package does not make it another output.
    found = {name: x for name, x in place.walk().items() if "__pycache__" not in name.split("/")}
    return digest({name: x.stamp for name, x in found.items() if x.node is Node.FILE})


def _lines(parts: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{value}  {name}\n" for name, value in sorted(parts.items())))


def write_manifest(path: Path) -> None:
    folder = Folder(locate(path))
    (path / MANIFEST).write_bytes(_lines(folder.digests(folder.files)))


class Folder:
    """What a folder here or on a store holds now. Each file is read at most once."""

    def __init__(self, root: Place) -> None:
        self._root = root
        self._digests: dict[str, str] = {}
        # Name -> whether it is a regular file. A link is not followed.
        self.entries = {
            name: x.node is Node.FILE and not x.is_link for name, x in root.files().items()
        }
        # Empty if there is none, or if it is not as we write it.
        self.manifest: Digests = {}
        lines = [_MANIFEST_LINE.fullmatch(line) for line in self._text(MANIFEST).splitlines()]
        if all(lines):
            self.manifest = {line[2]: line[1] for line in lines if line}
        self.files = sorted(
            name
            for name in self.entries
            if not _DISPOSABLE.fullmatch(name) and not (name == MANIFEST and self.manifest)
        )

    def _text(self, name: str) -> str:
        if not self.entries.get(name):
            return ""
        with (self._root / name).open() as file:
            return file.read(_MAX_TEXT_BYTES).decode(errors="replace")

    def digests(self, names: Iterable[str]) -> Digests:
        """The present digests of those of `names` that are regular files."""
        regular = [name for name in names if self.entries.get(name)]
        for name in set(regular) - set(self._digests):
            self._digests[name] = sha256(self._root / name)
        return {name: self._digests[name] for name in regular}

    def matches(self, name: str, *records: Digests) -> bool:
        """Whether the file has the content that one of `records` gives for it."""
        wanted = [record[name] for record in records if name in record]
        return bool(wanted) and self.digests([name]).get(name) in wanted

    @cached_property
    def ours(self) -> frozenset[str]:
        """The names that the folder itself shows us to have written, edited since or not."""
        if self.manifest:
            return frozenset(self.manifest)
        # The first release wrote no manifest. Its code is signed, and names the files it reads.
        code = self._text(CODE)
        if not _FIRST_LINE.match(code):
            return frozenset()
        read = set(re.findall(r'\bread\(\s*"(constants\d*\.pt)"', code))
        numbered = (f"constants{number if number > 1 else ''}.pt" for number in itertools.count(1))
        return frozenset((CODE, "weights.pt", *itertools.takewhile(read.__contains__, numbered)))

    def check_all_ours(self, name: str, *records: Digests, undecided: tuple[str, ...] = ()) -> None:
        """Refuse a folder, called `name`, whose replacement would lose a file of the user's.

        A file that matches one of `records` is no loss. Those whose names start with one of
        `undecided` are left for a later check.
        """
        others = [
            file
            for file in self.files
            if not (file in self.ours or file.startswith(undecided) or self.matches(file, *records))
        ]
        if others:
            whose = "modelconv did not write"
            if self.ours and not self.manifest:
                whose = f"may be yours, as it has no {MANIFEST} to list modelconv's"
            cause = f"{name} is the name of a folder with files that {whose}: {some_of(others)}"
            advice = "Move them away, or write elsewhere. Not even --force deletes them."
            raise OutputError(cause, advice)
