"""Looks into the zips of today's torch as data, where loading them would run code."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

import torch

from modelconv.model import DType
from modelconv.text import printable

_CHUNK_BYTES = 1 << 20
_STORAGE_FOLDERS = ("data/", "constants/")
# The numbering of torch.export's schema.
_EXPORTED_DTYPES = {
    1: DType.uint8,
    2: DType.int8,
    3: DType.int16,
    4: DType.int32,
    5: DType.int64,
    6: DType.float16,
    7: DType.float32,
    8: DType.float64,
    10: DType.complex64,
    11: DType.complex128,
    12: DType.bool,
    13: DType.bfloat16,
}


def same_code(converted: Path, reference: Path) -> bool:
    with zipfile.ZipFile(converted) as ours, zipfile.ZipFile(reference) as theirs:
        # With one list of names, no second record can stand in for one that was compared.
        if ours.namelist() != theirs.namelist():
            return False
        names = [name for name in theirs.namelist() if _record(name).startswith("code/")]
        return all(_same_record(ours, theirs, name) for name in names)


def changed_storages(converted: Path, reference: Path) -> list[str]:
    with zipfile.ZipFile(converted) as ours, zipfile.ZipFile(reference) as theirs:
        if ours.namelist() != theirs.namelist():
            return []
        return [
            f"record '{printable(_record(name))}', a constant or an attribute, has other values"
            for name in theirs.namelist()
            if _record(name).startswith(_STORAGE_FOLDERS) and not _same_record(ours, theirs, name)
        ]


def _record(name: str) -> str:
    return name.partition("/")[2]


def _same_record(ours: zipfile.ZipFile, theirs: zipfile.ZipFile, name: str) -> bool:
    if ours.getinfo(name).file_size != theirs.getinfo(name).file_size:
        return False
    try:
        with ours.open(name) as left, theirs.open(name) as right:
            while chunk := left.read(_CHUNK_BYTES):
                if chunk != right.read(_CHUNK_BYTES):
                    return False
    except zipfile.BadZipFile:
        return False
    return True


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
