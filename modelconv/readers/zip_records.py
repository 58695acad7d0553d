"""The records of a zip, read in place."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

from modelconv import limits
from modelconv.errors import UnsupportedError
from modelconv.model import Storage
from modelconv.readers import streaming
from modelconv.readers.blob import Blob
from modelconv.readers.damage import damaged
from modelconv.readers.records import Records, is_litter, plain_spelling
from modelconv.readers.zip_directory import Entry, located, read_entries

_STORED, _DEFLATED = 0, 8
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_UNZIP = "Unzip it, and convert the folder."


class ZipRecords(Records):
    checksummed = True

    def __init__(self, blob: Blob, entries: dict[str, list[Entry]], is_damaged: bool) -> None:
        # Only under salvage: records may be missing.
        self.damaged = is_damaged
        self._blob = blob
        self._entries = entries

    @classmethod
    def open(cls, blob: Blob, *, salvage: bool = False) -> ZipRecords:
        """The whole zip, with the archive's root folder still in every key."""
        entries, is_damaged = read_entries(blob, salvage=salvage)
        allowed = max(limits.MAX_INFLATION_ALLOWANCE_BYTES, limits.MAX_INFLATION_RATIO * blob.size)
        limits.require(
            sum(entry.size for entry in entries if entry.method != _STORED),
            allowed,
            "the inflated size of the zip",
            "It may be a zip bomb. If you trust it, unzip it and convert the folder.",
        )
        by_name: dict[str, list[Entry]] = {}
        # torch names the one root folder after the file, which may have been `._model.pt`.
        roots = {entry.name.partition("/")[0] for entry in entries}
        root = f"{roots.pop()}/" if len(roots) == 1 else ""
        for entry in entries:
            # Some Windows tools write backslashes. After a slash, one belongs to the name.
            windows = "\\" in entry.name.partition("/")[0]
            name = entry.name.replace("\\", "/") if windows else entry.name
            if name and not name.endswith("/") and not is_litter(name.removeprefix(root)):
                by_name.setdefault(name, []).append(entry)
        return cls(blob, by_name, is_damaged)

    def _copies(self, key: str) -> list[Storage]:
        entries = self._entries.get(key) or self._respelled.get(plain_spelling(key), [])
        return [self._storage(key, entry) for entry in entries]

    def names(self, folder: str) -> list[str]:
        return [name for name in self._entries if name.startswith(f"{folder}/")]

    def top_level(self) -> list[str]:
        return [*(name for name in self._entries if "/" not in name), *self._folders]

    def below(self, folder: str) -> ZipRecords:
        return ZipRecords(self._blob, self._folders[folder], self.damaged)

    @cached_property
    def _folders(self) -> dict[str, dict[str, list[Entry]]]:
        folders: dict[str, dict[str, list[Entry]]] = {}
        for name, entries in self._entries.items():
            folder, slash, rest = name.partition("/")
            if slash:
                folders.setdefault(folder + slash, {})[rest] = entries
        return folders

    @cached_property
    def _respelled(self) -> dict[str, list[Entry]]:
        return {plain_spelling(name): entries for name, entries in self._entries.items()}

    def _storage(self, key: str, entry: Entry) -> Storage:
        if entry.encrypted:
            raise UnsupportedError(
                f"record {key} is encrypted", "Unzip it with its password, and convert the folder."
            )
        if entry.method not in (_STORED, _DEFLATED):
            method = _OTHER_METHODS.get(entry.method, f"the unknown method {entry.method}")
            raise UnsupportedError(f"record {key} is compressed with {method}", _UNZIP)
        if entry.method == _STORED and entry.size != entry.packed_size:
            raise damaged(f"record {key} has {entry.packed_size:,} of its {entry.size:,} bytes")
        fill = partial(self._fill, key, entry) if entry.method == _STORED else None
        return Storage(key, entry.size, partial(self._chunks, key, entry), entry.crc, fill)

    def _fill(self, key: str, entry: Entry, target: memoryview) -> None:
        streaming.fill(self._blob, located(self._blob, entry).data_offset, entry.crc, key, target)

    def _chunks(self, key: str, entry: Entry) -> Iterator[bytes | memoryview]:
        place = (self._blob, located(self._blob, entry).data_offset, entry.packed_size)
        if entry.method == _DEFLATED:
            return streaming.inflated(*place, entry.size, entry.crc, key)
        return streaming.stored(*place, entry.crc, key)
