"""A record's bytes piece by piece, in bounded memory, checked against its CRC."""

from __future__ import annotations

import threading
import zlib
from collections import deque
from collections.abc import Iterator

from modelconv import memory_log
from modelconv.readers.blob import Blob
from modelconv.readers.damage import damaged

PIECE_BYTES = 1 << 20
# Below this, starting a thread costs about as much as the checksum that it would take over.
THREADED_FROM_BYTES = 1 << 19
# The checksum may fall this many pieces behind the consumer.
_PIECES_IN_FLIGHT = 4
# Fresh memory costs a page fault every 4 KiB, so the buffers pass from record to record.
_spare_buffers: deque[memoryview] = deque(maxlen=_PIECES_IN_FLIGHT)


def stored(
    blob: Blob, start: int, size: int, crc: int | None, name: str
) -> Iterator[bytes | memoryview]:
    """The `size` bytes at `start`. Each piece is valid until the next is asked for."""
    return memory_log.pieces(f"read {name}", _stored(blob, start, size, crc, name))


def _stored(
    blob: Blob, start: int, size: int, crc: int | None, name: str
) -> Iterator[bytes | memoryview]:
    if size < THREADED_FROM_BYTES:
        data = blob.read(start, size)
        if crc is not None:
            _compare(blob, zlib.crc32(data), crc, name)
        yield data
        return
    buffers = [_take_buffer() for _ in range(min(_PIECES_IN_FLIGHT, -(-size // PIECE_BYTES)))]
    checksum = None if crc is None else _BackgroundChecksum()
    try:
        for index, offset in enumerate(range(0, size, PIECE_BYTES)):
            if checksum and index >= len(buffers):
                checksum.wait_for_oldest()
            piece = buffers[index % len(buffers)][: size - offset]
            blob.fill(start + offset, piece)
            if checksum:
                checksum.add(piece)
            yield piece
    finally:
        if checksum:
            checksum.close()
    if checksum and crc is not None:
        _compare(blob, checksum.result(), crc, name)
    _spare_buffers.extend(buffers)


def inflated(
    blob: Blob, start: int, packed_size: int, size: int, crc: int, name: str
) -> Iterator[bytes]:
    """The `size` bytes that the deflate stream at `start` holds, and never more."""
    return memory_log.pieces(f"read {name}", _inflated(blob, start, packed_size, size, crc, name))


def _inflated(
    blob: Blob, start: int, packed_size: int, size: int, crc: int, name: str
) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    position, end = start, start + packed_size
    produced = found_crc = 0
    while not inflater.eof:
        packed = inflater.unconsumed_tail
        if not packed:
            packed = blob.read(position, min(PIECE_BYTES // 4, end - position))
            position += len(packed)
        try:
            piece = inflater.decompress(packed, PIECE_BYTES)
        except zlib.error as error:
            raise damaged(f"record {name} does not inflate ({error})") from error
        produced += len(piece)
        if produced > size or not (packed or piece):
            break
        found_crc = zlib.crc32(piece, found_crc)
        yield piece
    if produced != size:
        raise damaged(f"record {name} does not inflate to the {size:,} bytes that the zip lists")
    _compare(blob, found_crc, crc, name)


def _compare(blob: Blob, found: int, wanted: int, name: str) -> None:
    if found != wanted:
        blob.check_unchanged()
        raise damaged(
            f"record {name} is corrupt: its CRC checksum is {found:08x}, not {wanted:08x}"
        )


def _take_buffer() -> memoryview:
    try:
        return _spare_buffers.pop()
    except IndexError:
        return memoryview(bytearray(PIECE_BYTES))


class _BackgroundChecksum:
    """A CRC computed on a second thread while the first reads and writes. Both free the GIL."""

    def __init__(self) -> None:
        from queue import SimpleQueue

        self._waiting: SimpleQueue[memoryview | None] = SimpleQueue()
        self._summed: SimpleQueue[None] = SimpleQueue()
        self._crc = 0
        self._thread = threading.Thread(target=self._run, name="modelconv-crc", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while (piece := self._waiting.get()) is not None:
            self._crc = zlib.crc32(piece, self._crc)
            self._summed.put(None)

    def add(self, piece: memoryview) -> None:
        self._waiting.put(piece)

    def wait_for_oldest(self) -> None:
        self._summed.get()

    def close(self) -> None:
        self._waiting.put(None)

    def result(self) -> int:
        self._thread.join()
        return self._crc
