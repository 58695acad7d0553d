"""What the first bytes of a file say about it."""

from __future__ import annotations

from contextlib import suppress

from modelconv.model import Storage
from modelconv.readers import wire
from modelconv.readers.blob import Blob
from modelconv.readers.wire import LENGTH_DELIMITED, VARINT
from modelconv.readers.zip_directory import END_MAGIC, LOCAL_MAGIC, listed_names

HEAD_BYTES = 1024

_FIELDS_LOOKED_AT = 32
_ZIP_END_BYTES = 22
_MODELDEF_KEYS = (b'"protoVersion"', b'"proto_version"', b'"mainModule"', b'"main_module"')
_ONNX_GRAPH = (7, LENGTH_DELIMITED)


def looks_like_zip(head: bytes) -> bool:
    """Also true of a zip that is cut short inside its first signature."""
    return head.startswith((LOCAL_MAGIC, END_MAGIC)) or head in (b"P", b"PK", b"PK\3")


def is_zip(blob: Blob, head: bytes) -> bool:
    """Damage can make the start look like anything, so a sound directory outweighs it."""
    return looks_like_zip(head) or bool(listed_names(blob))


def ends_like_zip(blob: Blob) -> bool:
    """For a zip whose start and directory are both damaged."""
    return blob.read(blob.size - _ZIP_END_BYTES, len(END_MAGIC)) == END_MAGIC


def leading_text(head: bytes) -> bytes:
    """The head without a byte order mark and white space, and with UTF-16 narrowed."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head[2:].replace(b"\0", b"")
    return head.removeprefix(b"\xef\xbb\xbf").lstrip()


def looks_like_json(head: bytes) -> bool:
    # A protobuf message whose first field has 123 bytes starts with a newline and a brace too.
    text = leading_text(head)
    return text.startswith(b"{") and text[1:].lstrip()[:1] in (b'"', b"}", b"")


def looks_like_binary_modeldef(blob: Blob) -> bool:
    """A version and then a message. ONNX starts the same way, and goes on to a graph."""
    fields = _leading_fields(blob)
    return fields[:2] == [(1, VARINT), (2, LENGTH_DELIMITED)] and _ONNX_GRAPH not in fields


def names_modeldef_fields(head: bytes) -> bool:
    """Whether the head has a JSON key of a ModelDef. With sorted keys, mainModule is first."""
    return any(key in leading_text(head) for key in _MODELDEF_KEYS)


def looks_like_json_modeldef(head: bytes) -> bool:
    return looks_like_json(head) and names_modeldef_fields(head)


def head_of(record: Storage) -> bytes:
    return bytes(next(iter(record.chunks()), b"")[:HEAD_BYTES])


def holds_descriptor(record: Storage) -> bool:
    head = head_of(record)
    return looks_like_json_modeldef(head) or looks_like_binary_modeldef(Blob.of(head))


def looks_like_onnx(blob: Blob) -> bool:
    fields = _leading_fields(blob)
    return fields[:1] == [(1, VARINT)] and _ONNX_GRAPH in fields


def _leading_fields(blob: Blob) -> list[tuple[int, int]]:
    """The number and wire type of the first top-level fields, were this a protobuf message."""
    fields: list[tuple[int, int]] = []
    position = 0
    with suppress(IndexError, ValueError):  # a number is cut short, or is none
        while len(fields) < _FIELDS_LOOKED_AT:
            data = memoryview(blob.read(position, 2 * wire.LONGEST_VARINT))
            tag, end = wire.varint(data, 0)
            number, wire_type = divmod(tag, 8)
            if wire_type not in (VARINT, LENGTH_DELIMITED, *wire.FIXED_BYTES):
                break
            fields.append((number, wire_type))
            if wire_type in wire.FIXED_BYTES:
                position += end + wire.FIXED_BYTES[wire_type]
            else:
                value, end = wire.varint(data, end)
                position += end + (value if wire_type == LENGTH_DELIMITED else 0)
    return fields
