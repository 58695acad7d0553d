"""Whole models between a store and this machine: files, folders, and descriptors with records."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from modelconv.api.remote.faults import Denied
from modelconv.api.remote.names import RECORD_FILES, RECORD_FOLDERS
from modelconv.api.remote.place import Place
from modelconv.readers import Kind, identify


@contextmanager
def local_copy(place: Place) -> Iterator[Path]:
    """A file or a folder, in the temporary folder."""
    with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
        copy = Path(scratch, place.name)
        if place.is_folder():
            copy.mkdir()
            _download_folder(place, copy)
        else:
            place.download(copy)
        yield copy


@contextmanager
def local_source(place: Place, *, in_parts: bool) -> Iterator[Path | BinaryIO]:
    """Something that a reader can open. `in_parts` leaves the bulk of a zip where it is."""
    if in_parts and (info := place.info()) and info.has_ranges and not info.is_folder:
        with place.open(in_parts=True) as file:
            if file.read(2) == b"PK":
                file.seek(0)
                yield file
                return
    with local_copy(place) as copy:
        if copy.is_file() and identify(copy).kind is Kind.DESCRIPTOR:
            _download_records(place.parent, copy)
        yield copy


def _download_folder(place: Place, folder: Path) -> None:
    for name in place.files():
        (place / name).download(folder / name)


def _download_records(folder: Place, descriptor: Path) -> None:
    """Fetch what lies beside a bare descriptor, wherever the reader may look for it."""
    for name in {descriptor.stem + ".zip", *RECORD_FILES} - {descriptor.name}:
        with suppress(Denied):  # a store that hides its folders denies what it lacks, too
            if (folder / name).is_file():
                (folder / name).download(descriptor.with_name(name))
    for name in {descriptor.stem, *RECORD_FOLDERS} - {descriptor.name}:
        with suppress(Denied):
            _download_folder(folder / name, descriptor.with_name(name))


def publish(
    local: Path, place: Place, replaced: Collection[str], check: Callable[[], None] = lambda: None
) -> None:
    """Copy a file or a folder to `place`. If a folder is there, `replaced` is all that it holds.

    `check` may raise to stop it, and is called before each change.
    """

    # A store cannot swap a folder in one step. Its code goes first and comes last, so that a
    # folder that can be imported is whole. Its hidden manifest goes last and comes first.
    def order(name: str) -> tuple[bool, bool, str]:
        return name.endswith(".py"), not name.startswith("."), name

    for name in sorted(replaced, key=order, reverse=True):
        check()
        (place / name).remove()
    folders = {folder for name in replaced for folder in PurePosixPath(name).parents}
    for folder in sorted(folders, reverse=True):
        (place / "/".join(folder.parts)).remove_if_empty()
    if not local.is_dir():
        place.upload(local, check)
        return
    if (info := place.info("write")) and not info.is_folder:
        check()
        place.remove()
    names = (file.relative_to(local).as_posix() for file in local.rglob("*") if file.is_file())
    for name in sorted(names, key=order):
        (place / name).upload(local / name, check)
