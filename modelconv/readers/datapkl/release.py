"""Tell which release wrote a data.pkl archive, since that decides what its operators mean."""

from __future__ import annotations

import re
from contextlib import suppress

from modelconv import limits
from modelconv.errors import ModelConvError, UnsupportedError
from modelconv.readers.damage import damaged
from modelconv.readers.datapkl.signs import later_releases
from modelconv.readers.records import Records, read_code
from modelconv.releases import Releases

_HIGHEST_VERSION = 10
_LONGEST_NOTE = 64
_RECORDS_TRIED = 8
# A debug record is a pickle of source ranges, each led by its place in the code. 1.4 starts the
# first at 0, and 1.3 after the header of the record.
_FIRST_RANGE = re.compile(rb"\x80\x02\(?(?:(?P<at_zero>K\0)|[KMJ])")


def releases_of(records: Records) -> Releases:
    """The releases that may have written the archive."""
    version = _version(records)
    if _is_ours(records):
        return Releases.of("2.13-")
    # 1.3 and 1.4 wrote version 1, and every release since 1.5 a higher one.
    return later_releases(records, version) if version > 1 else Releases.of(_early_release(records))


def _is_ours(records: Records) -> bool:
    """modelconv writes today's meanings under an early version. torch would add debug records."""
    keys = records.names("code")
    has_ours = any(key.startswith("code/__torch__/modelconv/") for key in keys)
    return has_ours and not any(key.endswith(".debug_pkl") for key in keys)


def unknown_version(records: Records) -> str:
    """Why the code cannot be taken, if its version is too new: each step changed an operator."""
    if (version := _version(records)) <= _HIGHEST_VERSION:
        return ""
    return (
        f"the archive has version {version}, and what code means is known only up to version"
        f" {_HIGHEST_VERSION}; look for a newer modelconv"
    )


def _version(records: Records) -> int:
    key = ".data/version" if ".data/version" in records else "version"
    text = records.read(key, _LONGEST_NOTE).strip()
    if not text.isdigit():
        raise damaged(f"record {key} holds no number")
    return int(text)


def check_byte_order(records: Records) -> None:
    if "byteorder" in records and records.read("byteorder", _LONGEST_NOTE).strip() != b"little":
        raise UnsupportedError(
            "its tensors are big-endian",
            "Load it with torch.jit.load on a little-endian machine, and save it again there.",
        )


def _early_release(records: Records) -> str:
    """1.3 or 1.4, by signs that survive unzipping. Both if the archive has no sign left."""
    keys = records.names("code")
    for key in [key for key in keys if key.endswith(".debug_pkl")][:_RECORDS_TRIED]:
        # No output needs these records, so damage to one is no error.
        with suppress(ModelConvError):
            if match := _FIRST_RANGE.match(records.read(key, limits.MAX_PICKLE_BYTES)):
                return "1.4" if match["at_zero"] else "1.3"
    # Where code is spread over several records, 1.3 imports one from another and 1.4 does not.
    with suppress(ModelConvError):
        copies = [records.get(key) for key in keys if key.endswith(".py")]
        if len(copies) > 1 and sum(copy.nbytes for copy in copies) <= limits.MAX_CODE_BYTES:
            imports = any("\nimport __torch__" in read_code(copy) for copy in copies)
            return "1.3" if imports else "1.4"
    return "1.3-1.4"
