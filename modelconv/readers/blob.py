"""Random access to the bytes of an input, whether it came as a path or as a file object."""

from __future__ import annotations

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from modelconv.errors import OptionError, UnknownFormatError
from modelconv.readers.damage import changed, damaged, unreadable


class Blob:
    """The bytes of a seekable file, from `start` on. Threads may share it."""

    def __init__(self, file: IO[bytes], start: int = 0, name: str = "the file") -> None:
        self.name = name
        # Whether every seek costs a request to a server.
        self.is_remote = getattr(file, "is_remote", False) is True
        self._file = file
        self._start = start
        self._lock = threading.Lock()
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - start
        self._stamp = self._modified()

    def check_unchanged(self) -> None:
        if self._modified() != self._stamp:
            raise changed(self.name)

    def _modified(self) -> tuple[int, int] | None:
        # Asking another kind of file object for its descriptor can have effects.
        file = getattr(self._file, "raw", self._file)
        if not isinstance(file, io.FileIO):
            return None
        status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns

    @classmethod
    def of(cls, data: bytes) -> Blob:
        return cls(io.BytesIO(data))

    def read(self, offset: int, count: int) -> bytes:
        """`count` bytes at `offset`, or fewer where the file ends first."""
        count = min(count, self.size - offset)
        if count <= 0 or offset < 0:
            return b""
        try:
            with self._lock:
                self._file.seek(self._start + offset)
                data = self._file.read(count)
                while len(data) < count and (more := self._file.read(count - len(data))):
                    data += more
        except OSError as error:
            raise unreadable(self.name, error) from error
        if len(data) < count:
            raise damaged(f"{self.name} became shorter while it was being read")
        return data

    def fill(self, offset: int, buffer: memoryview) -> None:
        """Fill all of `buffer` with the bytes at `offset`, with no copy where the file can."""
        done = 0
        if read_into := getattr(self._file, "readinto", None):
            try:
                with self._lock, suppress(NotImplementedError, io.UnsupportedOperation):
                    self._file.seek(self._start + offset)
                    while done < len(buffer) and (count := read_into(buffer[done:])):
                        done += count
            except OSError as error:
                raise unreadable(self.name, error) from error
        if done < len(buffer):
            buffer[done:] = self.read(offset + done, len(buffer) - done)


@contextmanager
def open_blob(source: Path | IO[bytes], name: str = "the file") -> Iterator[Blob]:
    """Open a file. A file object is read from its position, and is left open at that position."""
    with ExitStack() as stack:
        try:
            if isinstance(source, Path):
                mode = source.stat().st_mode
                if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
                    raise UnknownFormatError(f"{name} is no regular file", "Give the model file.")
                source = stack.enter_context(source.open("rb", buffering=0))
            blob = _blob_of(source, name, stack)
        except OSError as error:
            raise unreadable(name, error) from error
        except ValueError as error:  # a closed file object, or a path with a NUL
            raise OptionError(f"cannot read {name}: {error}") from error
        yield blob


def _blob_of(file: IO[bytes], name: str, stack: ExitStack) -> Blob:
    if not hasattr(file, "read") or not isinstance(file.read(0), bytes):
        raise OptionError(
            f"the source is a {type(file).__name__}, not a path or a binary file object",
            'Pass a path, open(path, "rb") or io.BytesIO(data).',
        )
    if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
        import shutil
        import tempfile

        spooled = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, spooled)
        return Blob(spooled, 0, name)
    position = file.tell()
    stack.callback(file.seek, position)
    blob = Blob(file, position, name)
    # A buffer that has just been written stands at its end.
    return blob if blob.size > 0 else Blob(file, 0, name)
