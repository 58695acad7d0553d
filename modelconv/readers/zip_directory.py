"""Where the records of a zip lie.

`zipfile` is too trusting for this: it never compares the number of records with the stated one,
so that a flipped bit can hide a record, and it cannot read a zip that has lost its directory.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from modelconv import limits
from modelconv.errors import DamagedError, LimitError
from modelconv.readers.blob import Blob
from modelconv.readers.damage import damaged, salvaged

LOCAL_MAGIC = b"PK\3\4"
END_MAGIC = b"PK\5\6"
_CENTRAL_MAGIC = b"PK\1\2"
_END64_MAGIC = b"PK\6\6"
_LOCATOR_MAGIC = b"PK\6\7"
_TRAILER_MAGIC = b"PK\7\x08"

# Each skips the fields that are of no use here.
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
_CENTRAL = struct.Struct("<4s4xHH4xIIIHHH8xI")
_END = struct.Struct("<4s6xHII2x")
_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s28xQQQ")
_TRAILERS = (struct.Struct("<4xIQQ"), struct.Struct("<4xIII"))

_ENCRYPTED_FLAG = 1
_SIZES_IN_TRAILER_FLAG = 8
_ZIP64_FIELD = 1
_SEE_ZIP64 = 0xFFFFFFFF
_LONGEST_COMMENT = 0xFFFF
# So much is read with a record's header, which spares most names a read of their own.
_USUAL_NAME_BYTES = 128


class Entry(NamedTuple):
    name: str
    method: int
    encrypted: bool
    crc: int
    packed_size: int
    size: int
    header_offset: int
    # 0 until the record's own header has been read.
    data_offset: int


def read_entries(blob: Blob, *, salvage: bool = False) -> tuple[list[Entry], bool]:
    """The records in the order of the file, and whether `salvage` has passed over damage."""
    try:
        listed = list(_listed(blob))
    except salvaged(salvage, DamagedError):
        return list(_scanned(blob)), True
    entries: list[Entry] = []
    for entry in sorted(listed, key=lambda entry: entry.header_offset):
        with suppress(*salvaged(salvage, DamagedError)):
            entries.append(_placed(blob, entry, entries[-1] if entries else None))
    return entries, len(entries) < len(listed)


def listed_names(blob: Blob) -> list[str]:
    """The names in a sound directory that covers the file from its first byte, or else none."""
    try:
        listed = list(_listed(blob))
    except (DamagedError, LimitError):
        return []
    starts_file = any(entry.header_offset == 0 for entry in listed)
    return [entry.name for entry in listed] if starts_file else []


def first_name(blob: Blob) -> str | None:
    """The name of the first record, if that much of the file is sound."""
    local = _local_header(blob, 0)
    return local[0].name if local and local[0].data_offset <= blob.size else None


def _listed(blob: Blob) -> Iterator[Entry]:
    count, directory = _directory(blob)
    position = found = 0
    while position < len(directory):
        header = directory[position : position + _CENTRAL.size]
        if len(header) < _CENTRAL.size or not header.startswith(_CENTRAL_MAGIC):
            raise damaged(f"the zip's directory is corrupt at entry {found}")
        _, flags, method, crc, packed, size, *lengths, offset = _CENTRAL.unpack(header)
        name_at = position + _CENTRAL.size
        extra_at = name_at + lengths[0]
        extra = directory[extra_at : extra_at + lengths[1]]
        size, packed, offset = _widened(extra, size, packed, offset)
        name = _decoded(directory[name_at:extra_at])
        yield Entry(name, method, bool(flags & _ENCRYPTED_FLAG), crc, packed, size, offset, 0)
        position = name_at + sum(lengths)
        found += 1
        limits.require(found, limits.MAX_RECORDS, "the number of records")
    # Writers without zip64 let the count wrap around.
    if count not in (found, found & 0xFFFF) or position != len(directory):
        raise damaged(f"the zip's directory is corrupt: it holds {found} of {count} entries")


def _directory(blob: Blob) -> tuple[int, bytes]:
    for comment in (0, _LONGEST_COMMENT):  # few zips have one
        tail_at = max(0, blob.size - _END.size - comment)
        tail = blob.read(tail_at, blob.size)
        end = tail.rfind(END_MAGIC, 0, max(0, len(tail) - _END.size + len(END_MAGIC)))
        if end >= 0:
            break
    else:
        raise damaged(f"the zip is truncated: it ends after {blob.size:,} bytes, with no directory")
    _, count, size, offset = _END.unpack_from(tail, end)
    locator = blob.read(tail_at + end - _LOCATOR.size, _LOCATOR.size)
    if locator.startswith(_LOCATOR_MAGIC):
        end64 = blob.read(_LOCATOR.unpack(locator)[1], _END64.size)
        if len(end64) < _END64.size or not end64.startswith(_END64_MAGIC):
            raise damaged("the zip's directory is corrupt: its zip64 end is not where it should be")
        _, count, size, offset = _END64.unpack(end64)
    if offset + size > tail_at + end:
        raise damaged("the zip's directory lies outside the file: a part of the file is missing")
    # Else this is the end of a zip that is stored inside a truncated one.
    if offset + size + _LONGEST_COMMENT < tail_at + end or (size == 0 and tail_at + end > 0):
        raise damaged("the zip is truncated, or its directory is corrupt")
    limits.require(size, limits.MAX_DIRECTORY_BYTES, "the size of the zip's directory")
    return count, blob.read(offset, size)


def _placed(blob: Blob, entry: Entry, previous: Entry | None) -> Entry:
    """A remote zip is only looked into, so there a header is left until its record is read."""
    if not blob.is_remote:
        entry = located(blob, entry)
    if previous:
        end = (previous.data_offset or previous.header_offset + _LOCAL.size) + previous.packed_size
        if entry.header_offset < end:
            raise damaged(f"records {previous.name} and {entry.name} overlap")
    return entry


def located(blob: Blob, entry: Entry) -> Entry:
    """Find the entry's data. No CRC covers a name, so its two copies must agree."""
    if entry.data_offset:
        return entry
    local = _local_header(blob, entry.header_offset)
    if local is None or local[0].name.replace("\\", "/") != entry.name.replace("\\", "/"):
        raise damaged(f"the header of record {entry.name} does not match the zip's directory")
    data_offset = local[0].data_offset
    if data_offset + entry.packed_size > blob.size:
        raise damaged(f"record {entry.name} is truncated: it runs past the end of the file")
    return entry._replace(data_offset=data_offset)


def _local_header(blob: Blob, offset: int) -> tuple[Entry, int] | None:
    """The entry as the header at `offset` has it, and its flags."""
    header = blob.read(offset, _LOCAL.size + _USUAL_NAME_BYTES)
    if len(header) < _LOCAL.size or not header.startswith(LOCAL_MAGIC):
        return None
    _, flags, method, crc, packed, size, name_length, extra_length = _LOCAL.unpack_from(header)
    name_at = offset + _LOCAL.size
    if name_length > _USUAL_NAME_BYTES:
        header = blob.read(offset, _LOCAL.size + name_length)
    name = _decoded(header[_LOCAL.size : _LOCAL.size + name_length])
    if _SEE_ZIP64 in (size, packed):
        size, packed = _widened(blob.read(name_at + name_length, extra_length), size, packed)
    data_offset = name_at + name_length + extra_length
    encrypted = bool(flags & _ENCRYPTED_FLAG)
    return Entry(name, method, encrypted, crc, packed, size, offset, data_offset), flags


def _widened(extra: bytes, *values: int) -> list[int]:
    """Replace the values that did not fit 32 bits by those of the zip64 field."""
    wide: list[int] = []
    position = 0
    while _SEE_ZIP64 in values and position + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, position)
        position += 4
        if kind == _ZIP64_FIELD:
            count = min(length, len(extra) - position) // 8
            wide = list(struct.unpack_from(f"<{count}Q", extra, position))
            break
        position += length
    return [wide.pop(0) if value == _SEE_ZIP64 and wide else value for value in values]


def _decoded(name: bytes) -> str:
    # macOS writes UTF-8 without setting the flag that says so.
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _scanned(blob: Blob) -> Iterator[Entry]:
    """The records that their own headers describe, for a zip with no usable directory."""
    pending: Entry | None = None
    resume_at = 0
    for count, (offset, magic) in enumerate(_signatures(blob)):
        limits.require(count // 2, limits.MAX_RECORDS, "the number of records")
        if offset < resume_at:
            continue
        if magic == _TRAILER_MAGIC:
            if pending and (entry := _closed_by_trailer(blob, pending, offset)):
                yield entry
                pending = None
        elif local := _local_header(blob, offset):
            entry, flags = local
            pending = entry if flags & _SIZES_IN_TRAILER_FLAG else None
            if not pending and entry.data_offset + entry.packed_size <= blob.size:
                yield entry
                resume_at = entry.data_offset + entry.packed_size


def _closed_by_trailer(blob: Blob, entry: Entry, offset: int) -> Entry | None:
    trailer = blob.read(offset, _TRAILERS[0].size)
    for layout in _TRAILERS:
        if len(trailer) >= layout.size:
            crc, packed, size = layout.unpack_from(trailer)
            plausible = size == packed or (entry.method != 0 and size < blob.size * 1100)
            if packed == offset - entry.data_offset and plausible:
                return entry._replace(crc=crc, packed_size=packed, size=size)
    return None


def _signatures(blob: Blob) -> Iterator[tuple[int, bytes]]:
    pattern = re.compile(LOCAL_MAGIC + b"|" + _TRAILER_MAGIC)
    for start in range(0, blob.size, limits.MIB):
        for match in pattern.finditer(blob.read(start, limits.MIB + len(LOCAL_MAGIC) - 1)):
            yield start + match.start(), match.group()
