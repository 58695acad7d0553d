"""Runs a generated model.py without writing it."""

from __future__ import annotations

import hashlib
import linecache
import sys
import threading
import uuid
from collections.abc import Mapping
from types import ModuleType

import torch

from modelconv.errors import CodeError
from modelconv.model import Tensor
from modelconv.runtime.tensors import TensorBuilder
from modelconv.writers.python.emit.loader import WEIGHTS
from modelconv.writers.python.generate import Generated, compiled

# Models with the same source share its module, and `read` there is swapped for each.
_LOCK = threading.Lock()


def instantiate(generated: Generated) -> torch.nn.Module:
    builder = TensorBuilder()

    def converted(name: str, value: object) -> object:
        return builder.tensor(value, name) if isinstance(value, Tensor) else builder.value(value)

    files = {
        file: {name: converted(name, value) for name, value in entries.items()}
        for file, entries in generated.files.items()
    }

    def read(name: str, device: object = None) -> Mapping[str, object]:
        return files[name]

    # Such a model needs its `read` for good, so it cannot share a module.
    salt = uuid.uuid4().hex if generated.reads_when_run else ""
    with _LOCK:
        namespace = vars(_imported(generated.source, salt))
        original, namespace["read"] = namespace["read"], read
        try:
            model: torch.nn.Module = namespace["load"]()
        finally:
            del files[WEIGHTS]
            namespace["read"] = read if generated.reads_when_run else original
    return model


def _imported(source: str, salt: str) -> ModuleType:
    """A real module, so that pickle, inspect and tracebacks find the classes and their lines."""
    name = f"modelconv_model_{hashlib.sha256(source.encode()).hexdigest()[:16]}{salt}"
    filename = f"{name}.py"
    # With no time of modification, linecache never drops the entry as stale.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = filename
        try:
            exec(compiled(source, filename), vars(module))
        except ModuleNotFoundError as error:
            if error.name != "torchvision":
                raise
            cause = "its code calls operators of torchvision, which is not installed"
            raise CodeError(cause, "Install the torchvision that goes with your torch.") from None
        sys.modules[name] = module
    return sys.modules[name]
