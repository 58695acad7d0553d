"""Files and folders, on this machine or behind a URL. `place.Place` is the interface to both."""

import os
import re
from pathlib import Path

from modelconv.storage.local import LocalPlace
from modelconv.storage.names import TEMPORARY_PREFIX
from modelconv.storage.place import Place
from modelconv.storage.urls import direct, local_path


def locate(location: str | os.PathLike[str]) -> Place:
    if path := local_path(location):
        path = Path(os.path.abspath(path)) if path.name in ("", "..") else path
        return LocalPlace(str(path), path)
    from modelconv.storage.remote import connections

    return connections.locate(os.fspath(location))


def open_tree(location: str | os.PathLike[str]) -> Place:
    """A folder for long work. It has one spelling, and one place for all its temporary files."""
    if path := local_path(location):
        root = Path(os.path.realpath(path))
        return LocalPlace(str(root), root, root / TEMPORARY_PREFIX)
    return locate(re.sub(r"(?<=[^/])(?<!:)/+$", "", direct(os.fspath(location))))
