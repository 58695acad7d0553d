"""The operations that a store must have, as any file system of fsspec gives them."""

import posixpath
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from modelconv.storage.faults import ChangedError, is_absence
from modelconv.storage.place import FOLDER, Info

PIECE_BYTES = 1 << 20
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "modify", "created", "CRC")


class Reply(NamedTuple):
    """The bytes of one version of a file, from `start` on. A server may ignore a range."""

    info: Info
    start: int
    pieces: Iterator[bytes]


def info_of(facts: Mapping[str, Any]) -> Info:
    if facts["type"] in ("directory", "dir", "cdir", "pdir"):
        return FOLDER
    version: Any = next((facts[key] for key in _VERSION_KEYS if facts.get(key)), "")
    version = version.timestamp() if hasattr(version, "timestamp") else version
    return Info(None if facts.get("size") is None else int(facts["size"]), str(version))


def pieces_of(read: Callable[[int], bytes], start: int, stop: int | None) -> Iterator[bytes]:
    while stop is None or start < stop:
        if not (piece := read(PIECE_BYTES if stop is None else min(PIECE_BYTES, stop - start))):
            return
        start += len(piece)
        yield piece


class Backend:
    """One server. Paths are literal. `RemotePlace` calls it in `turn`, and tries again."""

    # Why nothing can be written, if so.
    read_only = ""
    # Whether a file shows only once it is whole, and a folder is no more than a prefix.
    is_bucket = False
    # Whether one request lists all below a folder, and no part of that can fail alone.
    lists_at_once = False
    # Whether a listing can be trusted to be whole.
    can_list = True
    # Whether other processes see the same files.
    is_shared = True
    # How many requests are worth making at a time.
    parallel = 1

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._filesystem: Any = None
        # A connection carries one request at a time.
        self.turn: AbstractContextManager[object] = (
            threading.RLock() if self.parallel == 1 else nullcontext()
        )

    @property
    def filesystem(self) -> Any:
        if self.parallel > 1:  # fsspec shares such a client, and renews it when told to
            return self._connect()
        if (filesystem := self._filesystem) is None:
            filesystem = self._filesystem = self._connect()
        return filesystem

    def hang_up(self) -> None:
        """The next request gets a new connection."""
        self._filesystem = None

    def join(self, path: str, name: str) -> str:
        return posixpath.join(path, name)

    def split(self, path: str) -> tuple[str, str]:
        return posixpath.split(path)

    def stat(self, path: str) -> Info | None:
        try:
            return info_of(self.filesystem.info(path))
        except OSError as error:
            if is_absence(error):
                return None
            raise

    def children(self, path: str) -> dict[str, Info]:
        """What is in a folder, by name. With `lists_at_once`, all the files below it."""
        if self.lists_at_once:
            found = self.filesystem.find(path, detail=True)
        else:
            found = {each["name"].rstrip("/"): each for each in self.filesystem.ls(path, True)}
        prefix = path.rstrip("/") + "/" if path else ""
        return {
            key.removeprefix(prefix): info_of(facts)
            for key, facts in found.items()
            if key.startswith(prefix) and key != prefix and not key.endswith("/")
        }

    @contextmanager
    def get(self, path: str, start: int, stop: int | None) -> Iterator[Reply]:
        info = self.stat(path)
        if info is None:
            raise FileNotFoundError(path)
        if info.is_folder:
            raise IsADirectoryError("it is a folder")
        with self._stream(path, start) as read:
            yield Reply(info, start, pieces_of(read, start, stop))
        if self.stat(path) != info:
            raise ChangedError

    @contextmanager
    def _stream(self, path: str, start: int) -> Iterator[Callable[[int], bytes]]:
        with self.filesystem.open(path, "rb", block_size=PIECE_BYTES) as file:
            if start:
                file.seek(start)
            yield file.read

    def send(self, local: Path, path: str, check: Callable[[], None]) -> None:
        """Write a file in a folder that exists. A bucket calls `check` last before it shows."""
        self.filesystem.put_file(str(local), path)

    def create(self, path: str, data: bytes) -> bool:
        """Write a file only if there is none, in one step. False if the store has no such step."""
        return False

    def rename(self, path: str, target: str) -> None:
        from fsspec import AbstractFileSystem

        if type(self.filesystem).mv is AbstractFileSystem.mv:  # it has no rename of its own
            self.filesystem.cp_file(path, target)
            self.filesystem.rm_file(path)
        else:
            self.filesystem.mv(path, target)

    def remove(self, path: str) -> None:
        self.filesystem.rm_file(path)

    def make_folder(self, path: str) -> None:
        self.filesystem.makedirs(path, exist_ok=True)

    def remove_folder(self, path: str) -> None:
        self.filesystem.rmdir(path)

    def _wait_for(self, function: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
        """Call into an asynchronous client, on the thread that fsspec keeps for those."""
        from fsspec.asyn import get_loop, sync

        return sync(get_loop(), function, *arguments)


class Memory(Backend):
    is_shared = False
