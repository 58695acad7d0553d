"""A model as a plain nn.Module: a folder with model.py and its weights."""

from pathlib import Path
from urllib.parse import quote

from modelconv import script
from modelconv.decompiler.generate import generate
from modelconv.decompiler.identifiers import unused
from modelconv.model import Model
from modelconv.writers import state_dict
from modelconv.writers.options import WriteOptions, Written

_MAX_FILE_NAME = 200


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    """Write the folder of a model that has no saved state left to restore."""
    program = script.upgrade(model)
    generated = generate(model, program)
    destination.mkdir()
    (destination / "model.py").write_text(generated.source, encoding="utf-8")
    for name, contents in generated.files.items():
        state_dict.save(contents, destination / name, options.progress)
    _write_extra_files(model, destination / "extra")
    warnings = (*generated.warnings, *script.fixed_size_warnings(program))
    return Written(generated.changes, warnings, script.library_notes(program))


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
