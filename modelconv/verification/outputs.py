"""Opens a converted file with its stock loader, without running a stranger's code.

Loading TorchScript runs its `__setstate__` methods and default arguments, importing model.py
runs all of it, and `torch.export.load` unpickles. So unless the caller trusts the file, the
first two are loaded only if their code is what the source converts to, and the third never.
"""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from modelconv.errors import (
    DamagedError,
    ModelConvError,
    OptionError,
    UnknownFormatError,
    UnsafeError,
)
from modelconv.silence import warnings_ignored
from modelconv.storage import locate
from modelconv.storage.ownership import CODE, Folder
from modelconv.text import printable
from modelconv.verification.archives import changed_storages, exported_weights, same_code
from modelconv.verification.converted import load_export, load_python, load_torchscript
from modelconv.verification.weights import Found

ADD_RUN = (
    "If you trust it, add --run or --input: verify then runs both models and compares the results."
)
_CONVERT_AGAIN = "Convert it again."
_MEND_CODE = "If you have edited model.py, mend the edit. Otherwise convert it again."


def format_of(path: Path) -> str:
    """The output format that `path` has, by its content."""
    with _loading():
        if path.is_dir():
            if (path / "model.py").is_file():
                return "python"
            raise UnknownFormatError("this folder has no model.py")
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


def read_output(path: Path, format: str, reference: Path | None, *, trusted: bool) -> Found | None:
    """The tensors of a converted file, or None for TorchScript that torch must not load.

    `reference` is what the source converts to as `python` or `torchscript`.
    """
    with _loading(_MEND_CODE if format == "python" else _CONVERT_AGAIN):
        match format:
            case "state-dict":
                return _state_dict(path)
            case "safetensors":
                from safetensors.torch import load_file

                return Found(load_file(path))
            case "torchscript":
                return _torchscript(path, reference, trusted)
            case "python":
                return _python(path, reference, trusted)
        return _export(path, trusted) if format == "export" else _onnx(path)


@contextmanager
def _loading(if_damaged: str = _CONVERT_AGAIN) -> Iterator[None]:
    """The stock loaders raise errors of every kind for a bad file."""
    with warnings_ignored():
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


def _state_dict(path: Path) -> Found:
    if path.suffix == ".safetensors":  # torch would go by the name
        with path.open("rb") as file:
            state = torch.load(file, map_location="cpu", weights_only=True)
    else:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if not isinstance(state, dict):
        raise UnknownFormatError(f"it holds a {type(state).__name__}, not a state_dict")
    return Found(state)


def _torchscript(path: Path, reference: Path | None, trusted: bool) -> Found | None:
    is_ours = reference is not None and same_code(path, reference)
    if not (is_ours or trusted):
        return None
    changed = changed_storages(path, reference) if reference and is_ours else []
    return Found(load_torchscript(path).state_dict(), holds_code=True, other_differences=changed)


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
    folder = Folder(locate(path))
    if CODE not in folder.ours or (folder.manifest and not folder.matches(CODE, folder.manifest)):
        cause = "model.py is not what the source converts to, and importing it would run it"
        raise UnsafeError(cause, ADD_RUN)
    warning = (
        "model.py is not what this release converts the source to, so it was not imported. Only "
        f"weights.pt was compared, and not the code or its constants. {ADD_RUN}"
    )
    state = _state_dict(path / "weights.pt").state
    return Found(state, holds_code=True, warnings=[warning])


def _export(path: Path, trusted: bool) -> Found:
    if trusted:
        return Found(load_export(path).state_dict, holds_code=True)
    state = exported_weights(path)
    if state is None:
        raise UnsafeError("its weights are pickled, and loading them could run code", ADD_RUN)
    return Found(state, holds_code=True)


def _onnx(path: Path) -> Found:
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
