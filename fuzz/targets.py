"""What is fuzzed. Each target may raise ModelConvError, and nothing else.

The tests replay fuzz/finds/TARGET/* through these, without atheris.
"""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from google.protobuf import json_format

from modelconv._protos.modeldef_pb2 import ModelDef
from modelconv._protos.syft_torch_pb2 import SERIALIZER_NUMPY, SERIALIZER_TORCH, TorchTensor
from modelconv.errors import ModelConvError
from modelconv.model import DType, Model, Source, Storage, Tensor
from modelconv.readers import identify, open_model
from modelconv.readers.modeldef.attributes import parse_table
from modelconv.runtime.build import write_python
from modelconv.script.quantization.unpack import unpacked
from modelconv.writers import torchscript
from modelconv.writers.options import WriteOptions

SAMPLES = Path(__file__).resolve().parent.parent / "samples"

_DECLARING_SAMPLE = "later/1.4.0/members_mixed.pt"
_LARGEST_SEED = 8000
_TENSOR = Tensor(Storage.of("tensors/0", bytes(4)), DType.float32, (), ())
_open_samples = ExitStack()


class Target(NamedTuple):
    run: Callable[[bytes], None]
    seeds: Callable[[], Iterator[bytes]]
    # Whether to mutate words rather than bytes.
    is_text: bool = False


def file(data: bytes) -> None:
    """Detection, and the zip's directory and records."""
    identify(io.BytesIO(data))
    read_all(data)


def descriptor(data: bytes) -> None:
    """A JSON or binary ModelDef, in a zip whose checksums are right."""
    read_all(zipped({**records_of(SAMPLES / "old.pb"), "model.json": data}))


def attribute_table(data: bytes) -> None:
    """The pickle reader."""
    with suppress(ModelConvError):
        parse_table(data, lambda index: _TENSOR)


def code(data: bytes) -> None:
    """From code to TorchScript and Python. The first line names the sample whose root gets it."""
    name, _, text = data.decode(errors="replace").partition("\n")
    if name not in _code_samples():
        return
    model = _opened(name)
    model = replace(model, root=replace(model.root, code=Source("code/fuzz.py", lambda: text)))
    _write_both(model)


def later_code(data: bytes) -> None:
    """The same for 1.5 and later. The first line names a sample and the record that is replaced."""
    title, _, text = data.decode(errors="replace").partition("\n")
    name, _, qualifier = title.partition(" ")
    if name in _code_samples():
        model = _opened(name)
        libraries = {**model.libraries, qualifier: Source("code/fuzz.py", lambda: text)}
        _write_both(replace(model, libraries=libraries))


def _write_both(model: Model) -> None:
    with tempfile.TemporaryDirectory() as scratch, suppress(ModelConvError):
        torchscript.write(model, Path(scratch, "out.pt"), WriteOptions())
        # A __setstate__ would run, perhaps for ever.
        if not any(module.saved_state for _, module in model.root.walk()):
            write_python(model, Path(scratch, "out"), WriteOptions())
            compile(Path(scratch, "out/model.py").read_bytes(), "model.py", "exec")


def pickled_root(data: bytes) -> None:
    """A data.pkl, beside the classes of a module, a module with __setstate__ and an object."""
    read_all(zipped({**_pickled_records(), "data.pkl": data}))


def class_declarations(data: bytes) -> None:
    """The record that declares the members of a data.pkl archive's root."""
    read_all(zipped({**records_of(SAMPLES / _DECLARING_SAMPLE), "code/__torch__.py": data}))


def torch_save_stream(data: bytes) -> None:
    """The bytes of a PySyft tensor under the serializer TORCH."""
    read_all(TorchTensor(contents_bin=data, serializer=SERIALIZER_TORCH).SerializeToString())


def npy_file(data: bytes) -> None:
    """The bytes of a PySyft tensor under the serializer NUMPY."""
    read_all(TorchTensor(contents_bin=data, serializer=SERIALIZER_NUMPY).SerializeToString())


def names_file(data: bytes) -> None:
    """The file of --names-from."""
    with tempfile.TemporaryDirectory() as scratch, suppress(ModelConvError):
        Path(scratch, "names").write_bytes(data)
        state = SAMPLES / "pysyft/state_tagged.pb"
        with open_model(state, names_from=Path(scratch, "names")) as model:
            assert len(list(model.root.state())) == 2


def read_all(data: bytes) -> None:
    for salvage in (False, True):
        with suppress(ModelConvError), open_model(io.BytesIO(data), salvage=salvage) as saved:
            model = unpacked(saved, salvage)
            tensors = (*model.constants.values(), *dict(model.root.state()).values())
            for storage in (*(tensor.storage for tensor in tensors), *model.extra_files.values()):
                with suppress(ModelConvError):
                    assert sum(map(len, storage.chunks())) == storage.nbytes
            for _, module in model.root.walk():
                if module.code:
                    module.code.read()


@cache
def records_of(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(records: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for key, data in records.items():
            archive.writestr(f"m/{key}", data)
    return buffer.getvalue()


def _archives(*folders: str) -> list[Path]:
    paths = (path for folder in folders for path in sorted((SAMPLES / folder).rglob("*.pt")))
    return [path for path in paths if path.stat().st_size <= _LARGEST_SEED]


@cache
def _code_samples() -> dict[str, Path]:
    paths = _archives("models", "operators", "modern")
    return {path.relative_to(SAMPLES).as_posix(): path for path in paths}


@cache
def _opened(name: str) -> Model:
    return _open_samples.enter_context(open_model(_code_samples()[name]))


def _file_seeds() -> Iterator[bytes]:
    for path in _archives("models/1.2.0", "cpp"):
        yield path.read_bytes()
        yield zipped(records_of(path), zipfile.ZIP_DEFLATED)


def _json_seeds() -> Iterator[bytes]:
    for path in (SAMPLES / "old.pb", *_archives("models")):
        yield records_of(path)["model.json"]


def _binary_seeds() -> Iterator[bytes]:
    for text in _json_seeds():
        yield json_format.Parse(text, ModelDef()).SerializeToString()


def _table_seeds() -> Iterator[bytes]:
    for path in (SAMPLES / "packagings/proto_version_2.pt", *_archives("models", "edges")):
        yield records_of(path).get("attributes.pkl", b"")


def _code_seeds() -> Iterator[bytes]:
    for name, path in _code_samples().items():
        with open_model(path) as model:
            if model.root.code:
                yield f"{name}\n{model.root.code.read()}".encode()


def _later_code_seeds() -> Iterator[bytes]:
    for name in (name for name in _code_samples() if name.startswith("modern/")):
        for qualifier, source in _opened(name).libraries.items():
            if ".torch.nn." not in qualifier:
                yield f"{name} {qualifier}\n{source.read()}".encode()


@cache
def _pickled_records() -> dict[str, bytes]:
    records = records_of(SAMPLES / _DECLARING_SAMPLE)
    restored = records_of(SAMPLES / "later/1.4.0/members_setstate.pt")
    code = records["code/__torch__.py"] + restored["code/__torch__.py"] + b"class Box:\n"
    return {**records, "code/__torch__.py": code}


def _pickled_root_seeds() -> Iterator[bytes]:
    yield b"\x80\2c__torch__\nBox\n)\x81}b."
    yield from (records_of(path)["data.pkl"] for path in _archives("later/1.4.0"))


def _declaration_seeds() -> Iterator[bytes]:
    for path in _archives("later"):
        yield from (data for key, data in records_of(path).items() if key.endswith(".py"))


def _message_seeds(pattern: str = "*") -> Iterator[bytes]:
    return (path.read_bytes() for path in sorted(SAMPLES.glob(f"pysyft/{pattern}.pb")))


def _contents_seeds(serializer: str) -> Iterator[bytes]:
    for message in _message_seeds(f"tensor_{serializer}_*"):
        yield TorchTensor.FromString(message).contents_bin


def _names_seeds() -> Iterator[bytes]:
    header = b'{"a.w":{"dtype":"F32","shape":[2,2]},"a.b":{"dtype":"I64","shape":[2,3]}}'
    yield len(header).to_bytes(8, "little") + header
    yield from _contents_seeds("torch")


TARGETS = {
    "file": Target(file, _file_seeds),
    "json": Target(descriptor, _json_seeds, is_text=True),
    "protobuf": Target(descriptor, _binary_seeds),
    "pickle": Target(attribute_table, _table_seeds),
    "code": Target(code, _code_seeds, is_text=True),
    "later-code": Target(later_code, _later_code_seeds, is_text=True),
    "data-pkl": Target(pickled_root, _pickled_root_seeds),
    "declarations": Target(class_declarations, _declaration_seeds, is_text=True),
    "pysyft": Target(file, _message_seeds),
    "torch-save": Target(torch_save_stream, partial(_contents_seeds, "torch")),
    "npy": Target(npy_file, partial(_contents_seeds, "numpy")),
    "names": Target(names_file, _names_seeds),
}
