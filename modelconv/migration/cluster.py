"""Executors, and where that of Dask is not like a process pool. No other code calls Dask.

Cancelling one of its futures does not stop the task. When the scheduler is lost, it cancels the
futures that it waits for, and never ends one whose result it was fetching.
"""

import logging
import queue
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from modelconv.errors import ModelConvError, OptionError
from modelconv.migration import isolation
from modelconv.redaction import redacted

Result = TypeVar("Result")

_POLL_SECONDS = 0.5
_STOP_SECONDS = 10.0


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise OptionError("a scheduler needs Dask", "Install modelconv's extra `dask`.") from error
    # The command says once that the scheduler is lost. Dask would add a traceback for each retry.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        advice = "Check the address, and that `dask scheduler` runs there."
        raise ModelConvError(
            redacted(f"cannot reach the scheduler: {error}", address), advice, address
        ) from None
    try:
        # A task writes files, so Dask must never take two equal calls for one.
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
    finally:
        with suppress(Exception):
            client.close(timeout=2)  # type: ignore[no-untyped-call]


def _client_of(executor: Executor) -> Any:
    is_dask = type(executor).__module__.startswith("distributed.")
    return getattr(executor, "_client", None) if is_dask else None


def check_alive(executor: Executor) -> None:
    if (client := _client_of(executor)) and client.status != "running":
        raise BrokenExecutor("the connection to the scheduler is lost")


def completed(
    executor: Executor, futures: Collection[Future[Result]]
) -> Iterator[tuple[Future[Result], Result | Exception]]:
    """Each future as it ends, with what its task gave or raised.

    Raises:
        BrokenExecutor: the executor has failed, which is no task's fault.
    """
    ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    for _ in futures:
        future = _next_of(ended, executor)
        try:
            result: Result | Exception = future.result()
        except Exception as error:
            check_alive(executor)
            if isinstance(error, CancelledError):
                raise BrokenExecutor("its tasks were cancelled") from error
            if isinstance(error, BrokenExecutor):
                raise
            result = error
        yield future, result


def _next_of(ended: queue.SimpleQueue[Future[Result]], executor: Executor) -> Future[Result]:
    while True:
        with suppress(queue.Empty):
            return ended.get(timeout=_POLL_SECONDS)
        check_alive(executor)


def stop_tasks(executor: Executor, group: str) -> None:
    """Kill the child processes of `group` on the workers of a cluster that can be reached."""
    client = _client_of(executor)

    def stop() -> None:
        with suppress(Exception):
            client.run(isolation.close, group, on_error="ignore")

    if client and client.status == "running":
        thread = threading.Thread(target=stop, daemon=True)  # a worker may never answer
        thread.start()
        thread.join(_STOP_SECONDS)
