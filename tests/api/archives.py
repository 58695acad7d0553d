"""Changed copies of the recorded archives."""

import json
import zipfile

from tests import cases


def sample(name, release="1.2.0"):
    return cases.load(f"models/{release}/{name}")


def rewritten(source, destination, change):
    """A copy in which `change(record's key, bytes)` gives each record, or None to drop it."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(destination, "w") as new:
        for info in old.infolist():
            data = change(info.filename.partition("/")[2], old.read(info))
            if data is not None:
                new.writestr(info.filename, data)
    return destination


def with_descriptor(source, destination, edit):
    """A copy whose model.json has been passed to `edit`, as a dict to change in place."""

    def change(key, data):
        if key != "model.json":
            return data
        descriptor = json.loads(data)
        edit(descriptor)
        return json.dumps(descriptor)

    return rewritten(source, destination, change)


def with_flipped_bit(source, destination, key):
    """A copy with one wrong bit in a record, and the record's CRC as it was."""
    raw = bytearray(source.read_bytes())
    with zipfile.ZipFile(source) as archive:
        info = next(info for info in archive.infolist() if info.filename.endswith(f"/{key}"))
    lengths = raw[info.header_offset + 26 : info.header_offset + 30]
    before = int.from_bytes(lengths[:2], "little") + int.from_bytes(lengths[2:], "little")
    raw[info.header_offset + 30 + before + info.compress_size // 2] ^= 1
    destination.write_bytes(raw)
    return destination


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
