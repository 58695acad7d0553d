"""Looks into the zips of today's torch as data, where loading them would run code."""

from __future__ import annotations

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from modelconv.limits import MIB
from modelconv.model import DType
from modelconv.text import printable

_STORAGE_FOLDERS = ("data/", "constants/")
# torch.export's schema counts them from 1, and has no quantized ones.
_EXPORTED_DTYPES = {x.code + 1: x for x in DType if x.code <= DType.bool.code}
_EXPORTED_DTYPES[13] = DType.bfloat16


def same_code(converted: Path, reference: Path) -> bool:
    return _changed_records(converted, reference, ("code/",)) == []


def changed_storages(converted: Path, reference: Path) -> list[str]:
    return [
        f"record '{printable(name)}', a constant or an attribute, has other values"
        for name in _changed_records(converted, reference, _STORAGE_FOLDERS) or ()
    ]


def _changed_records(
    converted: Path, reference: Path, folders: tuple[str, ...]
) -> list[str] | None:
    """None if the zips list other names, where a second record could stand in for a sound one."""
    with zipfile.ZipFile(converted) as ours, zipfile.ZipFile(reference) as theirs:
        if ours.namelist() != theirs.namelist():
            return None
        keys = {
            x: key for x in theirs.namelist() if (key := x.partition("/")[2]).startswith(folders)
        }
        return [key for name, key in keys.items() if not _same_record(ours, theirs, name)]


def _same_record(ours: zipfile.ZipFile, theirs: zipfile.ZipFile, name: str) -> bool:
    if ours.getinfo(name).file_size == theirs.getinfo(name).file_size:
        with suppress(zipfile.BadZipFile), ours.open(name) as left, theirs.open(name) as right:
            pieces = iter(lambda: left.read(MIB), b"")
            return all(piece == right.read(MIB) for piece in pieces)
    return False


def exported_weights(path: Path) -> dict[str, torch.Tensor] | None:
    """The state_dict of a .pt2 file, or None if only unpickling can tell it."""
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0] + "/data/weights/"
        if folder + "model_weights_config.json" not in archive.namelist():
            return None
        entries = json.loads(archive.read(folder + "model_weights_config.json"))["config"]
        if any(entry["use_pickle"] for entry in entries.values()):
            return None
        records = {entry["path_name"] for entry in entries.values()}
        storages = {name: bytearray(archive.read(folder + name)) for name in records}
    return {
        key: _exported_view(storages[entry["path_name"]], entry["tensor_meta"])
        for key, entry in entries.items()
    }


def _exported_view(data: bytearray, meta: dict[str, Any]) -> torch.Tensor:
    dtype = getattr(torch, _EXPORTED_DTYPES[meta["dtype"]].name)
    shape, strides = ([size["as_int"] for size in meta[name]] for name in ("sizes", "strides"))
    elements = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return elements.as_strided(shape, strides, meta["storage_offset"]["as_int"])
