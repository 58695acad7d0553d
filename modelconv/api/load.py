"""`modelconv.load`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelconv.api.prepare import Location, MapLocation, Source, open_prepared
from modelconv.api.written_by import LATER
from modelconv.garbage import collector_paused
from modelconv.memory_log import Target
from modelconv.model import Model
from modelconv.runtime.build import build
from modelconv.script.quantization.forms import for_code

if TYPE_CHECKING:
    import torch


def load(
    source: Source,
    *,
    map_location: MapLocation = "cpu",
    dequantize: bool = False,
    float32: bool = False,
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    allow_operators: Sequence[str] = (),
    memory_log: Target | None = None,
) -> torch.nn.Module:
    """Read `source`, a path, a URL or a binary file object, as a plain module that runs.

    It is the module that `convert(..., to="python")` writes. The file's code is checked and
    rewritten, and runs when the module is called. The options are those of `convert`.

    Raises:
        ModelConvError: the source or its code is refused, or it is damaged or cannot be read.
    """
    reading = records, from_format, names_from, written_by, allow_operators
    with (
        collector_paused(),
        open_prepared(
            source, *reading, float32=float32, map_location=map_location, memory_log=memory_log
        ) as model,
    ):
        module, generated = build(for_code(model, dequantize)[0], finds_fixed_sizes=True)
    warn_caller(model, generated.warnings)
    return module


def warn_caller(model: Model, about_code: tuple[str, ...]) -> None:
    """Issue the warnings about a loaded model, at the line that called the public function."""
    import torch

    texts = [*model.warnings, *about_code]
    default = torch.get_default_dtype()
    if default is not torch.float32 and model.releases and model.releases.last in LATER:
        texts.append(
            f"the default dtype is {default} here, and integers that the model divides or combines"
            " with a float become that; where it was saved, they most likely became torch.float32"
        )
    for text in texts:
        warnings.warn(text, stacklevel=3)
