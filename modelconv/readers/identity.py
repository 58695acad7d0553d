"""Sort files cheaply, for work on many: which are old models, and what the others are."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import IO, NamedTuple

from modelconv.errors import DamagedError, LimitError, ModelConvError, UnknownFormatError
from modelconv.readers import layout, neighbours, sniffing
from modelconv.readers.blob import Blob, open_blob
from modelconv.readers.pysyft import kinds
from modelconv.readers.records import Records
from modelconv.readers.zip_directory import first_name, listed_names
from modelconv.readers.zip_records import ZipRecords

# What an archive of torch can start with, as it was written or after it was zipped again.
_FIRST_RECORD = re.compile(
    r"(.*/)?(version|model\.(json|pb)|(attributes|constants|data)\.pkl|\.DS_Store)"
    r"|(.*/)?(code|tensors|data|constants|debug|extra|libs|__MACOSX)/.*"
    r"|(?!META-INF/|_rels/|docProps/).*/"
)
# What no archive of torch is without.
_TELLING_RECORD = re.compile(r"(.*/)?(model\.(json|pb)|(constants|data)\.pkl|(code|tensors)/.+)")
_LONGEST_VERSION = 64


class Kind(Enum):
    # An old file that stands alone.
    MODEL = "model"
    # A bare ModelDef, whose records lie beside it.
    DESCRIPTOR = "descriptor"
    # Probably an old model, which `open_model` will refuse with the cause.
    DAMAGED = "damaged"
    # TorchScript of 1.5 or later, which torch opened until 2.15.
    LATER = "later"
    OTHER = "other"


class Identity(NamedTuple):
    kind: Kind
    description: str


LATER_TORCHSCRIPT = Identity(Kind.LATER, "TorchScript of PyTorch 1.5 or later")


def identify(source: str | os.PathLike[str] | IO[bytes]) -> Identity:
    """What one file is, by its first bytes or its zip directory. No content makes it raise."""
    with open_blob(Path(source) if isinstance(source, str | os.PathLike) else source) as blob:
        head = blob.read(0, sniffing.HEAD_BYTES)
        try:
            return _of_zip(blob) if sniffing.is_zip(blob, head) else _of_plain_file(blob, head)
        except UnknownFormatError as error:
            kind = Kind.DAMAGED if head.startswith(b"PYTORCH1") else Kind.OTHER
            return Identity(kind, error.kind or error.cause)


def _of_plain_file(blob: Blob, head: bytes) -> Identity:
    neighbours.refuse_known_file(blob, head)
    if kinds.starts_message(head):
        if kinds.is_only_a_value(head):
            return Identity(Kind.OTHER, "a PySyft message that holds no tensors")
        return Identity(Kind.MODEL, "a PySyft message")
    if sniffing.looks_like_json_modeldef(head) or sniffing.looks_like_binary_modeldef(blob):
        return Identity(Kind.DESCRIPTOR, "a bare ModelDef")
    if sniffing.ends_like_zip(blob):
        return _of_zip(blob)
    return Identity(Kind.OTHER, "no model file")


def _of_zip(blob: Blob) -> Identity:
    try:
        records = ZipRecords.open(blob)
    except (DamagedError, LimitError):
        if _may_be_of_torch(blob):
            return Identity(Kind.DAMAGED, "a damaged zip")
        return Identity(Kind.OTHER, "a zip of another program")
    root = layout.archive_root(records, "zip")
    try:
        return _of_archive(root)
    except ModelConvError as error:
        return Identity(Kind.DAMAGED, error.cause)


def _may_be_of_torch(blob: Blob) -> bool:
    """For a damaged zip: by its directory if that is sound, and else by its first record."""
    if names := listed_names(blob):
        return any(_TELLING_RECORD.fullmatch(name.replace("\\", "/")) for name in names)
    name = first_name(blob)
    return name is None or _FIRST_RECORD.fullmatch(name.replace("\\", "/")) is not None


def _of_archive(root: Records) -> Identity:
    names = root.top_level()
    if not layout.is_pickled(names):
        # With records of torch beside it, even an unreadable descriptor is a ModelDef's.
        keys = layout.descriptor_keys(names)
        if "version" in names or any(sniffing.holds_descriptor(root.get(key)) for key in keys):
            return Identity(Kind.MODEL, "a ModelDef archive")
        return Identity(Kind.OTHER, "a zip of another program")
    if layout.is_torch_save(root):
        return Identity(Kind.OTHER, "an ordinary torch.save file")
    if "version" in names and root.read("version", _LONGEST_VERSION).strip() == b"1":
        return Identity(Kind.MODEL, "TorchScript of PyTorch 1.3 or 1.4")
    return LATER_TORCHSCRIPT
