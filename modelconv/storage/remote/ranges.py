"""A seekable file over a function that fetches parts."""

import io
import os
from collections import deque
from collections.abc import Callable
from typing import Any

_LEAST_BYTES = 8 << 10
_MOST_AHEAD_BYTES = 4 << 20
# A run of reads is fetched ahead by this share of its length, which bounds the waste.
_AHEAD_DIVISOR = 16
_PARTS_KEPT = 4


class RangedFile(io.RawIOBase):
    # Tells the readers that every seek costs a request.
    is_remote = True

    def __init__(self, name: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.name = name
        self._size, self._fetch = size, fetch
        self._position = 0
        self._run = range(0)
        self._parts: deque[tuple[int, bytes]] = deque(maxlen=_PARTS_KEPT)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:  # zipfile counts on the OSError of a real file
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._size - self._position)]
        done = 0
        while done < len(view):
            start, data = self._part_here(len(view) - done)
            piece = memoryview(data)[self._position - start :][: len(view) - done]
            view[done : done + len(piece)] = piece
            done += len(piece)
            self._position += len(piece)
        return done

    def _part_here(self, wanted: int) -> tuple[int, bytes]:
        here = self._position
        part = next((x for x in self._parts if x[0] <= here < x[0] + len(x[1])), None)
        if part:
            self._parts.remove(part)
        else:
            first = self._run.start if here == self._run.stop else here
            ahead = min((here - first) // _AHEAD_DIVISOR, _MOST_AHEAD_BYTES)
            stop = min(self._size, here + max(wanted, ahead, _LEAST_BYTES))
            # What is read first near the end is the last of a zip's directory.
            start = max(0, min(here, stop - _LEAST_BYTES))
            part, self._run = (start, self._fetch(start, stop)), range(first, stop)
        self._parts.append(part)
        return part
