"""Opens a converted file with its stock loader, without running a stranger's code.

Loading TorchScript runs its `__setstate__` methods and default arguments, importing model.py
runs all of it, and `torch.export.load` unpickles. So unless the caller trusts the file, the
first two are loaded only if their code is what the source converts to, and the third never.
"""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from modelconv.api.formats import FORMATS
from modelconv.api.ownership import CODE, Folder
from modelconv.api.prepare import naming, open_prepared
from modelconv.verification.archives import changed_storages, exported_weights, same_code
from modelconv.verification.weights import Found
from modelconv.api.weights import collect_weights
from modelconv.errors import (
    CodeError,
    DamagedError,
    ModelConvError,
    OptionError,
    UnknownFormatError,
    UnsafeError,
)
from modelconv.model import Model
from modelconv.runtime.build import restore
from modelconv.verification.converted import load_python
from modelconv.graphs.names import source_keys
from modelconv.runtime.tensors import TensorBuilder
from modelconv.silence import warnings_ignored
from modelconv.text import printable
from modelconv.writers.options import WriteOptions

_ADD_INPUT = "If you trust it, add --input: verify then runs both models and compares the results."
_CONVERT_AGAIN = "Convert it again."
_MEND_CODE = "If you have edited model.py, mend the edit. Otherwise convert it again."


def format_of(path: Path) -> str:
    """The output format that `path` has, by its content."""
    if path.is_dir():
        if (path / "model.py").is_file():
            return "python"
        raise UnknownFormatError("this folder has no model.py")
    with _loading(""):
        with path.open("rb") as file:
            start = file.read(9)
        if start.startswith(b"PK\3\4"):
            with zipfile.ZipFile(path) as archive:
                paths = archive.namelist()
            names = {path.partition("/")[2] for path in paths}
            if "constants.pkl" in names:
                return "torchscript"
            if "data.pkl" in names:
                return "state-dict"
            # An export by torch 2.6 has other records, and no folder round them.
            if "archive_format" in names or "serialized_exported_program.json" in paths:
                return "export"
        elif start[8:] == b"{":
            return "safetensors"
        elif start.startswith(b"\x08"):  # ModelProto's first field, ir_version
            return "onnx"
    advice = "Give the old file first, and the converted one second."
    raise UnknownFormatError("this is none of the formats that modelconv writes", advice)


def read_output(path: Path, name: str, format: str, source: Model, *, trusted: bool) -> Found:
    """The tensors of the converted file at `path`, which errors call `name`."""
    if format in ("torchscript", "python"):
        read = _torchscript if format == "torchscript" else _python
        advice = _MEND_CODE if format == "python" else _CONVERT_AGAIN
        with _converted_again(source, format) as reference, _loading(name, advice):
            return read(path, reference, trusted)
    with _loading(name):
        found = _READERS[format](path, trusted)
    if format in ("export", "onnx"):
        # torch.export cannot take every name, so the writer may have changed some.
        keys = source_keys(restore(source))
        found.state = {keys.get(key, key): value for key, value in found.state.items()}
        found.foldable = {keys.get(key, key): axes for key, axes in found.foldable.items()}
    return found


@contextmanager
def _loading(name: str, if_damaged: str = _CONVERT_AGAIN) -> Iterator[None]:
    """The stock loaders raise errors of every kind for a bad file."""
    with naming(name), warnings_ignored():
        try:
            yield
        except ModelConvError:
            raise
        except ImportError as error:
            advice = "Install modelconv with its extra `all`."
            raise OptionError(f"opening it needs a package: {error}", advice) from error
        except OSError as error:
            raise ModelConvError(f"cannot read it: {error.strerror or error}") from error
        except Exception as error:
            reason = printable(str(error).strip().partition("\n")[0][:300])
            raise DamagedError(f"it does not open: {reason}", if_damaged) from error


@contextmanager
def _converted_again(source: Model, format: str) -> Iterator[Path | None]:
    """What the source converts to, or None if its code is refused."""
    with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
        reference = Path(scratch, "reference")
        try:
            FORMATS[format].write(source, reference, WriteOptions())
        except CodeError:
            reference = Path(scratch, "absent")
        except OSError as error:
            cause = f"cannot write a temporary copy to compare with: {error.strerror}"
            raise ModelConvError(cause, "Set TMPDIR to a folder with more space.") from error
        yield reference if reference.exists() else None


def _state_dict(path: Path, trusted: bool) -> Found:
    if FORMATS["state-dict"].misreads(path):
        with path.open("rb") as file:
            state = torch.load(file, map_location="cpu", weights_only=True)
    else:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if not isinstance(state, dict):
        raise UnknownFormatError(f"it holds a {type(state).__name__}, not a state_dict")
    return Found(state)


def _safetensors(path: Path, trusted: bool) -> Found:
    from safetensors.torch import load_file

    return Found(load_file(path))


def _torchscript(path: Path, reference: Path | None, trusted: bool) -> Found:
    is_ours = reference is not None and same_code(path, reference)
    if is_ours or trusted:
        from torch.jit._serialization import load  # torch 2.16 has no torch.jit.load

        module = load(str(path), map_location="cpu")  # type: ignore[no-untyped-call]
        changed = changed_storages(path, reference) if reference and is_ours else []
        return Found(module.state_dict(), holds_code=True, other_differences=changed)
    with open_prepared(path) as model:
        builder = TensorBuilder()
        state = collect_weights(model, "cpu").state
        tensors = {key: builder.tensor(tensor, key) for key, tensor in state.items()}
    warning = (
        "its code is not what the source converts to, so it was not loaded with torch, and only "
        f"its state_dict was compared. {_ADD_INPUT}"
    )
    return Found(tensors, holds_code=True, warnings=[warning])


def _python(path: Path, reference: Path | None, trusted: bool) -> Found:
    code = (path / "model.py").read_bytes()
    is_ours = reference is not None and code == (reference / "model.py").read_bytes()
    if not (is_ours or trusted):
        return _python_as_data(path)
    found = Found(load_python(path, code).state_dict(), holds_code=True)
    if reference and is_ours:
        for file in reference.glob("*.pt"):
            found.other_differences += changed_storages(path / file.name, file)
    return found


def _python_as_data(path: Path) -> Found:
    """The weights of a generated folder whose code is that of another release or source."""
    folder = Folder(path)
    if CODE not in folder.ours or (folder.manifest and not folder.matches(CODE, folder.manifest)):
        cause = "model.py is not what the source converts to, and importing it would run it"
        raise UnsafeError(cause, _ADD_INPUT)
    warning = (
        "model.py is not what this release converts the source to, so it was not imported. Only "
        f"weights.pt was compared, and not the code or its constants. {_ADD_INPUT}"
    )
    state = _state_dict(path / "weights.pt", trusted=False).state
    return Found(state, holds_code=True, warnings=[warning])


def _export(path: Path, trusted: bool) -> Found:
    if trusted:
        with path.open("rb") as file:
            return Found(torch.export.load(file).state_dict, holds_code=True)
    state = exported_weights(path)
    if state is None:
        raise UnsafeError("its weights are pickled, and loading them could run code", _ADD_INPUT)
    return Found(state, holds_code=True)


def _onnx(path: Path, trusted: bool) -> Found:
    import onnx

    graph = onnx.load(path, format="protobuf").graph
    arrays = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
    state = {
        name: torch.from_numpy(array.copy())
        for name, array in arrays.items()
        if array.dtype.kind in "biuf"
    }
    foldable: dict[str, tuple[int, ...]] = {}
    for node in graph.node:
        numbers = {attribute.name: attribute.i for attribute in node.attribute}
        axes = {
            "Conv": (0,),
            "ConvTranspose": (0, 1) if numbers.get("group", 1) > 1 else (1,),
            "Gemm": (0,) if numbers.get("transB") else (1,),
        }
        if node.op_type in axes:
            foldable |= dict.fromkeys(node.input[1:], axes[node.op_type])
    return Found(state, holds_code=True, is_optimized=True, foldable=foldable)


_READERS: dict[str, Callable[[Path, bool], Found]] = {
    "state-dict": _state_dict,
    "safetensors": _safetensors,
    "export": _export,
    "onnx": _onnx,
}
