"""The records of an unzipped archive."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from modelconv import limits
from modelconv.model import Storage
from modelconv.readers import streaming
from modelconv.readers.blob import open_blob
from modelconv.readers.damage import damaged, unreadable
from modelconv.readers.records import Records, is_litter, leaves_archive


class FolderRecords(Records):
    checksummed = False

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.realpath(folder))
        self._used = {str(self._folder): None}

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
        self._used[str(path)] = None
        return [Storage(key, status.st_size, partial(_chunks, path, status.st_size, key))]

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
        return list(self._used)


def _listing(folder: Path) -> list[str]:
    """The names in a folder. A link counts as a file, so that no walk follows one."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries]
    except OSError as error:
        raise unreadable(f"the folder {folder}", error) from error
    return sorted(name for name in names if not is_litter(name))


def _chunks(path: Path, size: int, key: str) -> Iterator[bytes | memoryview]:
    with open_blob(path, f"record {key}") as blob:
        if blob.size != size:
            raise damaged(f"record {key} changed while the model was being read")
        yield from streaming.stored(blob, 0, size, None, key)
