"""What the first bytes of a file say about it."""

from modelconv.model import Storage
from modelconv.readers import wire
from modelconv.readers.blob import Blob
from modelconv.readers.zip_directory import END_MAGIC, LOCAL_MAGIC, listed_names

HEAD_BYTES = 1024

VERSION_TAG = b"\x08"
_MESSAGE_HEAD_BYTES = 1 << 18
_ZIP_END_BYTES = 22
_MODELDEF_KEYS = (b'"protoVersion"', b'"proto_version"', b'"mainModule"', b'"main_module"')
_MAIN_MODULE, _ONNX_GRAPH = 2, 7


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
    fields = _versioned_fields(blob)
    is_second = fields.counts[1] == 1 and list(fields.counts)[1:2] == [_MAIN_MODULE]
    return is_second and _MAIN_MODULE in fields.blocks and _ONNX_GRAPH not in fields.blocks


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
    return _ONNX_GRAPH in _versioned_fields(blob).blocks


def _versioned_fields(blob: Blob) -> wire.Fields:
    """The first fields of a message that starts with a version. Any other file has none."""
    is_versioned = blob.read(0, 1) == VERSION_TAG
    return wire.split(memoryview(blob.read(0, _MESSAGE_HEAD_BYTES) if is_versioned else b""))
