"""A converted model, opened with its stock loader so that it can be run."""

from __future__ import annotations

import inspect
import os
import re
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from modelconv.decompiler.identifiers import MODULE_MEMBERS
from modelconv.errors import OptionError
from modelconv.runtime.arguments import converted
from modelconv.runtime.running import Arguments, Runnable, reason
from modelconv.runtime.values import dtype_name, leaves, tensors
from modelconv.storage.names import companion_names

_NUMBERS: tuple[tuple[Any, Any, torch.dtype], ...] = (
    (bool, torch.SymBool, torch.bool),
    (int, torch.SymInt, torch.int64),
    (float, torch.SymFloat, torch.float64),
)
# An ONNX file takes each part of the state as `state.NAME`, and gives it as `next_state.NAME`.
STATE, NEXT = "state.", "next_"


@dataclass(frozen=True)
class Converted:
    format: str
    # Each call gives the model in its saved state: the module if there is one, and what to call.
    fresh: Callable[[], tuple[Any, Runnable]]
    # The texts for `--input` that a graph says it takes.
    inputs: tuple[str, ...] = ()

    @property
    def is_graph(self) -> bool:
        """It has one path through the code, and may keep only some of the state."""
        return self.format in ("export", "onnx")

    @property
    def is_onnx(self) -> bool:
        """It gives a flat list of new tensors, and draws other random numbers than PyTorch."""
        return self.format == "onnx"


def open_converted(path: Path, format: str, method: str | None = None) -> Converted:
    """Open a converted file with its stock loader, which runs whatever code it holds."""
    if format in ("export", "onnx"):
        return _export(path) if format == "export" else _onnx(path)
    load = _python if format == "python" else _torchscript
    return Converted(format, partial(load, path, method or "forward"))


def opened(path: Path, format: str, method: str | None) -> Converted | str:
    """The converted model, or why it cannot be run."""
    try:
        return open_converted(path, format, method)
    except ImportError as error:
        advice = "Install modelconv with its extra `onnx`."
        raise OptionError(f"running it needs a package: {error}", advice) from error
    except Exception as error:
        return f"it cannot be run: {reason(error)}"


def load_python(path: Path, code: bytes) -> torch.nn.Module:
    """What `load()` gives in the folder `path`, if its model.py is `code`."""
    # An import could take a cached file in place of this text.
    generated = types.ModuleType("model")
    generated.__file__ = str(path / "model.py")
    exec(_compiled(code, generated.__file__), vars(generated))
    module: torch.nn.Module = generated.load()
    return module


@lru_cache(maxsize=1)
def _compiled(code: bytes, filename: str) -> types.CodeType:
    return compile(code, filename, "exec", dont_inherit=True)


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
    method = attrgetter(f"{name}_" if name in MODULE_MEMBERS - {"forward"} else name)(module)
    called = module if name == "forward" else method
    return module, lambda *arguments: called(*as_declared(method, arguments))


def as_declared(method: Runnable, arguments: Arguments) -> Arguments:
    """The arguments with the named tuples of the method's signature, and containers copied."""
    hints = typing.get_type_hints(method)
    kinds = (hints.get(name) for name in inspect.signature(method).parameters)
    return tuple(converted(value, next(kinds, None)) for value in arguments)


def load_torchscript(path: Path) -> Any:
    from torch.jit._serialization import load  # torch 2.16 has no torch.jit.load

    return load(str(path), map_location="cpu")


def load_export(path: Path) -> torch.export.ExportedProgram:
    with path.open("rb") as file:
        return torch.export.load(file)


def user_inputs(program: torch.export.ExportedProgram) -> list[Any]:
    """Stand-ins for the arguments, whose dynamic sizes are symbols."""
    nodes = {node.name: node for node in program.graph.nodes}
    specs = program.graph_signature.input_specs
    return [nodes[x.arg.name].meta.get("val") for x in specs if x.kind.name == "USER_INPUT"]


def _torchscript(path: Path, name: str) -> tuple[Any, Runnable]:
    module = load_torchscript(path)
    *names, last = name.split(".")
    owner = reduce(getattr, names, module)
    return module, module if name == "forward" else owner._c._get_method(last)


def held_by(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, owner in module.named_modules()
        for name, value in {**vars(owner), **owner._parameters, **owner._buffers}.items()
        if isinstance(value, torch.Tensor)
    }


def _export(path: Path) -> Converted:
    program = load_export(path)
    module = program.module()
    # Loading is slow, so one module is put back into its saved state again and again.
    dense = (x.detach() for x in held_by(module).values() if x.layout == torch.strided)
    saved = [(x, x.clone()) for x in dense]

    def fresh() -> tuple[Any, Runnable]:
        for tensor, values in saved:
            if not torch.equal(tensor, values):
                tensor.copy_(values)
        return module, module

    inputs = user_inputs(program)
    texts = (_as_text(x.shape, dtype_name(x)) if torch.is_tensor(x) else str(x) for x in inputs)
    return Converted("export", fresh, tuple(texts))


def _as_text(shape: Iterable[Any], dtype: str) -> str:
    """As `--input` takes it. torch's symbols remember the size of their example."""
    hints = ((x, isinstance(x, torch.SymInt) and x.node.hint) for x in shape)
    axes = (re.sub(r"\W", "_", str(x)) + (f"={hint}" if hint else "") for x, hint in hints)
    return f"{','.join(axes)}:{dtype}"


def _onnx(path: Path) -> Converted:
    is_off = turn_telemetry_off()
    import onnxruntime

    if is_off:  # For builds that ignore the variable, and for one that was imported earlier.
        onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It logs past sys.stderr, and raises the same text anyway.
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.load_model_format", "ONNX")  # whatever its suffix
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    inputs = [x for x in session.get_inputs() if not x.name.startswith(STATE)]
    names, saved = [x.name for x in session.get_outputs()], {}
    if len(inputs) < len(session.get_inputs()):
        with np.load(path.with_name(companion_names(path.name)[0])) as arrays:
            saved = dict(arrays)

    def call(state: dict[str, torch.Tensor], *arguments: object) -> list[torch.Tensor]:
        given = dict(zip((x.name for x in inputs), tensors(arguments), strict=False)) | state
        arrays = session.run(None, {name: x.detach().numpy() for name, x in given.items()})
        results = dict(zip(names, map(torch.tensor, arrays), strict=True))
        state.update({name: results.pop(NEXT + name) for name in state})
        return list(results.values())

    def fresh() -> tuple[Any, Runnable]:
        state = {name: torch.tensor(array) for name, array in saved.items()}
        return state, partial(call, state)

    texts = (_as_text(x.shape, x.type.removeprefix("tensor(")[:-1]) for x in inputs)
    return Converted("onnx", fresh, tuple(texts))
