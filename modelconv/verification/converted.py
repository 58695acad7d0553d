"""A converted model, opened with its stock loader so that it can be run."""

from __future__ import annotations

import os
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from modelconv.decompiler.identifiers import MODULE_MEMBERS
from modelconv.verification.original import as_declared
from modelconv.runtime.running import Runnable
from modelconv.runtime.values import leaves, tensors

_NUMBERS: tuple[tuple[Any, Any, torch.dtype], ...] = (
    (bool, torch.SymBool, torch.bool),
    (int, torch.SymInt, torch.int64),
    (float, torch.SymFloat, torch.float64),
)


@dataclass(frozen=True)
class Converted:
    # Each call gives the model in its saved state.
    fresh: Callable[[], Runnable]
    # A graph has one path through the code, and may keep only some of the state.
    is_graph: bool = False
    # It gives a flat list of new tensors, and draws other random numbers than PyTorch.
    is_onnx: bool = False
    # A fresh module whose submodules take hooks, and its method.
    hookable: Callable[[], tuple[torch.nn.Module, Runnable]] | None = None


def open_converted(path: Path, format: str, method: str | None = None) -> Converted:
    """Open a converted file with its stock loader, which runs whatever code it holds."""
    if format == "export":
        return _export(path)
    if format == "onnx":
        return _onnx(path)
    if format == "python":
        hookable = partial(_python, path, method or "forward")
        return Converted(lambda: hookable()[1], hookable=hookable)
    return Converted(partial(_torchscript, path, method or "forward"))


def load_python(path: Path, code: bytes) -> torch.nn.Module:
    """What `load()` gives in the folder `path`, if its model.py is `code`."""
    # An import could take a cached file in place of this text.
    generated = types.ModuleType("model")
    generated.__file__ = str(path / "model.py")
    exec(compile(code, generated.__file__, "exec", dont_inherit=True), vars(generated))
    module: torch.nn.Module = generated.load()
    return module


def turn_telemetry_off() -> bool:
    """Turn ONNX Runtime's telemetry off, unless the user has chosen, and say whether it is off."""
    return os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"


def as_onnx_outputs(result: object) -> list[torch.Tensor]:
    """The result as tensors only, as in ONNX: numbers have no axes, and None is left out."""
    return [_as_tensor(leaf) for _, leaf in leaves(result, "") if leaf is not None]


def _as_tensor(leaf: Any) -> Any:
    for plain, symbolic, dtype in _NUMBERS:
        if isinstance(leaf, plain):
            return torch.tensor(leaf, dtype=dtype)
        if isinstance(leaf, symbolic):
            return torch.scalar_tensor(leaf, dtype=dtype)
    return leaf


def _python(path: Path, name: str) -> tuple[torch.nn.Module, Runnable]:
    module = load_python(path, (path / "model.py").read_bytes())
    # A method whose name nn.Module has for one of its own was renamed.
    method = getattr(module, f"{name}_" if name in MODULE_MEMBERS - {"forward"} else name)
    called = module if name == "forward" else method
    return module, lambda *arguments: called(*as_declared(method, arguments))


def _torchscript(path: Path, name: str) -> Runnable:
    from torch.jit._serialization import load  # torch 2.16 has no torch.jit.load

    module = load(str(path), map_location="cpu")  # type: ignore[no-untyped-call]
    method: Runnable = module if name == "forward" else module._c._get_method(name)
    return method


def _export(path: Path) -> Converted:
    def load() -> torch.export.ExportedProgram:
        with path.open("rb") as file:
            return torch.export.load(file)

    unused = [load()]
    return Converted(lambda: (unused.pop() if unused else load()).module(), is_graph=True)


def _onnx(path: Path) -> Converted:
    is_off = turn_telemetry_off()
    import onnxruntime

    if is_off:  # For builds that ignore the variable, and for one that was imported earlier.
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It logs past sys.stderr, and raises the same text anyway.
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def call(*arguments: object) -> list[torch.Tensor]:
        pairs = zip(session.get_inputs(), tensors(arguments), strict=False)
        arrays = session.run(None, {spec.name: tensor.numpy() for spec, tensor in pairs})
        return [torch.tensor(array) for array in arrays]

    return Converted(lambda: call, is_graph=True, is_onnx=True)
