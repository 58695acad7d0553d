"""The SHA-256 of what was compared, for a record of it."""

from __future__ import annotations

from pathlib import Path

from modelconv.storage import locate, ownership
from modelconv.storage.faults import reaching


def digest(path: Path) -> str:
    """For a folder, that of the lines which `sha256sum` prints for its files, sorted by name."""
    with reaching(str(path)):
        if not path.is_dir():
            return ownership.sha256(locate(path))
        files = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
        # As in a migration's journal, neither Python's cache nor the list of digests counts.
        names = [x for x in files if not {"__pycache__", ownership.MANIFEST} & set(x.parts)]
    return ownership.digest({name.as_posix(): digest(path / name) for name in names})
