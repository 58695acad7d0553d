"""--names-from: name a message's tensors after a state_dict or safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from modelconv import limits
from modelconv.errors import DamagedError, ModelConvError, OptionError
from modelconv.model import Storage, Tensor
from modelconv.readers import layout, sniffing
from modelconv.readers.blob import Blob, open_blob
from modelconv.readers.damage import FETCH_AGAIN
from modelconv.readers.datapkl.tensors import TENSOR_GLOBALS, StorageTable
from modelconv.readers.pysyft.kinds import TORCH_SAVE_MAGIC
from modelconv.readers.pysyft.tensors import Entry
from modelconv.readers.pysyft.torch_save import read_description
from modelconv.readers.unpickler import unpickle
from modelconv.readers.zip_records import ZipRecords

Shape = tuple[int, ...]

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_LENGTH_BYTES = 8
_GIVE_STATE_DICT = (
    "Give what torch.save(model.state_dict(), path) writes for the same architecture."
)


@dataclass(frozen=True)
class Names:
    file: str
    shapes: dict[str, Shape]
    # The safetensors package sorts the keys, which loses the order of the model.
    is_sorted: bool = False


def read_names(path: Path) -> Names:
    """The keys and shapes in a state_dict or safetensors file. No tensor data is read."""
    try:
        with open_blob(path) as blob:
            names = _names_in(blob, str(path))
        limits.require(len(names.shapes), limits.MAX_TENSORS, "the number of tensors")
        for key in names.shapes:
            limits.require(len(key), limits.MAX_KEY_CHARACTERS, "the length of a key")
            limits.require(key.count("."), limits.MAX_MODULE_DEPTH, "the nesting of modules")
    except ModelConvError as error:
        raise type(error)(f"--names-from {path}: {error.cause}", _GIVE_STATE_DICT) from error
    return names


def _names_in(blob: Blob, file: str) -> Names:
    head = blob.read(0, sniffing.HEAD_BYTES)
    storages = StorageTable(lambda key, nbytes: Storage(key, nbytes, lambda: iter(())))
    if sniffing.looks_like_zip(head):
        records = layout.archive_root(ZipRecords.open(blob), "zip")
        if "data.pkl" not in records or "constants.pkl" in records:
            raise OptionError("this is an archive of TorchScript, not a state_dict")
        data = records.read("data.pkl", limits.MAX_PICKLE_BYTES)
        value, _ = unpickle(data, "data.pkl", TENSOR_GLOBALS, persistent_load=storages.load)
    elif head[_LENGTH_BYTES : _LENGTH_BYTES + 1] == b"{":
        return _safetensors_names(blob, file)
    elif head.startswith(TORCH_SAVE_MAGIC):
        value, _ = read_description(blob.read(0, limits.MAX_PICKLE_BYTES), "the file", storages)
    else:
        raise OptionError("this is neither a state_dict nor a safetensors file")
    if not isinstance(value, dict):
        raise OptionError("this holds no dict")
    for key, tensor in value.items():
        if not isinstance(key, str) or not isinstance(tensor, Tensor):
            raise OptionError(f"its entry {str(key)[:80]!r} is no plain tensor under a name")
    # A layer has its weight first. With a bias before it, the dict has been through safetensors.
    biases = (key.removesuffix("bias") for key in value if key.endswith("bias"))
    is_sorted = list(value) == sorted(value) and any(f"{x}weight" in value for x in biases)
    return Names(file, {key: tensor.shape for key, tensor in value.items()}, is_sorted)


def _safetensors_names(blob: Blob, file: str) -> Names:
    length = int.from_bytes(blob.read(0, _LENGTH_BYTES), "little")
    limits.require(length, limits.MAX_NAMES_HEADER_BYTES, "the size of its safetensors header")
    try:
        header: dict[str, Any] = json.loads(blob.read(_LENGTH_BYTES, length))
        header.pop("__metadata__", None)
        shapes = {key: tuple(map(int, entry["shape"])) for key, entry in header.items()}
        runs = [list(run) for _, run in groupby(header, lambda key: header[key]["dtype"])]
        "".join(header).encode()
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise DamagedError("its safetensors header is broken", FETCH_AGAIN) from error
    return Names(file, shapes, is_sorted=all(run == sorted(run) for run in runs))


def named(entries: Sequence[Entry], names: Names) -> tuple[list[Entry], list[str]]:
    """The entries under their new keys, and warnings."""
    keys, warnings = list(names.shapes), []
    trained = [key for key in keys if key.rpartition(".")[2] not in _STATISTICS]
    # A State is most often made from model.parameters().
    if len(keys) > len(entries) == len(trained):
        warnings.append(
            f"the file has no tensors for the {len(keys) - len(trained)} running statistics"
            f" in {names.file}; load the result with strict=False"
        )
        keys = trained
    if len(keys) != len(entries):
        raise OptionError(
            f"it holds {len(entries)} tensors, and --names-from {names.file} has {len(keys)}",
            _GIVE_STATE_DICT,
        )
    if names.is_sorted:
        keys = _matched_by_shape(keys, entries, names)
    for entry, key in zip(entries, keys, strict=True):
        if not entry.is_lost and entry.tensor.shape != names.shapes[key]:
            raise OptionError(
                f"tensor {entry.key} has the shape {list(entry.tensor.shape)}, and {key}"
                f" in --names-from {names.file} has {list(names.shapes[key])}",
                _GIVE_STATE_DICT,
            )
    return [replace(entry, key=key) for entry, key in zip(entries, keys, strict=True)], warnings


def _matched_by_shape(keys: list[str], entries: Sequence[Entry], names: Names) -> list[str]:
    by_shape = {names.shapes[key]: key for key in keys}
    if len(by_shape) < len(keys):
        raise OptionError(
            f"--names-from {names.file} has its keys sorted and some shapes twice, so it does not"
            " show which tensor has which key",
            _GIVE_STATE_DICT,
        )
    shapes = [entry.tensor.shape for entry in entries]
    return [by_shape[shape] for shape in shapes] if sorted(by_shape) == sorted(shapes) else keys
