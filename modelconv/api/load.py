"""`modelconv.load`."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from modelconv.api.prepare import Location, MapLocation, Source, open_prepared
from modelconv.memory_log import Target
from modelconv.runtime.build import build

if TYPE_CHECKING:
    import torch


def load(
    source: Source,
    *,
    map_location: MapLocation = "cpu",
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    memory_log: Target | None = None,
) -> torch.nn.Module:
    """Read `source`, a path, a URL or a binary file object, as a plain module that runs.

    It is the module that `convert(..., to="python")` writes. The file's code is checked and
    rewritten, and runs when the module is called. The options are those of `convert`.

    Raises:
        ModelConvError: the source or its code is refused, or it is damaged or cannot be read.
    """
    with open_prepared(
        source,
        map_location=map_location,
        records=records,
        from_format=from_format,
        names_from=names_from,
        written_by=written_by,
        memory_log=memory_log,
    ) as model:
        module, written = build(model)
    for warning in (*model.warnings, *written.warnings):
        warnings.warn(warning, stacklevel=2)
    return module
