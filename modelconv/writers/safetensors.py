"""A safetensors file: a JSON header, then every tensor whole and in row-major order."""

import json
import re
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from modelconv.errors import UnsupportedError
from modelconv.model import DType, Model, Tensor
from modelconv.tensors.packing import check_expansion, pack
from modelconv.tensors.plain import as_plain_tensors
from modelconv.text import counted, printable
from modelconv.writers.options import WriteOptions, Written
from modelconv.writers.output_file import output_file

_DTYPES = {
    DType.bool: "BOOL",
    DType.uint8: "U8",
    DType.int8: "I8",
    DType.int16: "I16",
    DType.int32: "I32",
    DType.int64: "I64",
    DType.float16: "F16",
    DType.bfloat16: "BF16",
    DType.float32: "F32",
    DType.float64: "F64",
    DType.complex64: "C64",
}
_METADATA = "__metadata__"
_SURROGATE = re.compile("[\ud800-\udfff]")
# The safetensors package opens no file with a longer header.
_MAX_HEADER_BYTES = 100_000_000
_USE_STATE_DICT = "Convert with --to state-dict."


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    state = as_plain_tensors(dict(model.root.state()))
    for key, tensor in state.items():
        _check(key, tensor)
    check_expansion(state)
    starts = _lay_out(state)
    header = _header(state, starts)
    with output_file(destination, options.progress) as output:
        output.write(header)
        for key, position, piece in pack({key: state[key] for key in starts}):
            output.seek(len(header) + starts[key] + position)
            output.write(piece)

    users = Counter(tensor.storage for tensor in state.values() if tensor.numel)
    shared = sum(count for count in users.values() if count > 1)
    change = f"{counted(shared, 'tensor')} that shared memory are each written whole"
    return Written(changes=(change,) if shared else ())


def _check(key: str, tensor: Tensor) -> None:
    name = printable(key)
    if tensor.dtype not in _DTYPES:
        cause = f"tensor '{name}' is {tensor.dtype.name}, which safetensors cannot hold"
        raise UnsupportedError(cause, _USE_STATE_DICT)
    if key == _METADATA or _SURROGATE.search(key):
        raise UnsupportedError(
            f"safetensors cannot hold a tensor named '{name}'",
            "Give it another name with --rename OLD=NEW, or convert with --to state-dict.",
        )


def _lay_out(state: Mapping[str, Tensor]) -> dict[str, int]:
    """Where each tensor starts. The format allows no gaps, so wide elements go first, aligned."""
    starts, position = {}, 0
    for key in sorted(state, key=lambda key: -state[key].dtype.itemsize):
        starts[key] = position
        position += state[key].nbytes
    return starts


def _header(state: Mapping[str, Tensor], starts: Mapping[str, int]) -> bytes:
    entries: dict[str, object] = {_METADATA: {"format": "pt"}}
    for key, tensor in state.items():
        span = (starts[key], starts[key] + tensor.nbytes)
        entries[key] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES:
        raise UnsupportedError("the tensors' names overflow a safetensors header", _USE_STATE_DICT)
    return struct.pack("<Q", len(text)) + text
