"""A stand-in for `torch.jit.load`, which torch 2.16 no longer has."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelconv.api.devices import KEEP, device_name, on_device
from modelconv.api.load import warn_caller
from modelconv.api.prepare import Source, convertible, name_of, open_source
from modelconv.api.written_by import as_last_loaded
from modelconv.errors import ModelConvError, OptionError, UnknownFormatError
from modelconv.garbage import collector_paused
from modelconv.model import Model
from modelconv.runtime.build import build
from modelconv.script.quantization.forms import for_code

if TYPE_CHECKING:
    import torch

__all__ = ["install", "load"]


def load(
    f: Source,
    map_location: str | torch.device | None = None,
    _extra_files: MutableMapping[str, Any] | None = None,
    _restore_shapes: bool = False,
) -> torch.nn.Module:
    """Open a TorchScript file as `torch.jit.load` did, but as the module of `modelconv.load`.

    Args:
        f: a path or an open binary file.
        map_location: the device for every tensor. None keeps those in the file.
        _extra_files: its keys name extra files, and get their bytes, or b"" if there is none.
        _restore_shapes: has no effect, as torch used it only to annotate the graph.

    Raises:
        ValueError: `f` is missing or a folder, or `map_location` is of another type.
        RuntimeError: the file is no TorchScript, or is damaged or refused.
        Both are also a ModelConvError.
    """
    import torch

    from modelconv.runtime.stand_in import as_loaded

    if isinstance(f, str | os.PathLike):
        if not os.path.exists(f) or os.path.isdir(f):
            cause = "it is a directory" if os.path.isdir(f) else "it does not exist"
            raise _error(OptionError, ValueError, cause, "Give the model's file.", name_of(f))
        f = Path(os.fsdecode(f))  # so that no name is taken for a URL
    if not isinstance(map_location, str | torch.device | None):
        kind = type(map_location).__name__
        cause = f"map_location should be None, a string or a torch.device, not {kind}"
        raise _error(OptionError, ValueError, cause, "", name_of(f))
    try:
        device = KEEP if map_location is None else device_name(map_location)
        with collector_paused(), open_source(f) as opened:
            model = on_device(convertible(as_last_loaded(opened.model)), device)[0]
            _check_is_torchscript(model)
            module, generated = build(for_code(model, dequantize=False)[0])
            saved = model.extra_files
            extra = {key: saved[key].read() if key in saved else b"" for key in _extra_files or ()}
    except ModelConvError as error:
        same = _error(type(error), RuntimeError, error.cause, error.advice, error.file)
        raise same.with_traceback(error.__traceback__) from error.__cause__
    warn_caller(model, generated.warnings)
    for key, parameter in module.named_parameters():
        if key.partition(".")[0] in model.thawed:  # torch kept these as constants
            parameter.requires_grad_(False)
    if _extra_files is not None:
        _extra_files.update({key: bytes(data) for key, data in extra.items()})
    return as_loaded(module, generated)


def install() -> None:
    """Make `load` the `torch.jit.load` of a torch that has none. Any other is left alone."""
    import torch

    if not hasattr(torch.jit, "load"):
        vars(torch.jit)["load"] = load


def _check_is_torchscript(model: Model) -> None:
    if model.is_message:
        cause = f"this is a {model.format}, and no TorchScript archive"
        raise UnknownFormatError(cause, "Open it with modelconv.load or modelconv.load_state_dict.")


def _error(kind: type, builtin: type, cause: str, advice: str, file: str) -> ModelConvError:
    """An error of ours that is also of the class that torch raised, which callers catch."""
    return _both(kind, builtin)(cause, advice, file)


@cache
def _both(kind: type, builtin: type) -> type[ModelConvError]:
    def reduce(error: ModelConvError) -> tuple[Any, ...]:
        return _error, (kind, builtin, error.cause, error.advice, error.file)

    members = {"__module__": kind.__module__, "__reduce__": reduce}
    return type(kind.__name__, (kind, builtin), members)
