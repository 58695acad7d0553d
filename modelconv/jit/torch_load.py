"""Lets `torch.load` open a TorchScript archive again, which it did without `weights_only`."""

import functools
import os
import zipfile
from contextlib import suppress
from typing import Any

import torch


def open_archives() -> None:
    original = torch.load

    @functools.wraps(original)
    def load(f: Any, map_location: Any = None, pickle_module: Any = None, **named: Any) -> Any:
        start = None
        with suppress(AttributeError, OSError, ValueError):  # torch explains an unfit file
            start = f.tell()
        try:
            return original(f, map_location, pickle_module, **named)
        except RuntimeError:
            if _is_weights_only(named.get("weights_only"), pickle_module) or not _is_archive(f):
                raise
        if start is not None:
            f.seek(start)
        return vars(torch.jit)["load"](f, map_location=map_location)

    vars(torch)["load"] = vars(torch.serialization)["load"] = load


def _is_weights_only(given: bool | None, pickle_module: object) -> bool:
    """What torch makes of its arguments and its two environment variables."""

    def is_set(name: str) -> bool:
        return os.environ.get(name, "").lower() in ("1", "y", "yes", "true")

    if is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        return True
    if given is not None:
        return given
    return pickle_module is None and not is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")


def _is_archive(f: Any) -> bool:
    try:
        with zipfile.ZipFile(f) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except (AttributeError, OSError, ValueError, zipfile.BadZipFile):
        return False
