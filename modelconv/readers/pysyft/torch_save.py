"""The stream that torch.save wrote before it used a zip (the serializer TORCH).

It is five pickles (a magic number, a version, facts about the machine, the value, and the keys
of its storages), and then each storage as a count of elements and their bytes.
"""

from typing import Any

from modelconv.model import Storage
from modelconv.readers.damage import damaged
from modelconv.readers.datapkl.tensors import TENSOR_GLOBALS, StorageTable
from modelconv.readers.unpickler import unpickle
from modelconv.readers.views import Unusable

_PREAMBLE = (0x1950A86A20F9469CFC6C, 1001)
_COUNT_BYTES = 8


def read_description(data: bytes, what: str, storages: StorageTable) -> tuple[Any, int]:
    """The saved value, and the position after it. No byte of a storage is needed."""
    position = 0
    for wanted in _PREAMBLE:
        found, position = unpickle(data, what, {}, start=position)
        if found != wanted:
            raise damaged(f"{what} is no torch.save stream")
    _machine, position = unpickle(data, what, {}, start=position)
    return unpickle(data, what, TENSOR_GLOBALS, start=position, persistent_load=storages.load)


def read_torch_save(data: bytes, what: str) -> object:
    sizes: dict[str, int] = {}
    contents: dict[str, memoryview] = {}

    def promise(key: str, nbytes: int) -> Storage:
        sizes[key] = nbytes
        return Storage(what, nbytes, lambda: iter((contents[key],)))

    storages = StorageTable(promise)
    value, position = read_description(data, what, storages)
    keys, position = unpickle(data, what, {}, start=position)
    if not isinstance(keys, list) or any(type(key) is not str for key in keys):
        raise damaged(f"{what} has no list of its storages")
    if isinstance(value, Unusable):
        raise value.error(what)
    dtypes = storages.dtypes
    if sorted(keys) != sorted(dtypes):
        raise damaged(f"{what} lists other storages than it uses")
    for key in keys:
        start = position + _COUNT_BYTES
        nbytes = int.from_bytes(data[position:start], "little") * dtypes[key].itemsize
        position = start + nbytes
        if nbytes != sizes[key] or position > len(data):
            raise damaged(f"{what} has a storage that is short, or of another size than it says")
        contents[key] = memoryview(data)[start:position]
    return value
