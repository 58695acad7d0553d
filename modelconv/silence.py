"""Ignoring the warnings of one thread.

`warnings.catch_warnings` swaps the filters of the whole process. It silences every other thread,
and two threads that overlap in it can leave the wrong filters in place for good.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _Pattern(threading.local):
    """A filter's pattern for messages, which matches nothing unless a thread sets `match`."""

    match: Callable[[str], object] = frozenset[str]().__contains__


@contextmanager
def warnings_ignored() -> Iterator[None]:
    pattern = _Pattern()
    pattern.match = re.compile("").match
    entry = ("ignore", pattern, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        del pattern.match  # another thread may have copied the filters
        with suppress(ValueError):  # or reset them
            filters.remove(entry)
