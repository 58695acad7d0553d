"""The named records of an archive, and what a zip and a folder of them have in common."""

from __future__ import annotations

import codecs
import posixpath
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from modelconv import limits, memory_log
from modelconv.errors import DamagedError, UnknownFormatError, UnsafeError
from modelconv.model import Source, Storage
from modelconv.readers.damage import FETCH_AGAIN, damaged

_LITTER = frozenset({"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"})
# Unzipping and zipping again can each add a folder around the archive's own.
_MOST_WRAPPING_FOLDERS = 8


class Records(ABC):
    """Records by key. A key is a path with slashes, relative to the root."""

    checksummed: bool

    @abstractmethod
    def _copies(self, key: str) -> list[Storage]: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The keys of the records at any depth below `folder`, such as "extra"."""

    @abstractmethod
    def top_level(self) -> list[str]:
        """The names in the root. Those of folders end in a slash."""

    @abstractmethod
    def below(self, folder: str) -> Records:
        """The records of a folder that `top_level` named, with that folder as the root."""

    def paths(self) -> list[str]:
        """The files of the file system that records have been taken from, besides a zip."""
        return []

    def copies(self, key: str) -> list[Storage]:
        """Every record of this name, in the order of the file. A zip can hold a name twice."""
        check_key(key)
        return self._copies(key)

    def __contains__(self, key: str) -> bool:
        return bool(self.copies(key))

    def get(self, key: str) -> Storage:
        """The record of this name, unread. It is a new Storage each time."""
        return self._only(key, self.copies(key))

    def _only(self, key: str, copies: list[Storage]) -> Storage:
        if not copies:
            raise self.missing(key)
        if len({(copy.nbytes, copy.crc32) for copy in copies}) > 1:
            raise DamagedError(
                f"the zip holds {len(copies)} different records named {key}",
                "Unzip it, keep the right one, and convert the folder.",
            )
        return copies[0]

    def missing(self, key: str) -> DamagedError:
        return damaged(f"record {key} is missing")

    def read(self, key: str, limit: int) -> bytes:
        """The checked bytes of a record that may have at most `limit` of them."""
        return read_whole(self.get(key), limit)

    def source(self, key: str) -> Source:
        """A record of code, which is neither looked up nor read until it is needed."""
        return Source(key, lambda: self.code(key))

    def code(self, key: str) -> str:
        """Kept, since the declarations, the search for slips and the compiler all read it."""
        if key not in self._code:
            self._code[key] = read_code(self.get(key))
        return self._code[key]

    @cached_property
    def _code(self) -> dict[str, str]:
        return {}

    def extra_files(self) -> dict[str, Storage]:
        """torch takes any name, so one such as `../x` passes while it stays in the archive."""
        keys = self.names("extra")
        for key in keys:
            check_key(posixpath.normpath(key.replace("\\", "/")))
        return {key.removeprefix("extra/"): self._only(key, self._copies(key)) for key in keys}


def check_key(key: str) -> None:
    path = key.replace("\\", "/")
    if path.startswith("/") or path[1:2] == ":" or ".." in path.split("/") or "\0" in path:
        raise leaves_archive(key)


def leaves_archive(key: str) -> UnsafeError:
    return UnsafeError(
        f"the record key {key!r} leaves the archive's folder",
        "PyTorch writes no such key or link. Do not trust this file.",
    )


def is_litter(path: str) -> bool:
    """Whether macOS or Windows added this file of its own accord."""
    return any(part in _LITTER or part.startswith("._") for part in path.split("/"))


def plain_spelling(name: str) -> str:
    """The name whatever system it has passed through: macOS takes accents apart."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def read_whole(record: Storage, limit: int) -> bytes:
    limits.require(record.nbytes, limit, f"the size of record {record.name}")
    memory_log.hold(record.name, record.nbytes)
    return bytes(record.read())


def read_code(record: Storage) -> str:
    text = decode_text(read_whole(record, limits.MAX_CODE_BYTES), f"record {record.name}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_text(data: bytes, what: str) -> str:
    """Decode UTF-8, or what a Windows editor has made of it."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise DamagedError(
            f"{what} is not UTF-8 text (at byte {error.start})",
            f"If it was edited, save it as UTF-8. Otherwise: {FETCH_AGAIN.lower()}",
        ) from error


def find_root(records: Records, is_root: Callable[[list[str]], bool]) -> Records | None:
    """Step through the folders around an archive, to the one whose names satisfy `is_root`."""
    for _ in range(_MOST_WRAPPING_FOLDERS):
        names = records.top_level()
        if is_root(names):
            return records
        folders = [name for name in names if name.endswith("/")]
        if len(folders) > 1:
            folders = [name for name in folders if is_root(records.below(name).top_level())]
        if len(folders) > 1:
            raise UnknownFormatError(
                f"it holds {len(folders)} models, among them {folders[0]} and {folders[1]}",
                "Convert the folder of one (unzip it first), or all with `modelconv migrate`.",
            )
        if not folders:
            break
        records = records.below(folders[0])
    return None
