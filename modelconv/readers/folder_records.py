"""The records of an unzipped archive."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from modelconv import limits
from modelconv.model import Storage
from modelconv.readers import streaming
from modelconv.readers.blob import open_blob
from modelconv.readers.damage import changed, damaged, unreadable
from modelconv.readers.records import Records, is_litter, leaves_archive

# Unzipping and copying can restore the modification time, but not the time of the last change.
_stamp = attrgetter("st_size", "st_ino", "st_mtime_ns", "st_ctime_ns")


class FolderRecords(Records):
    checksummed = False

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.realpath(folder))
        # Each file as it was when it was first looked up.
        self._used: dict[Path, os.stat_result] = {}

    def _copies(self, key: str) -> list[Storage]:
        try:
            path = Path(os.path.realpath(self._folder / key))
            if not path.is_relative_to(self._folder):
                raise leaves_archive(key)
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError, UnicodeError):
            return []
        except OSError as error:
            raise unreadable(f"record {key}", error) from error
        if not stat.S_ISREG(status.st_mode):
            raise damaged(f"record {key} is no regular file")
        status = self._used.setdefault(path, status)
        return [Storage(key, status.st_size, partial(_chunks, path, status, key))]

    def names(self, folder: str) -> list[str]:
        found: list[str] = []
        pending = [f"{folder}/"] if (self._folder / folder).is_dir() else []
        while pending:
            parent = pending.pop()
            for name in _listing(self._folder / parent):
                (pending if name.endswith("/") else found).append(parent + name)
            limits.require(len(found) + len(pending), limits.MAX_RECORDS, "the number of records")
        return sorted(found)

    def top_level(self) -> list[str]:
        return _listing(self._folder)

    def below(self, folder: str) -> FolderRecords:
        return FolderRecords(self._folder / folder)

    def paths(self) -> list[str]:
        return [str(path) for path in (self._folder, *self._used)]


def _listing(folder: Path) -> list[str]:
    """The names in a folder. A link counts as a file, so that no walk follows one."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries]
    except OSError as error:
        raise unreadable(f"the folder {folder}", error) from error
    return sorted(name for name in names if not is_litter(name))


def _chunks(path: Path, first: os.stat_result, key: str) -> Iterator[bytes | memoryview]:
    def check_unchanged() -> None:
        with suppress(OSError):
            if _stamp(path.stat()) == _stamp(first):
                return
        raise changed(f"record {key}")

    check_unchanged()
    with open_blob(path, f"record {key}") as blob:
        yield from streaming.stored(blob, 0, first.st_size, None, key)
    check_unchanged()
