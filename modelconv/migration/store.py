"""A tree of files, in a folder or behind a URL. Names are relative, with `/` between parts."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO, TypeAlias, TypeVar

from modelconv.api import remote
from modelconv.api.ownership import digest, sha256
from modelconv.api.remote.backend import Info
from modelconv.errors import ModelConvError, OptionError
from modelconv.redaction import shown

Check: TypeAlias = Callable[[], None]
Result = TypeVar("Result")


def _no_check() -> None:
    pass


class Node(Enum):
    FILE = auto()
    # A link to a folder or to nothing. A link to a file counts as that file.
    LINK = auto()
    EMPTY_FOLDER = auto()
    SPECIAL = auto()
    UNREADABLE = auto()


@dataclass(frozen=True, slots=True)
class Entry:
    node: Node
    # A text that changes whenever the content does. For UNREADABLE, the cause.
    stamp: str = ""


def _is_bytecode(name: str) -> bool:
    # Importing a generated package does not make it another output.
    return "__pycache__" in name.split("/")


class Store(ABC):
    """It can be pickled, and then means the same tree on any machine that sees it."""

    def __init__(self, url: str) -> None:
        # The path or URL, and the same without its secrets for messages.
        self.url, self.location = url, shown(url)

    @abstractmethod
    def at(self, name: str = "") -> Path | remote.Place: ...

    @property
    def is_shared(self) -> bool:
        """Whether other processes can see it."""
        return True

    @abstractmethod
    def walk(self, folder: str = "") -> dict[str, Entry]:
        """Everything below `folder`, named relative to it."""

    @abstractmethod
    def _own_stamp(self, name: str) -> str | None:
        """None where there is nothing, and "" for a folder."""

    @abstractmethod
    def open(self, name: str, *, sniffing: bool = False) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def fetch(self, names: Iterable[str], scratch: Path) -> LocalStore:
        """A local tree that holds these files."""

    @abstractmethod
    def publish(
        self, staged: Path, name: str, replaced: Collection[str] = (), check: Check = _no_check
    ) -> None:
        """Give a finished file or folder in a scratch folder its name, in one step.

        If a folder has the name now, `replaced` is all that it holds. `check` may raise to stop it.
        """

    @abstractmethod
    def remove(self, names: Sequence[str], folder: str) -> None:
        """Remove these files, and then `folder` if it is empty."""

    def twins(self, names: Sequence[str]) -> dict[str, str]:
        """Each name that the store takes for an earlier one of `names` -> that one."""
        return {}

    @abstractmethod
    def new_scratch(self) -> Path:
        """An unused path for a folder to work in. It is not created."""

    @abstractmethod
    def remove_temporaries(self) -> None: ...

    def is_folder(self, name: str = "") -> bool:
        return self._own_stamp(name) == ""

    def stamp(self, name: str) -> str | None:
        stamp = self._own_stamp(name)
        return digest(self._files_below(name)) if stamp == "" else stamp

    def stamps(self, names: Sequence[str]) -> dict[str, str | None]:
        return {name: self.stamp(name) for name in names}

    def sha256(self, name: str) -> str:
        with self.open(name) as file:
            return sha256(file)

    def _files_below(self, folder: str) -> dict[str, str]:
        return {
            name: entry.stamp
            for name, entry in self.walk(folder).items()
            if entry.node is Node.FILE and not _is_bytecode(name)
        }


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        super().__init__(str(root))
        self.root = root

    def at(self, name: str = "") -> Path:
        return self.root / name

    def walk(self, folder: str = "") -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        waiting = [""]
        while waiting:
            parent = waiting.pop()
            try:
                with os.scandir(self.root / folder / parent) as scan:
                    children = list(scan)
            except OSError as error:
                if not parent:
                    raise
                found[parent] = Entry(Node.UNREADABLE, f"cannot list it: {error.strerror}")
                continue
            if parent and not children:
                found[parent] = Entry(Node.EMPTY_FOLDER)
            for child in children:
                name = posixpath.join(parent, child.name)
                if child.is_dir(follow_symlinks=False):
                    waiting.append(name)
                else:
                    found[name] = _entry_at(child.path)
        return found

    def _own_stamp(self, name: str) -> str | None:
        path = os.path.join(self.location, name)
        if not os.path.lexists(path):
            return None
        entry = _entry_at(path)
        return "" if entry.node is Node.EMPTY_FOLDER else entry.stamp or entry.node.name

    def open(self, name: str, *, sniffing: bool = False) -> BinaryIO:
        return open(self.root / name, "rb")

    def fetch(self, names: Iterable[str], scratch: Path) -> LocalStore:
        return self

    def publish(
        self, staged: Path, name: str, replaced: Collection[str] = (), check: Check = _no_check
    ) -> None:
        check()
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target) and (_is_real_folder(staged) or _is_real_folder(target)):
            # A rename replaces no folder. The old one goes with the scratch folder.
            target.rename(staged.with_name(os.urandom(8).hex()))
        os.replace(staged, target)

    def remove(self, names: Sequence[str], folder: str) -> None:
        with suppress(OSError):
            for name in names:
                (self.root / name).unlink()
            (self.root / folder).rmdir()

    def twins(self, names: Sequence[str]) -> dict[str, str]:
        # Disks differ in which letters they take for one, so the names are tried out.
        scratch, found = self.new_scratch(), dict[str, str]()
        with suppress(OSError):  # writing the output tells what is in the way
            for index, name in enumerate(names):
                if (path := scratch / name).exists():
                    same = (other for other in names[:index] if path.samefile(scratch / other))
                    found[name] = next(same)
                else:
                    path.mkdir(parents=True)
        shutil.rmtree(scratch, ignore_errors=True)
        return found

    def new_scratch(self) -> Path:
        return self.root / remote.TEMPORARY_PREFIX / os.urandom(8).hex()

    def remove_temporaries(self) -> None:
        shutil.rmtree(self.root / remote.TEMPORARY_PREFIX, ignore_errors=True)


def temporary_scratch() -> Path:
    return Path(tempfile.gettempdir(), f"modelconv-{os.urandom(8).hex()}")


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _entry_at(path: str) -> Entry:
    try:
        if os.path.islink(path) and not os.path.isfile(path):
            return Entry(Node.LINK, f"link to {os.readlink(path)}")
        status = os.stat(path)
    except OSError as error:
        return Entry(Node.UNREADABLE, f"cannot read it: {error.strerror}")
    if not stat.S_ISREG(status.st_mode):
        return Entry(Node.EMPTY_FOLDER if stat.S_ISDIR(status.st_mode) else Node.SPECIAL)
    # The change time gives away an edit that put the modification time back.
    return Entry(Node.FILE, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}")


class RemoteStore(Store):
    def at(self, name: str = "") -> remote.Place:
        return remote.locate(self.url) / name

    @property
    def is_shared(self) -> bool:
        return self.at().backend.is_shared

    def walk(self, folder: str = "") -> dict[str, Entry]:
        return {
            name: Entry(Node.UNREADABLE, found.cause)
            if isinstance(found, ModelConvError)
            else Entry(Node.FILE, _stamp_of(found))
            for name, found in self.at(folder).walk().items()
        }

    def _own_stamp(self, name: str) -> str | None:
        info = self.at(name).info()
        return None if info is None else "" if info.is_folder else _stamp_of(info)

    def stamps(self, names: Sequence[str]) -> dict[str, str | None]:
        return dict(zip(names, self._each(self.stamp, names), strict=True))

    def _each(self, request: Callable[[str], Result], names: Sequence[str]) -> list[Result]:
        with ThreadPoolExecutor(self.at().backend.parallel) as threads:
            return list(threads.map(request, names))

    def open(self, name: str, *, sniffing: bool = False) -> AbstractContextManager[BinaryIO]:
        return self.at(name).open(in_parts=sniffing)

    def fetch(self, names: Iterable[str], scratch: Path) -> LocalStore:
        for name in names:
            self.at(name).download(scratch / name)
        return LocalStore(scratch)

    def publish(
        self, staged: Path, name: str, replaced: Collection[str] = (), check: Check = _no_check
    ) -> None:
        remote.publish(staged, self.at(name), replaced, check)

    def remove(self, names: Sequence[str], folder: str) -> None:
        self._each(lambda name: self.at(name).remove(), names)
        self.at(folder).remove_if_empty()

    def new_scratch(self) -> Path:
        return temporary_scratch()

    def remove_temporaries(self) -> None:
        if self.at().backend.is_bucket:
            return
        for name, entry in self.walk().items():
            is_temporary = posixpath.basename(name).startswith(remote.TEMPORARY_PREFIX)
            if is_temporary and entry.node is Node.FILE:
                self.at(name).remove()


def _stamp_of(info: Info) -> str:
    # With nothing to go by, every look at the file must lead to its checksum.
    return f"{info.size}:{info.version}" if info.version else os.urandom(8).hex()


def open_store(location: str | os.PathLike[str]) -> Store:
    path = remote.local_path(location)
    if path is None:
        return RemoteStore(re.sub(r"(?<=[^/])(?<!:)/+$", "", remote.direct(os.fspath(location))))
    return LocalStore(Path(os.path.realpath(path)))


def mirror_folder(old: Store, new: Store, name: str) -> None:
    """Create a folder of a local NEW and those above it, none more open than it is in OLD."""
    if not isinstance(new, LocalStore) or os.path.lexists(new.root / name):
        return
    if name:
        mirror_folder(old, new, posixpath.dirname(name))
    with suppress(OSError):  # the first write into it tells what is in the way
        mode = (old.root / name).stat().st_mode if isinstance(old, LocalStore) else 0o777
        (new.root / name).mkdir(mode & 0o777 | stat.S_IRWXU, parents=True)


def check_apart(old: Store, new: Store) -> None:
    if remote.overlap(old.url, new.url):
        advice = "A migration never changes OLD. Choose a folder beside it."
        raise OptionError(f"it overlaps {old.location}", advice, new.location)
