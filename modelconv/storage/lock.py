"""One run at a time on a destination. A run that was killed never keeps the next one out."""

import hashlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from modelconv.errors import ModelConvError, OutputError
from modelconv.storage.faults import reaching
from modelconv.storage.names import TEMPORARY_PREFIX
from modelconv.storage.place import Place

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


def _busy(store: Place, advice: str = "Wait for it to end.") -> OutputError:
    return OutputError("another migration is writing here", advice, str(store))


class Lock:
    """The lock of a local folder, which cannot be lost.

    No executor can stop a task that has begun. So a task publishes only with a permit, which it
    looks up in NEW at the last moment, and which ends with the lock or sooner.
    """

    def __init__(self, store: Place) -> None:
        self._store = store
        self._permit = os.urandom(16).hex()

    def check(self) -> None:
        """Raise if the lock has been lost."""

    def permit(self) -> str:
        with reaching(self._store.url, "write"):
            (self._store / TEMPORARY_PREFIX / self._permit).write(b"")
        return self._permit

    def revoke(self) -> None:
        """End the permits given so far."""
        ended, self._permit = self._permit, os.urandom(16).hex()
        self._withdraw(ended)
        # A task that has just found its permit good is left with nothing to rename.
        self._store.remove_temporaries()

    def _withdraw(self, permit: str) -> None:
        with suppress(OSError):
            (self._store / TEMPORARY_PREFIX / permit).remove()


def check_permit(store: Place, permit: str) -> None:
    if store.lock_file(LOCK_NAME):
        is_good = bool(permit and (store / TEMPORARY_PREFIX / permit).info())
    else:
        terms = _read_lease(store)
        is_good = terms is not None and terms.permit == permit and terms.expires > time.time()
    if not is_good:
        advice = "If the run goes on, its workers do not see the same NEW."
        raise OutputError("it was not published, since its run holds no lock on NEW", advice)


@contextmanager
def locked(store: Place) -> Iterator[Lock]:
    if path := store.lock_file(LOCK_NAME):
        with _locked_file(path, store):
            try:
                yield Lock(store)
            finally:
                store.remove_temporaries()  # the permits are among them
        return
    key = hashlib.sha256(os.fsencode(f"{Path.home()} {store}")).hexdigest()[:32]
    with _locked_file(Path(tempfile.gettempdir(), f"modelconv-{key}.lock"), store) as descriptor:
        # A token left in a file that we could lock is that of a dead run of this machine.
        dead_token = os.read(descriptor, 64).decode(errors="replace")
        lease = _Lease(store)
        lease.clear(dead_token)
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, lease.token.encode())
        with lease.held():
            yield lease


@contextmanager
def _locked_file(path: Path, store: Place) -> Iterator[int]:
    with reaching(store.url, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    _descriptors.add(descriptor)
    try:
        with reaching(store.url, "lock"):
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


class _Terms(NamedTuple):
    token: str
    expires: float
    permit: str


def _read_lease(store: Place) -> _Terms | None:
    if (data := (store / LOCK_NAME).read()) is None:
        return None
    try:
        lease = json.loads(data)
        return _Terms(str(lease["token"]), float(lease["expires"]), str(lease.get("permit")))
    except (ValueError, KeyError, TypeError):
        return _Terms("", 0.0, "")


class _Lease(Lock):
    """A server has no locks: a file names the holder, who renews it while it lives."""

    def __init__(self, store: Place) -> None:
        super().__init__(store)
        self.token = os.urandom(16).hex()
        self._place = store / LOCK_NAME
        self._is_lost = False
        # Else a renewal that is under way could bring back a permit that has ended.
        self._renewing = threading.Lock()

    def _terms(self) -> bytes:
        terms = _Terms(self.token, time.time() + LEASE_SECONDS, self._permit)
        return json.dumps(terms._asdict()).encode()

    def _is_ours(self) -> bool:
        terms = _read_lease(self._store)
        return terms is not None and terms.token == self.token

    def clear(self, dead_token: str) -> None:
        if terms := _read_lease(self._store):
            seconds_left = terms.expires - time.time()
            if terms.token != dead_token and seconds_left > 0:
                advice = f"If it was killed, its lock runs out in {seconds_left:.0f} seconds."
                raise _busy(self._store, advice)
            self._place.remove()

    def check(self) -> None:
        if self._is_lost:
            raise _busy(self._store, "It took over when this run could not renew its lock.")

    def permit(self) -> str:
        return self._permit

    def _withdraw(self, permit: str) -> None:
        self._renew()
        self.check()

    def _renew(self) -> None:
        with self._renewing:
            self._is_lost = self._is_lost or not self._is_ours()
            if not self._is_lost:
                self._place.write(self._terms())

    def _renew_until(self, stop: threading.Event) -> None:
        while not self._is_lost and not stop.wait(LEASE_SECONDS / 4):
            with suppress(ModelConvError):  # the next try is still in time
                self._renew()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._place.create(self._terms())
        if not self._is_ours():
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
                    self._place.remove()
