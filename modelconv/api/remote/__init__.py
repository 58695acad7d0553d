"""Sources and destinations that are URLs. No other code calls fsspec, and none imports it early.

`Place` states what holds on every store, and `tests/api/remote/test_contract.py` checks it on each.
The back ends get there with the few calls of fsspec that take a path literally and hide no error.
Its `walk`, `exists`, `isdir` and `isfile` take any failure for absence, and its `mv`, `put`, `get`
and `rm` take a path for a pattern.
"""

from modelconv.api.remote.connections import locate
from modelconv.api.remote.copies import local_copy, local_source, publish
from modelconv.api.remote.faults import reaching
from modelconv.api.remote.names import (
    RECORD_FILES,
    RECORD_FOLDERS,
    TEMPORARY_PREFIX,
    is_plain_name,
)
from modelconv.api.remote.place import Place
from modelconv.api.remote.urls import direct, is_url, local_path, overlap

__all__ = [
    "RECORD_FILES",
    "RECORD_FOLDERS",
    "TEMPORARY_PREFIX",
    "Place",
    "direct",
    "is_plain_name",
    "is_url",
    "local_copy",
    "local_path",
    "local_source",
    "locate",
    "overlap",
    "publish",
    "reaching",
]
