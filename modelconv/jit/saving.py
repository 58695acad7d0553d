"""The stand-in for `torch.jit.save`. Users' pickles name `Saveable`."""

import io
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from modelconv.errors import ModelConvError
from modelconv.jit.errors import also
from modelconv.jit.origin import ORIGIN, described
from modelconv.jit.plain_python import Fixed
from modelconv.jit.script_module import refuse_to_save
from modelconv.model import Storage
from modelconv.runtime.stand_in import Plain
from modelconv.storage import locate
from modelconv.storage.staging import Destination
from modelconv.writers import torchscript
from modelconv.writers.options import WriteOptions


def save(m: Any, f: Any, _extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Write a module from `jit.load` as TorchScript, as it is now, to a path or a binary file."""
    module = m._inner if isinstance(m, Fixed) else m
    if ORIGIN not in getattr(module, "__dict__", ()):
        refuse_to_save()
    extra = {
        name: Storage.of(name, data.encode() if isinstance(data, str) else bytes(data))
        for name, data in (_extra_files or {}).items()
    }
    try:
        write = partial(torchscript.write, replace(described(module), extra_files=extra))
        if isinstance(f, str | os.PathLike):
            # torch wrote through a link, and took no name for a URL.
            target = Destination(locate(os.path.realpath(os.fsdecode(f))), force=True)
            target.check()
            with target.staged() as temporary:
                write(temporary, WriteOptions())
            return
        with tempfile.TemporaryDirectory(prefix="modelconv-") as folder:
            write(Path(folder, "model"), WriteOptions())
            with open(Path(folder, "model"), "rb") as written:
                shutil.copyfileobj(written, f)
    except ModelConvError as error:
        raise also(RuntimeError, error).with_traceback(error.__traceback__) from error.__cause__


def _save_to_buffer(m: Any, _extra_files: Mapping[str, str | bytes] | None = None) -> bytes:
    save(m, file := io.BytesIO(), _extra_files)
    return file.getvalue()


class Saveable(Plain):
    """It finds these two last, since a model may have members of the same names."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in ("save", "save_to_buffer"):
                raise
        return partial(save if name == "save" else _save_to_buffer, self)
