"""A file or folder on a store, with the same guarantees on every store."""

from __future__ import annotations

import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, TypeVar

from modelconv.api.remote import faults
from modelconv.api.remote.backend import Backend, Info
from modelconv.api.remote.names import TEMPORARY_PREFIX, is_plain_name
from modelconv.api.remote.ranges import RangedFile
from modelconv.errors import ModelConvError, OutputError, UnsafeError
from modelconv.readers.damage import changed

Result = TypeVar("Result")

# The seconds before each further try. The first is for a connection that has idled too long.
PAUSES = (0.0, 0.5, 1.5, 4.0)


def _no_check() -> None:
    pass


@dataclass(frozen=True)
class Place:
    """On any store:

    - A name is literal. Absence is told only if the store says so, and all else is an error.
    - A fault that may pass is tried again, on a new connection.
    - A read gives one version of a file, whole. A download moves each byte once.
    - A write gives a file its name only when it is whole, and never takes a folder's.
    - An error is a `ModelConvError` that names the place and none of its URL's secrets.
    """

    backend: Backend
    path: str = field(repr=False)
    url: str = field(repr=False)
    # For messages.
    label: str

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> Place:
        if not name:
            return self
        first, colons, rest = self.label.partition("::")
        label = f"{first if first.endswith('/') else first + '/'}{name}{colons}{rest}"
        return replace(self, path=self.backend.join(self.path, name), label=label)

    @property
    def parent(self) -> Place:
        first, colons, rest = self.label.partition("::")
        label = f"{first.rpartition('/')[0]}/{colons}{rest}"
        return replace(self, path=self.backend.split(self.path)[0], label=label)

    @property
    def name(self) -> str:
        """Its last name, if a local file can have that."""
        name = self.backend.split(self.path)[1].partition("?")[0]
        return name if is_plain_name(name) and "/" not in name else "model"

    def name_in(self, folder: Place) -> str:
        """Its name below `folder`, or "" if it lies elsewhere."""
        prefix = folder.backend.join(folder.path, "")
        is_below = self.backend is folder.backend and self.path.startswith(prefix)
        return self.path.removeprefix(prefix) if is_below else ""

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
        """None where there is nothing."""
        return self._attempt(verb, lambda: self.backend.stat(self.path))

    def is_folder(self) -> bool:
        return self.backend.can_list and bool((info := self.info()) and info.is_folder)

    def is_file(self) -> bool:
        return bool((info := self.info()) and not info.is_folder)

    @contextmanager
    def _unless_hidden(self) -> Iterator[None]:
        """A web server that hides its folders denies what it lacks, too."""
        try:
            yield
        except Exception as error:
            if self.backend.can_list or not (faults.is_absence(error) or faults.is_denial(error)):
                raise

    def walk(self) -> dict[str, Info | ModelConvError]:
        """Each file below this folder, and each folder that cannot be listed, with the error."""
        found: dict[str, Info | ModelConvError] = {}
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            try:
                children = (self / folder)._children()
            except ModelConvError as error:
                if not folder:
                    raise
                found[folder] = error
                continue
            for name, info in children.items():
                name = f"{folder}/{name}" if folder else name
                if not is_plain_name(name):
                    found[name] = UnsafeError(f"the key {name!r} leads out of its folder")
                elif info.is_folder:
                    waiting.append(name)
                else:
                    found[name] = info
        return found

    def _children(self) -> dict[str, Info]:
        def listing() -> dict[str, Info]:
            try:
                with self._unless_hidden():
                    return self.backend.children(self.path)
            except Exception as error:
                if faults.may_pass(error) or not self.backend.can_list:
                    raise
                if (info := self.backend.stat(self.path)) and info.is_folder:
                    raise
            return {}

        return self._attempt("list", listing)

    def files(self) -> list[str]:
        """The names of all the files below this folder, or an error."""
        found = self.walk()
        for error in found.values():
            if isinstance(error, ModelConvError):
                raise error
        return list(found)

    def copy_into(self, file: IO[bytes]) -> None:
        """Fill an empty file. A transfer that breaks off goes on, if the version is the same."""
        begun: Info | None = None

        def transfer() -> None:
            nonlocal begun
            while True:
                start = file.tell() if begun and begun.version else 0
                with self.backend.get(self.path, start, None) as reply:
                    if reply.start and (reply.start != start or not reply.info.is_same(begun)):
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

    def download(self, local: Path) -> None:
        with faults.reaching(self.url, "read", self.label):
            local.parent.mkdir(parents=True, exist_ok=True)
            with open(local, "wb") as file:
                self.copy_into(file)

    def read(self) -> bytes | None:
        """All of a small file, or None where there is none."""
        try:
            self.copy_into(file := io.BytesIO())
        except ModelConvError:
            if self.info() is None:
                return None
            raise
        return file.getvalue()

    @contextmanager
    def open(self, *, in_parts: bool = False) -> Iterator[BinaryIO]:
        """A seekable file. `in_parts` is for those who read little of it."""
        info = self.info() if in_parts else None
        if info and info.size and info.has_ranges:
            yield RangedFile(self.label, info.size, partial(self._part, info))  # type: ignore[misc]
            return
        with tempfile.TemporaryFile() as file:
            self.copy_into(file)
            file.seek(0)
            yield file

    def _part(self, opened: Info, start: int, stop: int) -> bytes:
        def transfer() -> bytes | None:
            with self.backend.get(self.path, start, stop) as reply:
                if not reply.info.is_same(opened):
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

    def check_writable(self) -> None:
        if self.backend.read_only:
            raise OutputError(self.backend.read_only, "Write somewhere else.", self.label)

    def upload(self, local: Path, check: Callable[[], None] = _no_check) -> None:
        """Write this file. `check` may raise to stop that, and is called as late as can be."""
        self.check_writable()
        backend, info = self.backend, None
        with suppress(faults.Denied):  # the right to write may be the only one
            info = self.info("write")
        if info and info.is_folder:
            raise OutputError("it is a folder, and the output is a file", file=self.label)
        if backend.is_bucket:
            return self._attempt("write", lambda: backend.send(local, self.path, check))
        folder, size = self.parent, local.stat().st_size
        temporary = folder / f"{TEMPORARY_PREFIX}-{os.urandom(8).hex()}"
        is_begun = False

        def has_arrived() -> bool:
            info = backend.stat(temporary.path)
            return info is not None and info.size in (size, None)

        def transfer() -> None:
            nonlocal is_begun
            if not (is_begun and has_arrived()):
                is_begun = True
                backend.make_folder(folder.path)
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

    def write(self, data: bytes) -> None:
        with tempfile.TemporaryDirectory(prefix="modelconv-") as scratch:
            Path(scratch, "data").write_bytes(data)
            self.upload(Path(scratch, "data"))

    def create(self, data: bytes) -> None:
        """Write this file unless it exists. Only a bucket does that in one step, so read it."""
        self.check_writable()
        is_done = self._attempt("write", lambda: self.backend.create(self.path, data))
        if not is_done and self.info("write") is None:
            self.write(data)

    def remove(self) -> None:
        """Remove this file, if there is one."""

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
