"""The scheme byte and the compression that PySyft's serialize() puts around a message."""

import io
import zlib
from collections.abc import Callable, Iterator

from modelconv import limits
from modelconv.errors import DamagedError
from modelconv.readers.damage import FETCH_AGAIN

UNCOMPRESSED = b"\x28"
_LZ4 = b"\x29\x04\x22\x4d\x18"
_ZSTANDARD = b"\x2a\x28\xb5\x2f\xfd"
_ZLIB = b"\x2a\x78"
_PIECE_BYTES = limits.MIB
# A block of four bytes can give 128 KiB, so this much input gives at most 8 MiB.
_ZSTANDARD_STEP_BYTES = 256


def is_compressed(head: bytes) -> bool:
    # 2a 78 also starts a bare SyftMessage of 120 bytes, which fails zlib's check of its header.
    is_zlib = head.startswith(_ZLIB) and len(head) > 2 and int.from_bytes(head[1:3]) % 31 == 0
    return is_zlib or head.startswith((_LZ4, _ZSTANDARD))


def unframe(data: bytes) -> tuple[bytes, str]:
    """The message inside, and the name of its framing, which is empty for a bare message."""
    if data.startswith(UNCOMPRESSED):
        return data[1:], "uncompressed"
    if not is_compressed(data):
        return data, ""
    name, inflate = next(scheme for magic, scheme in _SCHEMES.items() if data.startswith(magic))
    allowed = max(
        limits.MAX_MESSAGE_ALLOWANCE_BYTES, limits.MAX_MESSAGE_INFLATION_RATIO * len(data)
    )
    allowed = min(allowed, limits.MAX_MESSAGE_BYTES)
    advice = f"If you trust the file, drop its first byte, inflate the rest as {name}, and retry."
    message = io.BytesIO()
    try:
        for piece in inflate(data[1:]):
            message.write(piece)
            limits.require(message.tell(), allowed, "the inflated size of the message", advice)
    except EOFError as error:
        raise DamagedError(f"its {name} frame is cut short", FETCH_AGAIN) from error
    except (ValueError, RuntimeError, zlib.error) as error:
        raise DamagedError(f"its {name} frame is corrupt ({error})", FETCH_AGAIN) from error
    return message.getvalue(), name


def _lz4(data: bytes) -> Iterator[bytes]:
    import lz4.frame

    with lz4.frame.open(io.BytesIO(data)) as frame:
        while piece := frame.read(_PIECE_BYTES):
            yield piece


def _zlib(data: bytes) -> Iterator[bytes]:
    inflater, source = zlib.decompressobj(), io.BytesIO(data)
    while not inflater.eof:
        packed = inflater.unconsumed_tail or source.read(_PIECE_BYTES)
        piece = inflater.decompress(packed, _PIECE_BYTES)
        if not (packed or piece or inflater.eof):
            raise EOFError
        yield piece


def _zstandard(data: bytes) -> Iterator[bytes]:
    import zstandard

    # Its readers take a cut frame for a whole one. This object knows, but has no output limit.
    inflater = zstandard.ZstdDecompressor().decompressobj()
    try:
        for start in range(0, len(data), _ZSTANDARD_STEP_BYTES):
            yield inflater.decompress(data[start : start + _ZSTANDARD_STEP_BYTES])
            if inflater.eof:
                return
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    raise EOFError


_SCHEMES: dict[bytes, tuple[str, Callable[[bytes], Iterator[bytes]]]] = {
    _LZ4: ("LZ4", _lz4),
    _ZSTANDARD: ("Zstandard", _zstandard),
    _ZLIB: ("zlib", _zlib),
}
