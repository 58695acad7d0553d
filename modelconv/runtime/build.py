"""A model as a module. torch is imported only where some of the model's code has to run."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from modelconv import script
from modelconv.decompiler.generate import Generated, generate
from modelconv.errors import CodeError
from modelconv.model import Model

if TYPE_CHECKING:
    import torch

    from modelconv.writers.options import WriteOptions, Written


def write_python(model: Model, destination: Path, options: WriteOptions) -> Written:
    from modelconv.writers import python

    return python.write(restore(model), destination, options)


def build(model: Model, *, finds_fixed_sizes: bool = False) -> tuple[torch.nn.Module, Generated]:
    """What `load()` in the written folder would return, and that folder's contents."""
    from modelconv.runtime.memory import instantiate

    model = restore(model)
    program = script.upgrade(model)
    generated = generate(model, program)
    if finds_fixed_sizes:
        warnings = (*generated.warnings, *script.fixed_size_warnings(program))
        generated = replace(generated, warnings=warnings)
    return instantiate(generated), generated


def restore(model: Model) -> Model:
    """The model after its `__setstate__` methods have run, which takes torch."""
    if not any(module.saved_state for _, module in model.root.walk()):
        return model
    from modelconv.runtime import state

    try:
        return state.restore(model)
    except CodeError as error:
        error.advice = (
            "Its __setstate__ builds the weights, so they cannot be converted without the code. "
            "Open the file with the release that wrote it, and save its state_dict there."
        )
        raise
