"""The members of a zip or a tar.

fsspec shows the names as they are stored, so `./a.pt` is no `a.pt`, and gives a link the size 0.
"""

import os
import posixpath
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import IO, Any, NamedTuple, TypeAlias

from modelconv.storage.place import FOLDER, Info
from modelconv.storage.remote.backend import Backend


class _Member(NamedTuple):
    info: Info
    open: Callable[[], Any]


Members: TypeAlias = dict[str, _Member]


def zip_members(file: IO[bytes]) -> Members:
    archive = zipfile.ZipFile(file)
    return {
        _plain(entry.filename): _Member(
            Info(entry.file_size, str(entry.CRC), has_ranges=False),
            partial(archive.open, entry),
        )
        for entry in archive.infolist()
        if not entry.is_dir()
    }


def tar_members(file: IO[bytes]) -> Members:
    archive = tarfile.open(fileobj=file)  # noqa: SIM115
    members = {}
    for entry in archive.getmembers():
        with suppress(KeyError, RecursionError):  # a link to nothing, or to itself
            if content := archive.extractfile(entry):  # this follows a link inside the archive
                size = entry.size if entry.isfile() else content.seek(0, os.SEEK_END)
                info = Info(size, str(entry.mtime), has_ranges=False)
                members[_plain(entry.name)] = _Member(info, partial(archive.extractfile, entry))
    return members


def _plain(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


class Archive(Backend):
    """A zip or a tar. In place of a file system, it has the table of its members."""

    read_only = "an archive can only be read"
    lists_at_once = True

    @cached_property
    def _folders(self) -> set[str]:
        folders = {""}
        for name in self.filesystem:
            while (name := posixpath.dirname(name)) not in folders:
                folders.add(name)
        return folders

    def stat(self, path: str) -> Info | None:
        member = self.filesystem.get(_plain(path))
        return member.info if member else FOLDER if _plain(path) in self._folders else None

    def children(self, path: str) -> dict[str, Info]:
        prefix, members = posixpath.join(_plain(path), ""), self.filesystem.items()
        return {key.removeprefix(prefix): x.info for key, x in members if key.startswith(prefix)}

    @contextmanager
    def _stream(self, path: str, start: int) -> Iterator[Callable[[int], bytes]]:
        with self.filesystem[_plain(path)].open() as file:
            file.seek(start)
            yield file.read
