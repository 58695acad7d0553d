"""Runs a generated model.py without writing it."""

from __future__ import annotations

import copyreg
import hashlib
import linecache
import sys
import threading
import uuid
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

from modelconv.decompiler.emit.loader import WEIGHTS
from modelconv.decompiler.generate import Generated, compiled
from modelconv.errors import CodeError
from modelconv.frozen import unique
from modelconv.model import Tensor
from modelconv.runtime.arguments import convert_arguments
from modelconv.runtime.tensors import TensorBuilder

Files: TypeAlias = Mapping[str, Mapping[str, object]]

# Models with the same source share its module, and `read` there is swapped for each.
_LOCK = threading.RLock()


@unique
class Definition:
    """A model.py. Unpickling it imports it, so its classes are found in any process."""

    name: str
    source: str
    # What its methods read when they run.
    files: Files

    def __reduce__(self) -> tuple[Any, ...]:
        return define, (self.name, self.source, self.files)

    def __deepcopy__(self, memo: object) -> Definition:
        return self


_DEFINITIONS: dict[str, Definition] = {}
_FILLS = (torch.Tensor.fill_, torch.Tensor.zero_)


class _WithoutInitialValues(TorchFunctionMode):
    """Skips `nn.init` on the meta device, where `normal_` imports torch's whole compiler."""

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", "") == "torch.nn.init" and kwargs["tensor"].is_meta:
            return kwargs["tensor"]
        if func in _FILLS and args[0].is_meta:
            return args[0]
        return func(*args, **(kwargs or {}))


def instantiate(generated: Generated) -> torch.nn.Module:
    builder = TensorBuilder()

    def converted(name: str, value: object) -> object:
        return builder.tensor(value, name) if isinstance(value, Tensor) else builder.value(value)

    files = {
        file: {name: converted(name, value) for name, value in entries.items()}
        for file, entries in generated.files.items()
    }
    name = f"modelconv_model_{hashlib.sha256(generated.source.encode()).hexdigest()[:16]}"
    kept: Files = {}
    if generated.reads_when_run:  # It needs its files for good, so it cannot share a module.
        name += uuid.uuid4().hex
        kept = {file: entries for file, entries in files.items() if file != WEIGHTS}
    with _LOCK:
        namespace = vars(sys.modules[define(name, generated.source, kept).name])
        lasting, namespace["read"] = namespace["read"], _reader(files)
        try:
            with _WithoutInitialValues():
                model: torch.nn.Module = namespace["load"]()
        finally:
            namespace["read"] = lasting
    return model


def definition_of(kind: type) -> Definition | None:
    """What a pickle must hold before it names this class, unless the class is torch's."""
    return _DEFINITIONS.get(kind.__module__)


# Users' pickles name `define` and `rebuild`, so both keep their names and their arguments.
def define(name: str, source: str, files: Files) -> Definition:
    """Make a real module, so that pickle, inspect and tracebacks find the classes and lines."""
    filename = f"{name}.py"
    # With no time of modification, linecache never drops the entry as stale.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    with _LOCK:
        if name not in sys.modules:
            module = _executed(name, source, filename)
            vars(module)["read"] = _reader(files)
            for kind in vars(module).values():
                if isinstance(kind, type) and kind.__module__ == name:
                    copyreg.pickle(kind, _reduce)
            _DEFINITIONS[name] = Definition(name, source, files)
            sys.modules[name] = module
            convert_arguments(module)
        return _DEFINITIONS[name]


def rebuild(_: Definition, make: Callable[..., object], arguments: tuple[object, ...]) -> object:
    return make(*arguments)


def _reduce(instance: object) -> tuple[Any, ...]:
    make, arguments, *state = tuple(instance.__reduce_ex__(2))
    return rebuild, (definition_of(type(instance)), make, arguments), *state


def _reader(files: Files) -> Callable[..., Mapping[str, object]]:
    return lambda name, device=None: files[name]


def _executed(name: str, source: str, filename: str) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = filename
    try:
        exec(compiled(source, filename), vars(module))
    except ModuleNotFoundError as error:
        if error.name != "torchvision":
            raise
        cause = "its code calls operators of torchvision, which is not installed"
        raise CodeError(cause, "Install the torchvision that goes with your torch.") from None
    return module
