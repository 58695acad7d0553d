"""A tree of files, in a folder or behind a URL. Names are relative, with `/` between parts."""

from __future__ import annotations

import os
import posixpath
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, BinaryIO

from modelconv.api import remote
from modelconv.api.ownership import digest, sha256
from modelconv.errors import OptionError

_SNIFF_BYTES = 64 << 10
_PARALLEL_REQUESTS = 16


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

    def __init__(self, location: str) -> None:
        self.location = location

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
    def publish(self, staged: Path, name: str, replaced: Iterable[str] = ()) -> None:
        """Give a finished file or folder in a scratch folder its name, in one step.

        If a folder has the name now, `replaced` is all that it holds.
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

    def publish(self, staged: Path, name: str, replaced: Iterable[str] = ()) -> None:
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
    @property
    def filesystem(self) -> Any:
        return remote.resolve(self.location)[0]

    def path(self, name: str = "") -> str:
        return f"{remote.resolve(self.location)[1].rstrip('/')}/{name}".rstrip("/")

    def url(self, name: str) -> str:
        return f"{self.location}/{name}".rstrip("/")

    def walk(self, folder: str = "") -> dict[str, Entry]:
        prefix = self.path(folder) + "/"
        with remote.reaching(self.url(folder)):
            listing = self.filesystem.find(self.path(folder), detail=True)
        found = {}
        for key, info in listing.items():
            if key.startswith(prefix) and not key.endswith("/"):
                name = key.removeprefix(prefix)
                if remote.is_plain_name(name):
                    found[name] = Entry(Node.FILE, _stamp_of(info))
                else:
                    found[name] = Entry(Node.UNREADABLE, "its key is no path inside the folder")
        return found

    def _own_stamp(self, name: str) -> str | None:
        with remote.reaching(self.url(name)), suppress(FileNotFoundError):
            info = self.filesystem.info(self.path(name))
            return "" if info["type"] == "directory" else _stamp_of(info)
        return None

    def stamps(self, names: Sequence[str]) -> dict[str, str | None]:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
            return dict(zip(names, threads.map(self.stamp, names), strict=True))

    @contextmanager
    def open(self, name: str, *, sniffing: bool = False) -> Iterator[BinaryIO]:
        options = {"read_ahead": _SNIFF_BYTES} if sniffing else {}
        with remote.open_remote(
            self.filesystem, self.path(name), self.url(name), **options
        ) as file:
            yield file

    def fetch(self, names: Iterable[str], scratch: Path) -> LocalStore:
        for name in names:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            with remote.reaching(self.url(name)):
                self.filesystem.get_file(self.path(name), str(scratch / name))
        return LocalStore(scratch)

    def publish(self, staged: Path, name: str, replaced: Iterable[str] = ()) -> None:
        with remote.reaching(self.url(name), "write"):
            remote.upload(self.filesystem, staged, self.path(name), replaced)

    def remove(self, names: Sequence[str], folder: str) -> None:
        with remote.reaching(self.url(folder), "write"):
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as threads:
                list(threads.map(self.filesystem.rm_file, map(self.path, names)))
            if not remote.is_object_store(self.filesystem):
                with suppress(OSError):
                    self.filesystem.rmdir(self.path(folder))

    def new_scratch(self) -> Path:
        return Path(tempfile.gettempdir(), f"modelconv-{os.urandom(8).hex()}")

    def remove_temporaries(self) -> None:
        if remote.is_object_store(self.filesystem):
            return
        for name in self.walk():
            if posixpath.basename(name).startswith(remote.TEMPORARY_PREFIX):
                with remote.reaching(self.url(name), "write"):
                    self.filesystem.rm_file(self.path(name))


def _stamp_of(info: Mapping[str, Any]) -> str:
    for key in ("ETag", "etag", "mtime", "LastModified", "modify", "created"):
        if info.get(key):
            version = info[key].timestamp() if hasattr(info[key], "timestamp") else info[key]
            return f"{info['size']}:{version}"
    # With nothing to go by, every look at the file must lead to its checksum.
    return os.urandom(8).hex()


def open_store(location: str | os.PathLike[str]) -> Store:
    path = remote.local_path(location)
    if path is None:
        return RemoteStore(remote.direct(os.fspath(location)).rstrip("/"))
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
    if remote.overlap(old.location, new.location):
        advice = "A migration never changes OLD. Choose a folder beside it."
        raise OptionError(f"it overlaps {old.location}", advice, new.location)
