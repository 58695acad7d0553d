"""Tell PySyft's messages apart. None says what it is, and a parser accepts one for another."""

import base64
import re
from enum import Enum

from modelconv.errors import UnknownFormatError
from modelconv.readers.pysyft import framing
from modelconv.readers.wire import Fields, split, varints


class Kind(Enum):
    """A top-level message under PySyft's name for it, and the value of --from that names it."""

    TorchTensor = "pysyft-tensor"
    TensorData = "pysyft-tensor-data"
    Parameter = "pysyft-parameter"
    State = "pysyft-state"
    Plan = "pysyft-plan"
    BaseDataset = "pysyft-dataset"
    ObjectMessage = "pysyft-object-message"
    SyftMessage = "pysyft-message"
    ScriptModule = "pysyft-script-module"
    TracedModule = "pysyft-traced-module"
    ScriptFunction = "pysyft-script-function"
    CFunction = "pysyft-c-function"
    Size = "pysyft-size"
    Device = "pysyft-device"
    TorchDType = "pysyft-dtype"
    MemoryFormat = "pysyft-memory-format"


ANY_KIND = "pysyft"
FORMATS = (ANY_KIND, *(kind.value for kind in Kind))

_VALUE_KINDS = (Kind.Size, Kind.Device, Kind.TorchDType, Kind.MemoryFormat)

ZIP_MAGIC = b"PK\3\4"
TORCH_SAVE_MAGIC = b"\x80\x02\x8a\x0a"
NPY_MAGIC = b"\x93NUMPY"
# An array of two: the code of a type, and the array of a value's parts.
_MSGPACK = re.compile(rb"\x92([\0-\x7f]|\xcc.|\xcd..)[\x90-\x9f\xdc\xdd]", re.DOTALL)
_DTYPE_NAME = re.compile(rb"q?u?int\d+|b?float\d+|complex\d+|bool")
_KIND_OF_TEXT = {
    Kind.TorchDType: re.compile(rb"torch\.[a-z]+\d*"),
    Kind.Device: re.compile(rb"cpu|cuda|mkldnn|opengl|opencl|ideep|hip|msnpu|xla"),
    Kind.MemoryFormat: re.compile(rb"(torch\.)?(channels_last|(contiguous|preserve)_format)"),
}
_BASE64 = re.compile(rb"""(?:\A\s*|["'`]\s*)([A-Za-z0-9+/]{16}[A-Za-z0-9+/\r\n]*)""")
# From a SyftMessage to its ObjectMessage, to the tensor, to its Id.
_DEEPEST_FIRST_ID = 3
_MOST_DIMS = 64


def is_msgpack(payload: bytes | memoryview) -> bool:
    return _MSGPACK.match(payload) is not None


def refuse_base64(head: bytes) -> None:
    """Raise for text that holds a message in base64, bare or as a string of JavaScript."""
    if re.search(rb"[\0-\x08\x0e-\x1f]", head):
        return
    for match in _BASE64.finditer(head):
        letters = b"".join(match[1].split())
        decoded = base64.b64decode(letters[: len(letters) // 4 * 4])
        if starts_message(decoded):
            raise UnknownFormatError(
                "this is text that holds a PySyft message in base64",
                "Decode the base64 alone into a file (`base64 -d`), and convert that.",
            )


def starts_message(head: bytes) -> bool:
    """Whether a file that starts so is PySyft's, whole or not, in protobuf or in msgpack."""
    if framing.is_compressed(head):
        return True
    payload = memoryview(head.removeprefix(framing.UNCOMPRESSED))
    fields = split(payload)
    if head.startswith(framing.UNCOMPRESSED) and _is_order(fields):
        return True
    return is_msgpack(payload) or kind_of(fields) is not None or leads_with_id(fields)


def is_only_a_value(head: bytes) -> bool:
    return kind_of(split(memoryview(head))) in _VALUE_KINDS


def kind_of(fields: Fields) -> Kind | None:
    """The first rule that fits. The message may be cut short, which its parser will report."""
    present, first, second = fields.present, fields.child(1), fields.child(2)
    # A ModelDef has its version there, and no message of PySyft has a number.
    if 1 in fields.numbers:
        return None
    if present == {5} and _is_tensor(fields.child(5).child(1)):
        return Kind.SyftMessage
    if present == {1} and fields.counts[1] == 1:
        return _kind_of_single_field(fields)
    if _is_tensor(fields):
        return Kind.TorchTensor
    if _DTYPE_NAME.fullmatch(fields.block(2)):
        return Kind.TensorData
    if _is_tensor(second):
        return Kind.BaseDataset if _is_tensor(first) else Kind.Parameter
    if present <= {1, 2} and (_is_placeholder(first) or _is_state_tensor(second)):
        return Kind.State
    if _is_id(first) and (is_flat_plan(fields) or _is_id(second.child(1))):
        return Kind.Plan
    return None


def _kind_of_single_field(fields: Fields) -> Kind | None:
    content = fields.block(1)
    if content[: len(ZIP_MAGIC)] == ZIP_MAGIC:
        return Kind.ScriptModule
    if _is_tensor(fields.child(1)):
        return Kind.ObjectMessage
    if not fields.whole:
        return None
    if not content:
        return Kind.SyftMessage
    for kind, text in _KIND_OF_TEXT.items():
        if text.fullmatch(content):
            return kind
    dims = varints(content, _MOST_DIMS)
    return Kind.Size if dims and max(dims) < 1 << 31 else None


def is_flat_plan(fields: Fields) -> bool:
    """The first layout has its flags at 4 and 5, and the state and the name at 3 and 6."""
    blocks = fields.blocks.keys()
    return 5 in fields.numbers or ({3, 6} <= blocks and not {4, 5} & blocks)


def is_middle_plan(fields: Fields) -> bool:
    return 4 in fields.numbers or fields.block(8)[: len(ZIP_MAGIC)] == ZIP_MAGIC


def leads_with_id(fields: Fields) -> bool:
    """Nearly every message starts with an Id, or with a message that does."""
    if 1 in fields.numbers:
        return False
    fields = fields.child(5 if fields.present == {5} else 1)
    for _ in range(_DEEPEST_FIRST_ID):
        if _is_id(fields) or _is_placeholder(fields):
            return True
        fields = fields.child(1)
    return False


def _is_order(fields: Fields) -> bool:
    """A SyftMessage that tells a worker what to do has one field, which is a message."""
    alone = fields.whole and not fields.numbers and len(fields.blocks) == 1
    return alone and fields.child(*fields.blocks).whole


def _is_id(fields: Fields) -> bool:
    numeric = fields.numbers.keys() == {1} and not fields.blocks
    return fields.whole and (numeric or (fields.blocks.keys() == {2} and not fields.numbers))


def _is_placeholder(fields: Fields) -> bool:
    """A Placeholder's Id moved from field 1 to field 3 in June 2020."""
    return _is_id(fields.child(1 if 1 in fields.blocks else 3))


def _is_tensor(fields: Fields) -> bool:
    # The serializer alone proves nothing: a ModuleDef has a number in field 8 too.
    return (
        bytes(fields.block(3)[: len(NPY_MAGIC)]).startswith((TORCH_SAVE_MAGIC, NPY_MAGIC))
        or _DTYPE_NAME.fullmatch(fields.child(2).block(2)) is not None
        or (8 in fields.numbers and 1 in fields.child(1).numbers and _is_id(fields.child(1)))
    )


def _is_state_tensor(fields: Fields) -> bool:
    return _is_tensor(fields.child(1)) or _is_tensor(fields.child(2).child(2))
