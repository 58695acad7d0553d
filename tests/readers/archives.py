"""Builds and edits ModelDef archives, and reads all that a model holds."""

import io
import json
import struct
import zipfile

from modelconv.errors import DamagedError
from modelconv.model import Tensor
from modelconv.readers import open_model
from tests.cases import SAMPLES

FLOATS = struct.pack("<6f", 1, 2, 3, 4, 5, 6)


def tensor_def(key="tensors/0", **fields):
    return {"dims": [2, 3], "strides": [3, 1], "dataType": "FLOAT", "data": {"key": key}, **fields}


def records_of(module=None, tensors=None, **fields):
    """The records of a model whose one parameter, `weight`, holds FLOATS."""
    root = {"name": "m", "parameters": [{"name": "weight", "tensorId": 0}], **(module or {})}
    tensors = [tensor_def()] if tensors is None else tensors
    descriptor = {"protoVersion": 5, "mainModule": root, "tensors": tensors, **fields}
    return {"version": b"1\n", "tensors/0": FLOATS, "model.json": json.dumps(descriptor).encode()}


def with_table(pickled, *attributes):
    """A model with this attribute table. Each attribute is a name, a type and an id."""
    listed = [dict(zip(("name", "type", "id"), entry, strict=True)) for entry in attributes]
    return {**records_of({"attributes": listed}), "attributes.pkl": pickled}


def nested(depth):
    """The fields of a root with a chain of `depth` modules below it."""
    module = {"parameters": [{"name": "weight", "tensorId": 0}]}
    for _ in range(depth):
        module = {"parameters": [], "submodules": [{"name": "a", **module}]}
    return module


def sample_bytes(name):
    return (SAMPLES / name).read_bytes()


def unzipped(name):
    with zipfile.ZipFile(SAMPLES / name) as archive:
        return {path.partition("/")[2]: archive.read(path) for path in archive.namelist()}


def zipped(records, root="m/", method=zipfile.ZIP_STORED):
    """A zip of a dict of records, or of a list of pairs, which may repeat a name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in records.items() if isinstance(records, dict) else records:
            archive.writestr(root + name, data)
    return buffer.getvalue()


def write_folder(folder, records):
    for name, data in records.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def opened(source, **options):
    """`open_model` for a path, a file object, bytes or a dict of records."""
    source = zipped(source) if isinstance(source, dict) else source
    return open_model(io.BytesIO(source) if isinstance(source, bytes) else source, **options)


def contents(source, **options):
    """Everything that an output could need of a model, as values that can be compared."""
    with opened(source, **options) as model:
        modules = dict(model.root.walk())
        return {
            "state": {key: _plain(tensor) for key, tensor in model.root.state()},
            "constants": _plain(dict(model.constants)),
            "attributes": {
                (*path, name): _plain(attribute.value)
                for path, module in modules.items()
                for name, attribute in module.attributes.items()
            },
            "training": {path: module.training for path, module in modules.items()},
            "code": {path: module.code.read() for path, module in modules.items() if module.code},
            "libraries": {name: source.read() for name, source in model.libraries.items()},
            "extra_files": {name: file.read() for name, file in model.extra_files.items()},
        }


def _plain(value):
    if isinstance(value, Tensor):
        return value.dtype, value.shape, value.strides, value.offset, value.storage.read()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if isinstance(value, list | tuple) else value


def intact_weights(model):
    """The bytes of each weight's storage, or None where it is lost."""
    found = {}
    for key, tensor in model.root.state():
        try:
            found[key] = tensor.storage.read()
        except DamagedError:
            found[key] = None
    return found
