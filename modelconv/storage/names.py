"""Names of files below a folder, on any store."""

import os
from pathlib import PurePosixPath

# What an unzipped archive holds beside its descriptor.
RECORD_FILES = ("version", "attributes.pkl", "libs.py")
RECORD_FOLDERS = ("tensors", "code", "libs", "debug", "extra")
TEMPORARY_PREFIX = ".modelconv-tmp"


def is_plain_name(name: str) -> bool:
    """Whether a key, joined to a local folder, stays inside it. A bucket allows any key."""
    parts = name.replace(os.sep, "/").split("/")
    return not ({"", ".", ".."} & set(parts) or "\0" in name or os.path.splitdrive(name)[0])


def companion_names(name: str) -> tuple[str, str]:
    """The files that may belong beside the ONNX file `name`: saved state and external data."""
    return PurePosixPath(name).with_suffix(".state.npz").as_posix(), f"{name}.data"


def is_base_name(name: str) -> bool:
    """Whether it names a file in a folder itself."""
    return is_plain_name(name) and "/" not in name.replace(os.sep, "/")
