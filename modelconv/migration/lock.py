"""One run at a time on a destination. A run that was killed never keeps the next one out."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelconv.api import remote
from modelconv.errors import ModelConvError, OutputError
from modelconv.migration.store import LocalStore, RemoteStore, Store

LOCK_NAME = ".modelconv-lock"
LEASE_SECONDS = 60.0

_descriptors: set[int] = set()

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _forget_in_child() -> None:
        # A forked pool worker can outlive its killed parent, and must not keep the lock alive.
        while _descriptors:
            os.close(_descriptors.pop())

    os.register_at_fork(after_in_child=_forget_in_child)


def _busy(store: Store, advice: str = "Wait for it to end.") -> OutputError:
    return OutputError("another migration is writing here", advice, store.location)


@contextmanager
def locked(store: Store) -> Iterator[Callable[[], None]]:
    """Hold the lock. The function that this gives raises if the lock has been lost since."""
    if isinstance(store, LocalStore):
        with _locked_file(store.root / LOCK_NAME, store):
            yield lambda: None
        return
    assert isinstance(store, RemoteStore)
    key = hashlib.sha256(os.fsencode(f"{Path.home()} {store.location}")).hexdigest()[:32]
    with _locked_file(Path(tempfile.gettempdir(), f"modelconv-{key}.lock"), store) as descriptor:
        # A token left in a file that we could lock is that of a dead run of this machine.
        dead_token = os.read(descriptor, 64).decode(errors="replace")
        lease = _Lease(store)
        lease.clear(dead_token)
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, lease.token.encode())
        with lease.held():
            yield lease.check


@contextmanager
def _locked_file(path: Path, store: Store) -> Iterator[int]:
    with remote.reaching(store.location, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    _descriptors.add(descriptor)
    try:
        with remote.reaching(store.location, "lock"):
            try:
                _take(descriptor)
                # The holder removes the file, so the one that we locked may have lost its name.
                is_ours = os.path.samestat(os.fstat(descriptor), os.stat(path))
            except (BlockingIOError, PermissionError, FileNotFoundError):
                is_ours = False
        if not is_ours:
            raise _busy(store)
        try:
            yield descriptor
        finally:
            with suppress(OSError):
                path.unlink()
    finally:
        if descriptor in _descriptors:
            _descriptors.remove(descriptor)
            os.close(descriptor)


class _Lease:
    """A bucket has no locks: an object names the holder, who renews it while it lives."""

    def __init__(self, store: RemoteStore) -> None:
        self.token = os.urandom(16).hex()
        self._store = store
        self._path = store.path(LOCK_NAME)
        self._is_lost = False

    def _read(self) -> tuple[str, float] | None:
        with remote.reaching(self._store.location, "write"):
            try:
                lease = json.loads(self._store.filesystem.cat_file(self._path))
                return str(lease["token"]), float(lease["expires"])
            except FileNotFoundError:
                return None
            except (ValueError, KeyError, TypeError):
                return "", 0.0

    def _write(self, mode: str) -> None:
        lease = json.dumps({"token": self.token, "expires": time.time() + LEASE_SECONDS})
        filesystem = self._store.filesystem
        with remote.reaching(self._store.location, "write"):
            if not remote.is_object_store(filesystem):
                filesystem.makedirs(self._store.path(), exist_ok=True)
            try:
                filesystem.pipe_file(self._path, lease.encode(), mode=mode)
            except FileExistsError:
                raise _busy(self._store) from None

    def _remove(self) -> None:
        with remote.reaching(self._store.location, "write"), suppress(FileNotFoundError):
            self._store.filesystem.rm_file(self._path)

    def _is_ours(self) -> bool:
        lease = self._read()
        return lease is not None and lease[0] == self.token

    def clear(self, dead_token: str) -> None:
        if lease := self._read():
            token, seconds_left = lease[0], lease[1] - time.time()
            if token != dead_token and seconds_left > 0:
                advice = f"If it was killed, its lock runs out in {seconds_left:.0f} seconds."
                raise _busy(self._store, advice)
            self._remove()

    def check(self) -> None:
        if self._is_lost:
            raise _busy(self._store, "It took over when this run could not renew its lock.")

    def _renew_until(self, stop: threading.Event) -> None:
        while not self._is_lost and not stop.wait(LEASE_SECONDS / 4):
            with suppress(ModelConvError):  # the next try is still in time
                self._is_lost = not self._is_ours()
                if not self._is_lost:
                    self._write("overwrite")

    @contextmanager
    def held(self) -> Iterator[None]:
        self._write("create")
        if not self._is_ours():  # not every server has conditional writes
            raise _busy(self._store)
        stop = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(stop,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            stop.set()
            renewer.join()
            with suppress(ModelConvError):  # then it runs out by itself
                if self._is_ours():
                    self._remove()
