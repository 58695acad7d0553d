"""A file or a folder on this machine."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from modelconv.errors import ModelConvError, OutputError
from modelconv.storage import disk
from modelconv.storage.place import (
    FOLDER,
    Check,
    Info,
    Node,
    Place,
    Readable,
    already_exists,
    no_check,
)
from modelconv.storage.urls import final_path, local_path


@dataclass(frozen=True)
class LocalPlace(Place):
    url: str
    path: Path
    # The folder for scratch folders. Without one, they lie beside `path`.
    workshop: Path | None = None

    can_append = has_links = moves_folders = True

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    def beside(self, name: str) -> Self:
        return replace(self, path=self.path.with_name(name))

    def name_of(self, location: str) -> str:
        if path := local_path(location):
            with suppress(ValueError):
                full = Path(os.path.realpath(path.parent), path.name)
                return full.relative_to(self.path).as_posix()
        return ""

    def holds(self, locations: Iterable[str], *, as_folder: bool = False) -> bool:
        replaced = _identities([self.path, *(self.path.rglob("*") if as_folder else ())])
        inputs = filter(None, map(final_path, locations))
        return bool(replaced) and not replaced.isdisjoint(_identities(inputs))

    def info(self, verb: str = "read") -> Info | None:
        return _info(self.path) if os.path.lexists(self.path) else None

    def children(self) -> dict[str, Info]:
        try:
            with os.scandir(self.path) as entries:
                return {entry.name: _info(entry) for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise ModelConvError(f"cannot list it: {error.strerror}", file=str(self)) from error

    def open(self, *, in_parts: bool = False) -> BinaryIO:
        return open(self.path, "rb")

    def fetch(self, names: Iterable[str], scratch: Path) -> Path:
        return self.path

    def as_local(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def as_source(self, *, in_parts: bool) -> AbstractContextManager[Readable]:
        return nullcontext(Readable(self.path))

    def check_writable(self) -> None:
        if not self.path.parent.is_dir():
            raise OutputError(f"there is no folder {self.path.parent}", "Create it first.")
        if not os.access(self.path.parent, os.W_OK):
            raise PermissionError(errno.EACCES, f"the folder {self.path.parent} is read-only")
        if self.path.is_dir() and self.path.is_symlink():
            raise OutputError(f"{self} is a link to a folder", "Choose another name.")
        if self.path.is_dir() and self.path.samefile(os.curdir):
            cause = "the output cannot take the place of the current folder"
            raise OutputError(cause, "Choose another name.")

    def new_scratch(self) -> Path:
        name = os.urandom(8).hex()
        return (
            self.workshop / name if self.workshop else self.path.parent / f".modelconv-{name}.tmp"
        )

    def put(self, staged: Path, check: Check = no_check, *, replaces: bool = True) -> None:
        check()
        if not self.path.parent.is_dir():
            self.path.parent.mkdir(parents=True, exist_ok=True)
        target, info, is_folder = self.path, self.info(), _info(staged).is_folder
        if not replaces and not is_folder:
            # Unlike a rename, this fails if another process has taken the name meanwhile.
            with suppress(OSError):  # the name is taken, or the file system has no hard links
                os.link(staged, target)
                return staged.unlink()  # now, since it changes the file's stamp
            if self.info():
                raise already_exists(self)
        if not (replaces and info and (is_folder or info.is_folder)):
            # A folder fails to replace a file, or a folder with anything in it.
            return os.replace(staged, target)
        previous = staged.with_name(os.urandom(8).hex())  # it goes with the scratch folder
        try:
            os.rename(target, previous)
            os.rename(staged, target)
        finally:
            if not os.path.lexists(target):
                os.rename(previous, target)

    def set_aside(self, scratch: Path) -> Callable[[], None]:
        if not os.path.lexists(self.path):
            return no_check
        os.rename(self.path, kept := scratch / os.urandom(8).hex())
        return partial(os.rename, kept, self.path)

    def append(self, data: bytes, *, sync: bool) -> None:
        with open(self.path, "ab") as file:
            file.write(data)
        if sync:
            disk.sync(self.path)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def remove_temporaries(self) -> None:
        if self.workshop:
            disk.remove_tree(self.workshop)

    def mode(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_mode & 0o777
        return 0o777

    def pass_on_modes(self, staged: Path) -> None:
        disk.inherit(staged, self.path)

    def make_folder(self, mode: int) -> None:
        with suppress(OSError):
            if not os.path.lexists(self.path):
                self.path.mkdir(mode | stat.S_IRWXU, parents=True)

    def is_diverted(self) -> bool:
        return Path(os.path.realpath(self.path)) != self.path

    def twins(self, names: Sequence[str]) -> dict[str, str]:
        # Disks differ in which letters they take for one, so the names are tried out.
        found = {}
        with suppress(OSError), self.scratch() as scratch:  # writing tells what is in the way
            for index, name in enumerate(names):
                if (path := scratch / name).exists():
                    same = (other for other in names[:index] if path.samefile(scratch / other))
                    found[name] = next(same)
                else:
                    path.mkdir(parents=True)
        return found

    def lock_file(self, name: str) -> Path:
        return self.path / name


def _info(path: os.PathLike[str]) -> Info:
    try:
        is_link = stat.S_ISLNK((status := os.lstat(path)).st_mode)
        if is_link and not os.path.isfile(path):
            return Info(version=f"link to {os.readlink(path)}", node=Node.LINK, is_link=True)
        status = os.stat(path) if is_link else status
    except OSError as error:
        failure = ModelConvError(f"cannot read it: {error.strerror}", file=os.fspath(path))
        return Info(node=Node.UNREADABLE, error=failure)
    if not stat.S_ISREG(status.st_mode):
        return FOLDER if stat.S_ISDIR(status.st_mode) else Info(node=Node.SPECIAL)
    # The change time gives away an edit that put the modification time back.
    return Info(status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}", is_link=is_link)


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """What the paths lead to, whatever links and spellings they take."""
    found = set()
    for path in paths:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            found.add((status.st_dev, status.st_ino))
    return found
