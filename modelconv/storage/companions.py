"""The files that belong beside an ONNX file: its saved state, and its external data.

The ONNX file ends with their digests, as one entry of its metadata. That shows them to be ours,
and lets `verify` tell whether they are the ones that it was written with.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from modelconv.storage import locate
from modelconv.storage.faults import Denied
from modelconv.storage.names import is_base_name
from modelconv.storage.ownership import Digests, sha256
from modelconv.storage.place import Node, Place

_KEY = b"modelconv.companions"
_ENTRY = re.compile(re.escape(_KEY) + rb"\x12[\x80-\xff]?[\0-\x7f]((?:[0-9a-f]{64}  [!-~]+\n)+)\Z")
_LONGEST_ENTRY = 4096
# The numbers of ModelProto's `metadata_props`, and of an entry's key and value.
_METADATA, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2


def digests_beside(main: Place, names: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each of these files beside `main` that exists. It is "" for no plain file."""
    found = {}
    for name in names:
        if info := main.beside(name).info():
            is_plain = info.node is Node.FILE
            found[name] = sha256(main.beside(name)) if is_plain else ""
    return found


def record(main: Path, names: Iterable[str]) -> None:
    """Add the digests of these files to the ONNX file. Protobuf takes fields in any order."""
    digests = digests_beside(locate(main), names)
    lines = "".join(f"{value}  {quote(os.fsencode(name))}\n" for name, value in digests.items())
    with main.open("ab") as file:
        file.write(
            _field(_METADATA, _field(_KEY_FIELD, _KEY) + _field(_VALUE_FIELD, lines.encode()))
        )


def _field(number: int, content: bytes) -> bytes:
    high, low = divmod(len(content), 128)
    return bytes([number << 3 | 2, *([low | 128, high] if high else [low])]) + content


def recorded(main: Place) -> Digests:
    """The companions that a file was written with. Only its end is read."""
    if not (info := main.info()) or info.node is not Node.FILE:
        return {}
    with main.open(in_parts=True) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_ENTRY))
        entry = _ENTRY.search(file.read(_LONGEST_ENTRY))
    lines = (line.split("  ") for line in entry[1].decode().splitlines()) if entry else ()
    named = {unquote(name, errors="surrogateescape"): value for value, name in lines}
    return {name: value for name, value in named.items() if is_base_name(name)}


def fetch(main: Place, copy: Path, names: Iterable[str]) -> None:
    """Put beside the local `copy` of `main` those of these companions that are beside `main`."""
    for name in names:
        with suppress(Denied):  # a store that hides its folders denies what it lacks
            if not os.path.lexists(copy.with_name(name)) and main.beside(name).info():
                main.beside(name).fetch([""], copy.with_name(name))
