"""One run of `forward` as a `torch.export` archive."""

from __future__ import annotations

import copy
from pathlib import Path

import torch

from modelconv.inputs.original import Original
from modelconv.inputs.running import quietly
from modelconv.model import Model
from modelconv.options import WriteOptions
from modelconv.writers import Written, exporting


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    with quietly():
        original = exporting.prepare(model, options)
        program = exporting.capture(original)
        if not _runs_with_gradients(original):
            with exporting.explaining("it cannot be exported", original):
                program = program.run_decompositions({})
        # Given a path, torch would put the temporary name into the archive.
        with (
            destination.open("xb") as file,
            exporting.explaining("its graph cannot be saved", original),
        ):
            torch.export.save(program, file)
        written = exporting.checked(original, destination, "export")
    options.progress(destination.stat().st_size)
    return written


def _runs_with_gradients(original: Original) -> bool:
    """Autograd refuses some writes in place that it once took. A graph can do without them."""
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            copy.deepcopy(original.module)(*original.outcome.example.arguments())
    except RuntimeError:
        return False
    return True
