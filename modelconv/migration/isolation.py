"""Calls made in child processes, so that a crash or a hang costs one call and no executor.

An executor cannot stop a task, and most break for good when a worker dies. So its task only
hands the call to a child, which is kept for the next call, and watches the clock.
"""

import atexit
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from modelconv.errors import ModelConvError

Result = TypeVar("Result")

# On a cluster nobody tells a worker that the migration is over.
_IDLE_SECONDS = 30.0
_START_SECONDS = 300.0


class WorkerLostError(ModelConvError):
    """The child died or was stopped. The text says how."""


class WorkerTimeoutError(WorkerLostError):
    pass


def _timer(seconds: float, action: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), action)
    timer.daemon = True
    timer.start()
    return timer


class _Child:
    def __init__(self) -> None:
        # Each job is one core's work, and must import what its parent would.
        environment = {"OMP_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        assert self.process.stdin and self.process.stdout
        self.pipes: tuple[IO[bytes], IO[bytes]] = (self.process.stdin, self.process.stdout)
        self.idle_timer: threading.Timer | None = None
        self._has_started = False

    def call(self, request: bytes, timeout: float | None) -> Any:
        if not self._has_started:  # the time to start up is not the file's
            self._exchange(b"", _START_SECONDS)
            self._has_started = True
        return self._exchange(request, timeout)

    def _exchange(self, request: bytes, timeout: float | None) -> Any:
        requests, replies = self.pipes
        overdue = threading.Event()

        def expire() -> None:
            overdue.set()
            self.process.kill()

        timer = _timer(timeout, expire) if timeout else None
        try:
            requests.write(request)
            requests.flush()
            return pickle.load(replies)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            if overdue.is_set():
                cause = f"timed out: it was stopped after {timeout:g} seconds"
                raise WorkerTimeoutError(cause, "Give it more time with --timeout.") from None
            cause = _describe_death(self.process.returncode)
            raise WorkerLostError(cause, "If memory ran out, use fewer --jobs.") from None
        finally:
            if timer:
                timer.cancel()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in self.pipes:
            with suppress(OSError):
                pipe.close()


def _describe_death(status: int) -> str:
    if status >= 0:
        return f"its worker exited with status {status}"
    with suppress(ValueError):
        return f"its worker was killed by {signal.Signals(-status).name}"
    return f"its worker was killed by signal {-status}"


class _Children:
    """The child processes that one migration has in this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self.all: set[_Child] = set()
        self._is_closed = False

    @contextmanager
    def borrow(self) -> Iterator[_Child]:
        with self._lock:
            if self._is_closed:
                raise WorkerLostError("the migration was stopped")
            child = self._idle.pop() if self._idle else _Child()
            self.all.add(child)
        if child.idle_timer:
            child.idle_timer.cancel()
        try:
            yield child
        except BaseException:
            self._discard(child)
            raise
        with self._lock:
            self._idle.append(child)
            child.idle_timer = _timer(_IDLE_SECONDS, lambda: self._retire(child))

    def _discard(self, child: _Child) -> None:
        with self._lock:
            self.all.discard(child)
        child.stop()

    def _retire(self, child: _Child) -> None:
        with self._lock:
            if child not in self._idle:
                return
            self._idle.remove(child)
        self._discard(child)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            children = list(self.all)
        for child in children:
            child.process.kill()
            child.process.wait()
            self._retire(child)


_groups: dict[str, _Children] = {}


def call(
    group: str,
    function: Callable[..., Result],
    *arguments: object,
    timeout: float | None = None,
    scratch: Path | None = None,
) -> Result:
    """Run a function that raises nothing in a child of `group`, then remove `scratch`."""
    request = pickle.dumps((scratch, pickle.dumps((function, arguments))))
    try:
        with _groups.setdefault(group, _Children()).borrow() as child:
            result: Result = child.call(request, timeout)
            return result
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


def close(group: str) -> None:
    """Kill the children that `group` has in this process, and let it start no more."""
    _groups.setdefault(group, _Children()).close()


@atexit.register
def _close_all() -> None:
    for group in list(_groups):
        close(group)


def _forget_in_fork() -> None:
    # A child ends when its pipe does, so a forked copy of the parent must not keep that open.
    for children in _groups.values():
        for child in children.all:
            for pipe in child.pipes:
                with suppress(OSError, ValueError), open(os.devnull, "r+b") as nothing:
                    os.dup2(nothing.fileno(), pipe.fileno())
    _groups.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_fork)


def serve() -> None:
    """The child's side. It ends the moment its parent does, even in the middle of a call."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not end up among the replies
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        scratch = None
        try:
            while True:
                scratch, request = pickle.load(requests)
                calls.put(request)
        finally:
            if scratch:
                # The call still runs. Moved first, no half of its work can be published.
                with suppress(OSError):
                    shutil.rmtree(scratch.rename(f"{scratch}-dropped"))
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    result = None
    try:
        while True:
            pickle.dump(result, replies)
            replies.flush()
            function, arguments = pickle.loads(calls.get())
            result = function(*arguments)
    finally:
        os._exit(1)
