"""A model as a plain nn.Module: a folder with model.py and its weights, or the same in memory.

plan.py holds the module tree; tidy/ and layers/ rewrite it; spelling/ and printing/ write it out.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from modelconv import script
from modelconv.errors import CodeError
from modelconv.model import Model
from modelconv.options import WriteOptions
from modelconv.writers import Written, state_dict
from modelconv.writers.python.generate import Generated, generate
from modelconv.writers.python.identifiers import unused

if TYPE_CHECKING:
    import torch

_MAX_FILE_NAME = 200


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    generated = _generate(model)
    destination.mkdir()
    (destination / "model.py").write_text(generated.source, encoding="utf-8")
    for name, contents in generated.files.items():
        state_dict.save(contents, destination / name, options.progress)
    _write_extra_files(model, destination / "extra")
    return generated.written


def build(model: Model) -> torch.nn.Module:
    """What `load()` in the written folder would return."""
    return build_with_report(model)[0]


def build_with_report(model: Model) -> tuple[torch.nn.Module, Written]:
    from modelconv.writers.python.memory import instantiate

    generated = _generate(model)
    return instantiate(generated), generated.written


def restore(model: Model) -> Model:
    """The model after its `__setstate__` methods have run, which takes torch."""
    if not any(module.saved_state for _, module in model.root.walk()):
        return model
    from modelconv.writers.python import state

    try:
        return state.restore(model)
    except CodeError as error:
        error.advice = (
            "Its __setstate__ builds the weights, so they cannot be converted without the code. "
            "Open the file with the release that wrote it, and save its state_dict there."
        )
        raise


def _generate(model: Model) -> Generated:
    model = restore(model)
    return generate(model, script.upgrade(model))


def _write_extra_files(model: Model, folder: Path) -> None:
    taken: set[str] = set()
    for name, storage in model.extra_files.items():
        folder.mkdir(exist_ok=True)
        # Quoted, a name cannot leave the folder. Some file systems ignore case.
        safe = quote(name, safe="", errors="replace")[:_MAX_FILE_NAME].strip(".") or "file"
        safe = safe if safe.lower() not in taken else unused(safe.lower(), taken)
        taken.add(safe.lower())
        with (folder / safe).open("xb") as file:
            file.writelines(storage.chunks())
