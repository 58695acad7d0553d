"""Large records, which are read in pieces and checked on a second thread."""

import io
import os
import random
import threading
import zipfile
import zlib

import pytest

from modelconv.errors import DamagedError
from modelconv.readers.streaming import PIECE_BYTES, THREADED_FROM_BYTES
from tests.readers import archives
from tests.readers.archives import flipped, opened, records_of, tensor_def, zipped

DATA = random.Random(0).randbytes(9 * PIECE_BYTES + 4)


def holding(data):
    tensor = tensor_def(dims=[len(data)], strides=[1], dataType="UINT8")
    return {**records_of(tensors=[tensor]), "tensors/0": data}


def storage_of(model):
    return model.root.parameters["weight"].storage


@pytest.mark.parametrize("size", [0, THREADED_FROM_BYTES, PIECE_BYTES, 4 * PIECE_BYTES, len(DATA)])
def test_pieces_are_bounded_and_add_up(tmp_path, size):
    records = holding(DATA[:size])
    for source in (records, archives.write_folder(tmp_path, records)):
        with opened(source) as model:
            assert storage_of(model).read() == DATA[:size]
            assert all(len(piece) <= PIECE_BYTES for piece in storage_of(model).chunks())


@pytest.mark.parametrize(
    "data", [DATA[: 2 * PIECE_BYTES], bytes(len(DATA))], ids=["noise", "zeros"]
)
def test_deflated(data):
    with opened(zipped(holding(data), method=zipfile.ZIP_DEFLATED)) as model:
        assert storage_of(model).read() == data
        assert all(len(piece) <= PIECE_BYTES for piece in storage_of(model).chunks())


@pytest.mark.parametrize("position", [0, 5 * PIECE_BYTES, len(DATA) - 1])
def test_flipped_bit(position):
    data = zipped(holding(DATA))
    with (
        opened(flipped(data, data.index(DATA[:64]) + position)) as model,
        pytest.raises(DamagedError, match="CRC"),
    ):
        storage_of(model).read()


def test_two_readers_at_once_keep_their_own_pieces():
    with opened(holding(DATA)) as model:
        ahead, behind = storage_of(model).chunks(), storage_of(model).chunks()
        next(ahead)
        for index, (later, earlier) in enumerate(zip(ahead, behind, strict=False)):
            both = bytes(earlier) + bytes(later)
            assert both == DATA[index * PIECE_BYTES : (index + 2) * PIECE_BYTES]


def test_an_abandoned_read_ends_its_thread():
    before = set(threading.enumerate())
    with opened(holding(DATA)) as model:
        pieces = storage_of(model).chunks()
        next(pieces)
        (thread,) = set(threading.enumerate()) - before
        del pieces
    thread.join(10)
    assert not thread.is_alive()


def test_a_file_object_with_short_reads_and_no_readinto():
    buffer = io.BytesIO(zipped(holding(DATA)))

    class Trickle:
        seek, tell = buffer.seek, buffer.tell

        def read(self, count):
            return buffer.read(min(count, 300_000))

    with opened(Trickle()) as model:
        assert storage_of(model).read() == DATA


def test_opening_reads_no_tensor_data():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

        readinto = None

    file = Counting(zipped(holding(DATA)))
    with opened(file):
        assert file.count < 100_000


class SparseFile(io.FileIO):
    """Skips blocks of zeros, so that they take no room on the disk or in its cache."""

    zeros = bytes(1 << 24)
    hole = range(0)

    def readinto(self, buffer):
        if self.tell() not in self.hole or self.tell() + len(buffer) not in self.hole:
            return super().readinto(buffer)
        buffer[:] = memoryview(self.zeros)[: len(buffer)]
        self.seek(len(buffer), os.SEEK_CUR)
        return len(buffer)

    def write(self, data):
        if data is not self.zeros:
            return super().write(data)
        start = self.hole.start or self.tell()
        self.hole = range(start, self.seek(len(data), os.SEEK_CUR))
        return len(data)


def test_a_record_over_4_gib_and_one_behind_it(tmp_path, monkeypatch):
    def crc32(data, crc=0):
        # CRC-32 has the period 2**32 - 1, so 4 GiB of zeros have the CRC of one zero.
        return zlib.crc32(b"\0") if data is SparseFile.zeros else zlib.crc32(data, crc)

    monkeypatch.setattr(zipfile, "crc32", crc32)
    size = (1 << 32) + 4
    tensors = [tensor_def(), tensor_def("tensors/1", dims=[size // 4], strides=[1])]
    file = SparseFile(tmp_path / "big.pt", "w+")
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("m/tensors/1", "w", force_zip64=True) as record:
            for _ in range(size // len(file.zeros)):
                record.write(file.zeros)
            record.write(b"last")
        for key, data in records_of(tensors=tensors).items():
            archive.writestr(f"m/{key}", data)
    file.seek(0)
    with file, opened(file) as model:
        assert storage_of(model).read() == archives.FLOATS
        ends = [(len(piece), bytes(piece[-4:])) for piece in model.constants[1].storage.chunks()]
    (tmp_path / "big.pt").unlink()
    assert sum(length for length, _ in ends) == size
    assert ends[-1][1] == b"last"
