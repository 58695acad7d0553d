"""What is done to a file before it gets its name: its modes, and syncing it.

A file system without owners or modes is no failure.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PLAIN_BITS = stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO


def inherit(new: Path, replaced: Path) -> None:
    """Give `new`, and what is in it, the mode and the group of what it is about to replace."""
    with suppress(OSError):
        status = replaced.stat()
        if new.is_dir() != stat.S_ISDIR(status.st_mode):
            return
        mode = status.st_mode & _PLAIN_BITS
        if new.is_dir():
            mode |= stat.S_IRWXU  # or it could not be moved
            for entry in new.iterdir():
                inherit(entry, replaced / entry.name)
        if new.stat().st_gid != status.st_gid:
            try:
                os.chown(new, -1, status.st_gid)
            except OSError:
                mode = _for_another_group(mode)
        new.chmod(mode)


def restrict(new: Path, sources: Iterable[str | Path | int]) -> None:
    """Take from the group and from others whatever one of the source files denies them."""
    allowed, group = _PLAIN_BITS, new.stat().st_gid
    for source in sources:
        with suppress(OSError, ValueError):
            status = os.stat(source)
            mode = status.st_mode if status.st_gid == group else _for_another_group(status.st_mode)
            if stat.S_ISREG(mode) or stat.S_ISDIR(mode):  # a pipe's mode says nothing of its data
                allowed &= mode | stat.S_IRWXU
    searchable = (allowed & (stat.S_IRGRP | stat.S_IROTH)) >> 2
    for path in (new, *new.rglob("*")):
        with suppress(OSError):
            path.chmod(path.stat().st_mode & (allowed | searchable if path.is_dir() else allowed))


def _for_another_group(mode: int) -> int:
    """A group that the mode was not meant for gets no more than everyone."""
    return mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3)


def sync_tree(path: Path) -> None:
    for each in (*path.rglob("*"), path):
        sync(each)


def sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows and some network file systems cannot sync a folder.
        if not path.is_dir() or error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def temporary_path() -> Path:
    import tempfile

    return Path(tempfile.gettempdir(), f"modelconv-{os.urandom(8).hex()}")


def remove_tree(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
