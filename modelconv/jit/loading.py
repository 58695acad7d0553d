"""The stand-in for `torch.jit.load`."""

from __future__ import annotations

import os
from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelconv.api.devices import KEEP, device_name, on_device
from modelconv.api.libraries import as_namespaces
from modelconv.api.load import warn_caller
from modelconv.api.prepare import Source, convertible, name_of, open_source
from modelconv.api.written_by import as_last_loaded
from modelconv.errors import ModelConvError, OptionError, UnknownFormatError
from modelconv.garbage import collector_paused
from modelconv.jit.errors import also
from modelconv.model import Model
from modelconv.runtime.build import build, restore
from modelconv.script.quantization.forms import for_code

if TYPE_CHECKING:
    import torch

# The namespaces that `install` has been given.
ALLOWED: set[str] = set()


def load(
    f: Source,
    map_location: str | torch.device | None = None,
    _extra_files: MutableMapping[str, Any] | None = None,
    _restore_shapes: bool = False,
    *,
    allow_operators: Sequence[str] = (),
) -> torch.nn.Module:
    """Open a TorchScript file as `torch.jit.load` did, but as the module of `modelconv.load`.

    Args:
        f: a path or an open binary file.
        map_location: the device for every tensor. None keeps those in the file.
        _extra_files: its keys name extra files, and get their bytes, or b"" if there is none.
        _restore_shapes: has no effect, as torch used it only to annotate the graph.
        allow_operators: as for `modelconv.convert`, beside those that `install` was given.

    Raises:
        ValueError: `f` is missing or a folder, or `map_location` is of another type.
        RuntimeError: the file is no TorchScript, or is damaged or refused.
        Both are also a ModelConvError.
    """
    import torch

    from modelconv.jit.origin import remember
    from modelconv.jit.saving import Saveable
    from modelconv.jit.script_module import answer_isinstance
    from modelconv.runtime.stand_in import as_loaded

    if isinstance(f, str | os.PathLike):
        if not os.path.exists(f) or os.path.isdir(f):
            cause = "it is a directory" if os.path.isdir(f) else "it does not exist"
            raise also(ValueError, OptionError(cause, "Give the model's file.", name_of(f)))
        f = Path(os.fsdecode(f))  # so that no name is taken for a URL
    if not isinstance(map_location, str | torch.device | None):
        kind = type(map_location).__name__
        cause = f"map_location should be None, a string or a torch.device, not {kind}"
        raise also(ValueError, OptionError(cause, "", name_of(f)))
    try:
        device = KEEP if map_location is None else device_name(map_location)
        namespaces = (*ALLOWED, *as_namespaces(allow_operators))
        with collector_paused(), open_source(f, allow_operators=namespaces) as opened:
            model = on_device(convertible(as_last_loaded(opened.model)), device)[0]
            _check_is_torchscript(model)
            model = restore(for_code(model, dequantize=False)[0])
            module, generated = build(model)
            remember(as_loaded(module, generated, Saveable), model, generated.names)
            saved = model.extra_files
            extra = {key: saved[key].read() if key in saved else b"" for key in _extra_files or ()}
    except ModelConvError as error:
        raise also(RuntimeError, error).with_traceback(error.__traceback__) from error.__cause__
    warn_caller(model, generated.warnings)
    for key, parameter in module.named_parameters():
        if key.partition(".")[0] in model.thawed:  # torch kept these as constants
            parameter.requires_grad_(False)
    if _extra_files is not None:
        _extra_files.update({key: bytes(data) for key, data in extra.items()})
    answer_isinstance()
    return module


def _check_is_torchscript(model: Model) -> None:
    if model.is_message:
        cause = f"this is a {model.format}, and no TorchScript archive"
        raise UnknownFormatError(cause, "Open it with modelconv.load or modelconv.load_state_dict.")
