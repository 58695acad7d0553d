"""A record's bytes piece by piece, in bounded memory, checked against its CRC."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelconv import memory_log
from modelconv.readers.blob import Blob
from modelconv.readers.damage import damaged

if TYPE_CHECKING:
    from concurrent.futures import Future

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
    if size < THREADED_FROM_BYTES:
        data = blob.read(start, size)
        if crc is not None:
            _compare(blob, zlib.crc32(data), crc, name)
        with memory_log.holding(f"read {name}", size):
            yield data
        return
    from concurrent.futures import ThreadPoolExecutor

    buffers = [_take_buffer() for _ in range(min(_PIECES_IN_FLIGHT, -(-size // PIECE_BYTES)))]
    # The CRC up to each piece in flight. A second thread computes it, which frees the GIL.
    sums: deque[Future[int]] = deque(maxlen=len(buffers))
    with ThreadPoolExecutor(1, "modelconv-crc") as thread:
        for index, offset in enumerate(range(0, size, PIECE_BYTES)):
            if len(sums) == len(buffers):
                sums[0].result()  # its buffer is the next to be filled
            piece = buffers[index % len(buffers)][: size - offset]
            blob.fill(start + offset, piece)
            if crc is not None:
                sums.append(thread.submit(_summed, piece, sums[-1] if sums else None))
            with memory_log.holding(f"read {name}", len(piece)):
                yield piece
    if crc is not None:
        _compare(blob, sums[-1].result(), crc, name)
    _spare_buffers.extend(buffers)


def fill(blob: Blob, start: int, crc: int, name: str, target: memoryview) -> None:
    """Put the bytes at `start` into all of `target`."""
    found = 0
    for offset in range(0, len(target), PIECE_BYTES):
        blob.fill(start + offset, piece := target[offset : offset + PIECE_BYTES])
        found = zlib.crc32(piece, found)
    _compare(blob, found, crc, name)


def _summed(piece: memoryview, before: Future[int] | None) -> int:
    return zlib.crc32(piece, before.result() if before else 0)


def inflated(
    blob: Blob, start: int, packed_size: int, size: int, crc: int, name: str
) -> Iterator[bytes]:
    """The `size` bytes that the deflate stream at `start` holds, and never more."""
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
        with memory_log.holding(f"read {name}", len(piece)):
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
