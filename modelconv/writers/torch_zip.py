"""torch's container: a zip with one root folder, stored records and data aligned to 64 bytes.

`zipfile` would compute every CRC a second time, after the reader has checked it, and that
alone costs more than the copy.
"""

import struct
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from modelconv.errors import UnsupportedError
from modelconv.model import Storage
from modelconv.text import printable
from modelconv.writers.options import Progress, ignore_progress
from modelconv.writers.output_file import OutputFile, output_file

ALIGNMENT = 64
# A size or position from here on, or a count of records, goes into a zip64 field.
ZIP64_BYTES = 0xFFFF_FFFF
ZIP64_COUNT = 0xFFFF

_ROOT = "archive"
_IN_ZIP64 = 0xFFFF_FFFF
_VERSION = 45
_UTF8_NAMES = 0x800
# 1 January 1980, so that one model always gives the same bytes.
_DATE = 0x21

# Version needed, flags, method, time, date, CRC, stored size, size, name length, extra length.
_ENTRY = struct.Struct("<5H3I2H")
_CRC_POSITION = 14
_LOCAL_HEADER_BYTES = 4 + _ENTRY.size


def write_zip(
    destination: Path, records: Mapping[str, bytes | Storage], progress: Progress = ignore_progress
) -> None:
    """Each name is a path below the root folder. The caller gives `version` too."""
    with output_file(destination, progress) as output:
        directory = b"".join(_write_record(output, name, data) for name, data in records.items())
        end = _end(len(records), len(directory), output.position)
        output.write(directory + end)


def _write_record(output: OutputFile, name: str, content: bytes | Storage) -> bytes:
    """Append a record, and give its entry for the directory."""
    if not isinstance(content, Storage):
        content = replace(Storage.of(name, content), crc32=zlib.crc32(content))
    path = f"{_ROOT}/{name}".encode(errors="surrogatepass")
    if len(path) > 0xFFFF:
        raise UnsupportedError(f"the name '{printable(name[:40])}...' is too long for a zip")
    position, crc = output.position, content.crc32 or 0
    output.write(_local_header(path, content.nbytes, crc, position))
    start = output.position
    for chunk in content.chunks():
        if content.crc32 is None:
            crc = zlib.crc32(chunk, crc)
        output.write(chunk)
    content.check_length(output.position - start)
    if content.crc32 is None:
        output.patch(position + _CRC_POSITION, struct.pack("<I", crc))
    return _directory_entry(path, content.nbytes, crc, position)


def _end(count: int, size: int, start: int) -> bytes:
    """What follows a directory of `count` entries and `size` bytes at `start`."""
    wide = b""
    if count >= ZIP64_COUNT or start + size >= ZIP64_BYTES:
        fields = (44, _VERSION, _VERSION, 0, 0, count, count, size, start)
        wide = b"PK\6\6" + struct.pack("<Q2H2I4Q", *fields)
        wide += b"PK\6\7" + struct.pack("<IQI", 0, start + size, 1)
    count, size, start = min(count, 0xFFFF), min(size, _IN_ZIP64), min(start, _IN_ZIP64)
    return wide + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, count, count, size, start, 0)


def _local_header(path: bytes, nbytes: int, crc: int, position: int) -> bytes:
    extra = _zip64_field([nbytes, nbytes] if nbytes >= ZIP64_BYTES else [])
    padding = -(position + _LOCAL_HEADER_BYTES + len(path) + len(extra) + 4) % ALIGNMENT
    extra += b"FB" + struct.pack("<H", padding) + bytes(padding)
    return b"PK\3\4" + _entry(path, nbytes, crc, extra) + path + extra


def _directory_entry(path: bytes, nbytes: int, crc: int, position: int) -> bytes:
    extra = _zip64_field([n for n in (nbytes, nbytes, position) if n >= ZIP64_BYTES])
    made_by = struct.pack("<H", _VERSION)
    place = struct.pack("<3H2I", 0, 0, 0, 0, _narrow(position))
    return b"PK\1\2" + made_by + _entry(path, nbytes, crc, extra) + place + path + extra


def _entry(path: bytes, nbytes: int, crc: int, extra: bytes) -> bytes:
    size = _narrow(nbytes)
    return _ENTRY.pack(_VERSION, _UTF8_NAMES, 0, 0, _DATE, crc, size, size, len(path), len(extra))


def _narrow(number: int) -> int:
    return _IN_ZIP64 if number >= ZIP64_BYTES else number


def _zip64_field(numbers: list[int]) -> bytes:
    return struct.pack(f"<2H{len(numbers)}Q", 1, 8 * len(numbers), *numbers) if numbers else b""
