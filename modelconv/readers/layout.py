"""Where in a zip or folder the archive is, and where the records of a bare descriptor are."""

import os
from contextlib import ExitStack
from pathlib import Path

from modelconv.errors import DamagedError, ModelConvError, OptionError
from modelconv.readers import neighbours, sniffing
from modelconv.readers.blob import Blob, open_blob
from modelconv.readers.folder_records import FolderRecords
from modelconv.readers.records import Records, find_root
from modelconv.readers.zip_records import ZipRecords

JSON_DESCRIPTOR = "model.json"
PICKLED_ROOT = "data.pkl"
_RECORD_NAMES = frozenset({"tensors/", "code/", "attributes.pkl"})
_NEIGHBOURS = frozenset({"archive_format", ".data/"})


def archive_root(records: Records, container: str) -> Records:
    """The folder that has a descriptor or data.pkl. `container` is "zip" or "folder"."""
    # A .pt2 or a torch.package may have a model.json or a data.pkl of its own further down.
    root = find_root(records, lambda names: _is_root(names) or not _NEIGHBOURS.isdisjoint(names))
    if root is None or not _is_root(root.top_level()):
        names = (root or find_root(records, _has_more_than_a_folder) or records).top_level()
        raise neighbours.unknown_archive(names, container)
    return root


def is_torch_save(root: Records) -> bool:
    """TorchScript that has lost its last records still shows in the class of its root."""
    names = root.top_level()
    if not is_pickled(names) or "constants.pkl" in names or "code/" in names:
        return False
    return not sniffing.head_of(root.get(PICKLED_ROOT)).startswith(b"\x80\x02c__torch__")


def is_pickled(names: list[str]) -> bool:
    """Whether an archive has the layout that PyTorch has written since 1.3."""
    return PICKLED_ROOT in names and JSON_DESCRIPTOR not in names


def descriptor_keys(names: list[str]) -> list[str]:
    """The names in a folder that may be its descriptor, before their content is looked at."""
    if JSON_DESCRIPTOR in names:
        return [JSON_DESCRIPTOR]
    if _has_records(names):
        return [name for name in names if name.endswith((".pb", ".json"))]
    return [name for name in names if name == "model.pb"]


def named_records(path: Path, stack: ExitStack, salvage: bool) -> Records:
    """The records at a path that the user gave: a folder or a zip."""
    if os.path.isdir(path):
        records: Records = FolderRecords(path)
    else:
        blob = stack.enter_context(open_blob(path, f"the records at {path}"))
        if not sniffing.is_zip(blob, blob.read(0, sniffing.HEAD_BYTES)):
            raise OptionError(
                f"{path} is neither a zip nor a folder",
                "--records takes the zip or the folder that holds tensors/ and code/.",
            )
        try:
            records = ZipRecords.open(blob, salvage=salvage)
        except ModelConvError as error:
            raise type(error)(f"{path.name}: {error.cause}", error.advice) from error
    return find_root(records, _has_records) or records


def records_beside(descriptor: Path, stack: ExitStack, salvage: bool) -> tuple[Records, Path]:
    """The records of a bare descriptor, and their zip or folder."""
    for path in (descriptor.with_suffix(".zip"), descriptor.parent, descriptor.with_suffix("")):
        if path == descriptor.parent:
            records: Records = FolderRecords(path)
        elif path != descriptor and _may_hold_records(path):
            records = named_records(path, stack, salvage)
        else:
            continue
        if _has_records(records.top_level()):
            return records, path
    return NoRecords(), descriptor


def rival_warnings(descriptor: Path, chosen: Path) -> tuple[str, ...]:
    """Someone who has edited the unzipped records would not expect the zip's to be read."""
    if chosen != descriptor.parent and os.path.isdir(descriptor.parent / "tensors"):
        return (f"the records were read from {chosen.name}, not from the tensors/ beside it",)
    return ()


def _may_hold_records(path: Path) -> bool:
    # Unlike those of `Path`, these do not raise for a name that is too long or in a closed folder.
    return os.path.isdir(path) or (path.suffix == ".zip" and os.path.isfile(path))


def _is_root(names: list[str]) -> bool:
    return PICKLED_ROOT in names or bool(descriptor_keys(names))


def _has_records(names: list[str]) -> bool:
    return not _RECORD_NAMES.isdisjoint(names)


def _has_more_than_a_folder(names: list[str]) -> bool:
    return len(names) != 1 or not names[0].endswith("/") or _has_records(names)


class NoRecords(ZipRecords):
    """An empty zip, for a lone descriptor. That is enough only for a model with no contents."""

    checksummed = False

    def __init__(self) -> None:
        super().__init__(Blob.of(b""), {}, is_damaged=False)

    def missing(self, key: str) -> DamagedError:
        return DamagedError(
            f"record {key} is missing: this file is a bare ModelDef, which only describes a model",
            "Put its records (tensors/, code/) beside it, or in a zip of the same stem,"
            " or name their folder or zip with `modelconv convert --records`.",
        )
