"""Keeping Python's collector of cycles out of work that makes many small, lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Each full collection walks all of torch's objects, which can take longer than compiling."""
    was_enabled = gc.isenabled()
    if was_enabled:  # or this could outlast the pause of another thread, and never end
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
