"""A new file that is written once, and reaches the disk as it grows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from modelconv.writers.options import Progress, ignore_progress

_BUFFER_BYTES = 256 * 1024
_WRITEBACK_BYTES = 8 * 1024 * 1024


class OutputFile:
    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        self._file = file
        self._progress = progress
        self._handed_over = 0
        self.position = 0

    def write(self, data: bytes | bytearray | memoryview) -> None:
        nbytes = self._file.write(data)
        self.position += nbytes
        self._progress(nbytes)
        if self.position - self._handed_over >= _WRITEBACK_BYTES:
            self._start_writeback()

    def seek(self, position: int) -> None:
        if position != self.position:
            self._handed_over += position - self.position
            self.position = self._file.seek(position)

    def patch(self, position: int, data: bytes) -> None:
        """Replace bytes that are already written."""
        self._file.seek(position)
        self._file.write(data)
        self._file.seek(self.position)

    def _start_writeback(self) -> None:
        # Linux answers this hint by starting to write the range out, without waiting for it.
        # The disk then works while we do, and the final sync has little left.
        start, self._handed_over = max(self._handed_over, 0), self.position
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                length = self.position - start
                os.posix_fadvise(self._file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


@contextmanager
def output_file(path: Path, progress: Progress = ignore_progress) -> Iterator[OutputFile]:
    with open(path, "xb", buffering=_BUFFER_BYTES) as file:
        yield OutputFile(file, progress)
