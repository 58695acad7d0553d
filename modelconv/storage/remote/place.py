"""A file or folder on a store, with the same guarantees on every store."""

import os
import posixpath
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, Self

from modelconv.errors import ModelConvError, OutputError
from modelconv.readers import Kind, identify
from modelconv.readers.damage import changed
from modelconv.storage import faults, urls
from modelconv.storage.names import (
    RECORD_FILES,
    RECORD_FOLDERS,
    TEMPORARY_PREFIX,
    is_base_name,
)
from modelconv.storage.place import (
    Check,
    Info,
    Node,
    Place,
    Readable,
    Result,
    already_exists,
    no_check,
)
from modelconv.storage.remote.backend import Backend
from modelconv.storage.remote.ranges import RangedFile

# The seconds before each further try. The first is for a connection that has idled too long.
PAUSES = (0.0, 0.5, 1.5, 4.0)


@dataclass(frozen=True)
class RemotePlace(Place):
    """A place behind a URL. Whatever the store:

    - Absence is told only if the store says so, and all else is an error.
    - A fault that may pass is tried again, on a new connection.
    - A read gives one version of a file, whole. A download moves each byte once.
    - A file never takes the name of a folder.
    """

    url: str = field(repr=False)
    backend: Backend
    path: str = field(repr=False)
    label: str
    # Its name below `url`.
    below: str = ""

    def __post_init__(self) -> None:
        vars(self).update(
            {x: getattr(self.backend, x) for x in ("read_only", "can_list", "is_shared")}
        )

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> Self:
        if not name:
            return self
        path, below = self.backend.join(self.path, name), posixpath.join(self.below, name)
        return replace(self, path=path, label=_joined(self.label, name), below=below)

    @property
    def name(self) -> str:
        name = self.backend.split(self.path)[1].partition("?")[0]
        return name if is_base_name(name) else "model"

    def beside(self, name: str) -> Self:
        first, colons, rest = self.label.partition("::")
        label = f"{first.rpartition('/')[0]}/{colons}{rest}"
        folder, below = self.backend.split(self.path)[0], posixpath.join(self.below, "..")
        return replace(self, path=folder, label=label, below=below) / name

    def name_of(self, location: str) -> str:
        return urls.name_below(self.url, location)

    def holds(self, locations: Iterable[str], *, as_folder: bool = False) -> bool:
        return any(urls.overlap(location, self.url, self.below) for location in locations)

    def each(self, request: Callable[[Self], Result], names: Sequence[str]) -> dict[str, Result]:
        with ThreadPoolExecutor(self.backend.parallel) as threads:
            results = threads.map(request, [self / name for name in names])
            return dict(zip(names, results, strict=True))

    def _attempt(
        self, verb: str, action: Callable[[], Result], progress: Callable[[], int] = int
    ) -> Result:
        """Tries that get further than all before them do not count."""
        # The clients of buckets try each request again by themselves.
        allowed = PAUSES[:1] if self.backend.is_bucket else PAUSES
        pauses, furthest = list(allowed), 0
        with faults.reaching(self.url, verb, self.label):
            while True:
                with self.backend.turn:
                    try:
                        return action()
                    except Exception as error:
                        if not faults.may_pass(error):
                            raise
                        self.backend.hang_up()
                        if progress() > furthest:
                            pauses, furthest = list(allowed), progress()
                        if not pauses:
                            raise
                    except BaseException:  # its answer would be taken for that of the next
                        self.backend.hang_up()
                        raise
                time.sleep(pauses.pop(0))

    def info(self, verb: str = "read") -> Info | None:
        return self._attempt(verb, lambda: self.backend.stat(self.path))

    def children(self) -> dict[str, Info]:
        def listing() -> dict[str, Info]:
            try:
                return self.backend.children(self.path)
            except Exception as error:
                if not self.can_list:  # a web server that hides its folders denies them
                    is_absent = faults.is_absence(error) or faults.is_denial(error)
                else:
                    info = None if faults.may_pass(error) else self.backend.stat(self.path)
                    is_absent = not faults.may_pass(error) and not (info and info.is_folder)
                if not is_absent:
                    raise
            return {}

        return self._attempt("list", listing)

    def _copy_into(self, file: IO[bytes]) -> None:
        """Fill an empty file. A transfer that breaks off goes on, if the version is the same."""
        begun: Info | None = None

        def transfer() -> None:
            nonlocal begun
            while True:
                start = file.tell() if begun and begun.version else 0
                with self.backend.get(self.path, start, None) as reply:
                    if reply.start and (reply.start != start or not _is_same(reply.info, begun)):
                        begun = None
                        continue
                    begun = reply.info
                    file.seek(reply.start)
                    file.truncate()
                    for piece in reply.pieces:
                        file.write(piece)
                if reply.info.size not in (None, file.tell()):
                    raise EOFError(f"{file.tell():,} of its {reply.info.size:,} bytes have come")
                return file.flush()

        self._attempt("read", transfer, file.tell)

    def fetch(self, names: Iterable[str], scratch: Path) -> Path:
        for name in names:
            with faults.reaching(self.url, "read", str(self / name)):
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                with open(scratch / name, "wb") as file:
                    (self / name)._copy_into(file)
        return scratch

    @contextmanager
    def as_local(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
            copy = Path(scratch, self.name)
            if is_folder := self.is_folder():
                copy.mkdir()
            yield self.fetch(self.files() if is_folder else [""], copy)

    @contextmanager
    def as_source(self, *, in_parts: bool) -> Iterator[Readable]:
        if in_parts and (info := self.info()) and info.has_ranges and not info.is_folder:
            with self.open(in_parts=True) as file:
                if file.read(2) == b"PK":
                    file.seek(0)
                    yield Readable(file)
                    return
        with self.as_local() as copy:
            is_bare = copy.is_file() and identify(copy).kind is Kind.DESCRIPTOR
            yield Readable(copy, list(self._fetch_records(copy)) if is_bare else ())

    def _fetch_records(self, descriptor: Path) -> Iterator[str]:
        """Fetch what lies beside a bare descriptor, wherever the reader may look for it."""
        files = {descriptor.stem + ".zip", *RECORD_FILES}
        for name in {*files, descriptor.stem, *RECORD_FOLDERS} - {descriptor.name}:
            place = self.beside(name)
            with suppress(faults.Denied):  # a store that hides its folders denies what it lacks
                is_file = name in files and (info := place.info()) and not info.is_folder
                if found := [""] if is_file else [] if name in files else list(place.files()):
                    place.fetch(found, descriptor.with_name(name))
                    yield _joined(urls.direct(self.url), place.below)

    @contextmanager
    def open(self, *, in_parts: bool = False) -> Iterator[BinaryIO]:
        info = self.info() if in_parts else None
        if info and info.size and info.has_ranges:
            yield RangedFile(self.label, info.size, partial(self._part, info))  # type: ignore[misc]
            return
        with tempfile.TemporaryFile() as file:
            self._copy_into(file)
            file.seek(0)
            yield file

    def _part(self, opened: Info, start: int, stop: int) -> bytes:
        def transfer() -> bytes | None:
            with self.backend.get(self.path, start, stop) as reply:
                if not _is_same(reply.info, opened):
                    return None
                if reply.start != start:
                    raise OSError("the server has stopped sending parts of it")
                data = b"".join(reply.pieces)
            if len(data) < stop - start:
                raise EOFError(f"{len(data):,} of {stop - start:,} bytes have come")
            return data

        data = self._attempt("read", transfer)
        if data is None:
            raise changed(self.label)
        return data

    def put(self, staged: Path, check: Check = no_check, *, replaces: bool = True) -> None:
        def check_all() -> None:
            check()
            if not replaces and self.info("write"):
                raise already_exists(self)

        self._upload(staged, check_all)

    def _upload(self, local: Path, check: Check) -> None:
        """`check` is called as late as can be."""
        self.check_writable()
        backend, info = self.backend, None
        with suppress(faults.Denied):  # the right to write may be the only one
            info = self.info("write")
        if info and info.is_folder:
            raise OutputError("it is a folder, and the output is a file", file=self.label)
        if backend.is_bucket:
            return self._attempt("write", lambda: backend.send(local, self.path, check))
        size = local.stat().st_size
        temporary = self.beside(f"{TEMPORARY_PREFIX}-{os.urandom(8).hex()}")
        is_begun = False

        def has_arrived() -> bool:
            info = backend.stat(temporary.path)
            return info is not None and info.size in (size, None)

        def transfer() -> None:
            nonlocal is_begun
            if not (is_begun and has_arrived()):
                is_begun = True
                backend.make_folder(backend.split(self.path)[0])
                backend.send(local, temporary.path, check)
                if not has_arrived():
                    raise EOFError("the server has not kept all of it")
            check()
            backend.rename(temporary.path, self.path)

        try:
            check()
            self._attempt("write", transfer)
        except BaseException:
            with suppress(Exception), backend.turn:
                backend.remove(temporary.path)
            raise

    def create(self, data: bytes) -> None:
        self.check_writable()
        if not self._attempt("write", lambda: self.backend.create(self.path, data)):
            super().create(data)

    def remove(self) -> None:
        def remove() -> None:
            try:
                self.backend.remove(self.path)
            except Exception as error:
                if faults.may_pass(error) or self.backend.stat(self.path) is not None:
                    raise

        self.check_writable()
        self._attempt("write", remove)

    def remove_if_empty(self) -> None:
        with suppress(ModelConvError):
            self._attempt("write", lambda: self.backend.remove_folder(self.path))

    def remove_temporaries(self) -> None:
        for name, info in ({} if self.backend.is_bucket else self.walk()).items():
            if posixpath.basename(name).startswith(TEMPORARY_PREFIX) and info.node is Node.FILE:
                (self / name).remove()


def _joined(url: str, name: str) -> str:
    first, colons, rest = url.partition("::")
    return f"{first if first.endswith('/') else first + '/'}{name}{colons}{rest}"


def _is_same(info: Info, other: Info | None) -> bool:
    return other is not None and (info.size, info.version) == (other.size, other.version)
