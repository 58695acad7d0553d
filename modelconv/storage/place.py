"""The interface to a file or a folder, wherever it is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, Self, TypeAlias, TypeVar

from modelconv.errors import ModelConvError, OutputError, UnsafeError
from modelconv.storage import disk
from modelconv.storage.names import is_plain_name

Check: TypeAlias = Callable[[], None]
Result = TypeVar("Result")


class Node(Enum):
    # A link to a file counts as that file.
    FILE = auto()
    FOLDER = auto()
    # A link to a folder or to nothing.
    LINK = auto()
    SPECIAL = auto()
    UNREADABLE = auto()


class Info(NamedTuple):
    size: int | None = None
    # A text that changes with the content. Empty where the store has none to give.
    version: str = ""
    # Whether a part can be read without all that comes before it.
    has_ranges: bool = True
    node: Node = Node.FILE
    is_link: bool = False
    # Why it is UNREADABLE.
    error: ModelConvError | None = None

    @property
    def is_folder(self) -> bool:
        return self.node is Node.FOLDER

    @property
    def stamp(self) -> str:
        """What a journal keeps to notice a change. Without a version, it is never the same."""
        if self.node is not Node.FILE:
            return self.error.cause if self.error else self.version or self.node.name
        return f"{self.size}:{self.version}" if self.version else os.urandom(8).hex()


FOLDER = Info(node=Node.FOLDER)


class Readable(NamedTuple):
    content: Path | BinaryIO
    # The URLs of the records that were fetched from beside it.
    records: Sequence[str] = ()


class Companions(NamedTuple):
    """The names of the files that belong beside an output's main file."""

    # They lie beside the staged main file.
    fresh: Sequence[str] = ()
    # They are in the store now, and go with the main file that is replaced.
    outgoing: Sequence[str] = ()


NO_COMPANIONS = Companions()


def no_check() -> None:
    pass


class Place(ABC):
    """A file or a folder. Names below it are literal, and have `/` between their parts.

    A write gives a file its name only when it is whole. `str` gives a name for messages, without
    secrets. It raises `ModelConvError`, or on this machine `OSError`.
    """

    # The path or URL that it, or the folder that led to it, was located by.
    url: str

    # Why nothing can be written, if so.
    read_only: str = ""
    # Whether a listing can be trusted to be whole.
    can_list: bool = True
    # Whether other processes see the same files.
    is_shared: bool = True
    # What a disk can do, and a server cannot.
    can_append = has_links = moves_folders = False

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str:
        """The last part of its path, or a stand-in where no file on this machine can have that."""

    @abstractmethod
    def beside(self, name: str) -> Self:
        """Another name in the same folder."""

    @abstractmethod
    def name_of(self, location: str) -> str:
        """The name in this folder of a path or URL, or "" if that lies elsewhere."""

    @abstractmethod
    def holds(self, locations: Iterable[str], *, as_folder: bool = False) -> bool:
        """Whether an output here could replace what is at one of these paths or URLs."""

    @abstractmethod
    def info(self, verb: str = "read") -> Info | None:
        """None where there is nothing. An error says that it cannot `verb` it."""

    @abstractmethod
    def children(self) -> dict[str, Info]:
        """What is in this folder, or all the files below it. Nothing if it is no folder."""

    @abstractmethod
    def open(self, *, in_parts: bool = False) -> AbstractContextManager[BinaryIO]:
        """A seekable file. `in_parts` is for those who read little of it."""

    @abstractmethod
    def fetch(self, names: Iterable[str], scratch: Path) -> Path:
        """A local folder that holds these files of this one. Copies are made in `scratch`."""

    @abstractmethod
    def as_local(self) -> AbstractContextManager[Path]:
        """This file or folder, or a temporary copy of it."""

    @abstractmethod
    def as_source(self, *, in_parts: bool) -> AbstractContextManager[Readable]:
        """What a reader can open. `in_parts` leaves the bulk of a zip where it is."""

    @abstractmethod
    def put(self, staged: Path, check: Check = no_check, *, replaces: bool = True) -> None:
        """Give a finished file this name in one step. With `moves_folders`, a folder too."""

    @abstractmethod
    def remove(self) -> None:
        """Remove this file, if there is one."""

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    @abstractmethod
    def remove_temporaries(self) -> None:
        """Remove what killed runs have left in this tree."""

    def is_folder(self) -> bool:
        return self.can_list and bool((info := self.info()) and info.is_folder)

    def walk(self) -> dict[str, Info]:
        """All below this folder. A folder itself is there only if it is empty or unreadable."""
        found: dict[str, Info] = {}
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            try:
                children = (self / folder).children()
            except ModelConvError as error:
                if not folder:
                    raise
                found[folder] = Info(node=Node.UNREADABLE, error=error)
                continue
            if folder and not children:
                found[folder] = FOLDER
            for name, info in children.items():
                name = f"{folder}/{name}" if folder else name
                if not is_plain_name(name):
                    unsafe = UnsafeError(f"the key {name!r} leads out of its folder")
                    found[name] = Info(node=Node.UNREADABLE, error=unsafe)
                elif info.is_folder:
                    waiting.append(name)
                else:
                    found[name] = info
        return found

    def files(self) -> dict[str, Info]:
        """All below this folder that is no folder, or an error."""
        found = self.walk()
        for info in found.values():
            if info.error:
                raise info.error
        return {name: info for name, info in found.items() if not info.is_folder}

    def each(self, request: Callable[[Self], Result], names: Sequence[str]) -> dict[str, Result]:
        """`request` of each name in this folder, as many at a time as the store is good for."""
        return {name: request(self / name) for name in names}

    def read(self) -> bytes | None:
        """All of a small file, or None where there is none."""
        try:
            with self.open() as file:
                return file.read()
        except (ModelConvError, OSError):
            if self.info() is None:
                return None
            raise

    def check_writable(self) -> None:
        """Refuse now a place that cannot take an output."""
        if self.read_only:
            raise OutputError(self.read_only, "Write somewhere else.", str(self))

    def new_scratch(self) -> Path:
        """An unused path for a folder, from which a file can be `put` here."""
        return disk.temporary_path()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder at such a path. Nobody else may open it."""
        folder = self.new_scratch()
        try:
            folder.mkdir(mode=0o700, parents=True)
            yield folder
        finally:
            disk.remove_tree(folder)

    def write(self, data: bytes) -> None:
        with self.scratch() as scratch:
            (scratch / "data").write_bytes(data)
            disk.sync(scratch / "data")
            self.put(scratch / "data")

    def append(self, data: bytes, *, sync: bool) -> None:
        raise NotImplementedError("only a place with `can_append` does this")

    def create(self, data: bytes) -> None:
        """Write this file unless it exists. Only a bucket does that in one step, so read it."""
        if self.info("write") is None:
            self.write(data)

    def publish(
        self,
        staged: Path,
        replaced: Collection[str] | None = (),
        check: Check = no_check,
        companions: Companions = NO_COMPANIONS,
    ) -> None:
        """Give this name to a finished file or folder in a scratch folder.

        If a folder has the name now, `replaced` is all that it holds. With None, the name must be
        free. `check` may raise to stop it, and is called before each change.
        """

        if companions.fresh or companions.outgoing:
            return self._publish_together(staged, replaced, check, companions)

        # File by file, the code goes first and comes last, so that a folder that can be imported
        # is whole. The hidden manifest goes last and comes first.
        def order(name: str) -> tuple[bool, bool, str]:
            return name.endswith(".py"), not name.startswith("."), name

        old = () if self.moves_folders else sorted(replaced or (), key=order, reverse=True)
        for name in old:
            check()
            (self / name).remove()
        for folder in sorted(
            {x for name in old for x in PurePosixPath(name).parents}, reverse=True
        ):
            (self / "/".join(folder.parts)).remove_if_empty()
        if self.moves_folders or not staged.is_dir():
            return self.put(staged, check, replaces=replaced is not None)
        if (info := self.info("write")) and not info.is_folder:
            check()
            self.remove()
        names = (x.relative_to(staged).as_posix() for x in staged.rglob("*") if x.is_file())
        for name in sorted(names, key=order):
            (self / name).put(staged / name, check)

    def _publish_together(
        self, staged: Path, replaced: Collection[str] | None, check: Check, companions: Companions
    ) -> None:
        """The main file goes first and comes last, so it never stands beside another's companions.

        After a failure the new ones are taken away, and on a disk the old files come back.
        """
        outgoing = [*([] if replaced is None else [self]), *map(self.beside, companions.outgoing)]
        for name in companions.fresh:
            disk.sync(file := staged.with_name(name))
            self.beside(name).pass_on_modes(file)
            disk.restrict(file, [staged])
        undo: list[Callable[[], None]] = []
        is_last_step = False
        try:
            for place in outgoing:
                check()
                undo.append(place.set_aside(staged.parent))
            for name in companions.fresh:
                is_free = name not in companions.outgoing
                self.beside(name).put(staged.with_name(name), check, replaces=not is_free)
                undo.append(self.beside(name).remove)
            is_last_step = True
            self.publish(staged, replaced, check)
        except BaseException as error:
            with suppress(ModelConvError, OSError):
                # A main file that has arrived in spite of the error needs its companions.
                may_have_arrived = is_last_step and not isinstance(error, NameTakenError)
                has_arrived = may_have_arrived and self.info("write")
                for step in () if has_arrived else reversed(undo):
                    check()
                    step()
            raise

    def set_aside(self, scratch: Path) -> Callable[[], None]:
        """Take this file away. The result brings it back, where the store can do that."""
        self.remove()
        return no_check

    # A server has no modes, links or names that differ only in case, and needs no folders.

    def mode(self) -> int:
        return 0o777

    def pass_on_modes(self, staged: Path) -> None:
        """Give `staged` the modes of what is here, which it is about to replace."""
        return None

    def make_folder(self, mode: int) -> None:
        """If that fails, the first write into it tells why."""
        return None

    def is_diverted(self) -> bool:
        """Whether a link leads this name elsewhere."""
        return False

    def twins(self, names: Sequence[str]) -> dict[str, str]:
        """Maps each of `names` that the store cannot tell from an earlier one to that one."""
        return {}

    def lock_file(self, name: str) -> Path | None:
        """The file of this folder that the system can lock for all who write here."""
        return None


class NameTakenError(OutputError):
    pass


def already_exists(place: Place) -> OutputError:
    return NameTakenError(f"{place} already exists", "Add --force to replace it.")
