"""An executor on a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from modelconv.errors import ModelConvError, OptionError


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise OptionError("a scheduler needs Dask", "Install modelconv's extra `dask`.") from error
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        advice = "Check the address, and that `dask scheduler` runs there."
        raise ModelConvError(f"cannot reach the scheduler: {error}", advice, address) from error
    with client:
        # A task writes files, so Dask must never take two equal calls for one.
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
