"""`--import`: loads the libraries that the user names, so that they register their operators."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable

from modelconv.errors import OptionError


def import_libraries(names: Iterable[str]) -> None:
    """Each is a module, installed or else in the current folder, or a compiled library's file."""
    import torch

    from modelconv.jit import install

    install()  # they may use functions of `torch.jit` that this torch lacks
    for name in names:
        try:
            if name.endswith((".so", ".dylib", ".dll")):
                torch.ops.load_library(name)
                continue
            if not importlib.util.find_spec(name.partition(".")[0]):
                sys.path.append(os.getcwd())
            importlib.import_module(name)
        except Exception as error:  # a library may raise anything
            cause = f"cannot import {name}: {type(error).__name__}: {error}"
            raise OptionError(
                cause, "Install the build of it that goes with your torch."
            ) from error
