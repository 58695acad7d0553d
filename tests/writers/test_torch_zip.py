import struct
import zipfile
import zlib

import pytest
import torch

from modelconv.errors import DamagedError
from modelconv.model import DType, Storage, Tensor
from modelconv.writers import state_dict
from modelconv.writers import torch_zip as container

RECORDS = {"version": b"3\n", "data/0": bytes(range(256)) * 9, "extra/größe": b"", "a": b"x"}


def write(path, records):
    container.write_zip(path, records)
    return path


@pytest.fixture(params=[False, True], ids=["zip32", "zip64"])
def either_width(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(container, "ZIP64_BYTES", 1)


@pytest.mark.parametrize("streamed", [False, True])
def test_records_are_stored_aligned_and_checksummed(tmp_path, either_width, streamed):
    records = {n: Storage.of(n, data) if streamed else data for n, data in RECORDS.items()}
    path = write(tmp_path / "out.zip", records)
    raw = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == [f"archive/{name}" for name in RECORDS]
        for info, content in zip(archive.infolist(), RECORDS.values(), strict=True):
            assert archive.read(info) == content
            assert info.compress_type == zipfile.ZIP_STORED
            crc, _, _, name, extra = struct.unpack_from("<3I2H", raw, info.header_offset + 14)
            assert crc == zlib.crc32(content)
            assert (info.header_offset + 30 + name + extra) % 64 == 0


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_opens_it(tmp_path, either_width, mmap):
    tensor = Tensor(Storage.of("s", bytes([1, 2, 3])), DType.uint8, (3,), (1,))
    state_dict.save({"w": tensor}, tmp_path / "out.pt")
    assert torch.load(tmp_path / "out.pt", weights_only=True, mmap=mmap)["w"].tolist() == [1, 2, 3]


def test_more_records_than_a_plain_zip_can_count(tmp_path):
    path = write(tmp_path / "out.zip", dict.fromkeys(map(str, range(0x10001)), b""))
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) == 0x10001


def test_a_known_crc_is_not_computed_again(tmp_path):
    path = write(tmp_path / "out.zip", {"a": Storage("a", 1, lambda: iter([b"x"]), crc32=77)})
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("archive/a").CRC == 77


def test_a_storage_of_another_length_than_it_claims_is_damage(tmp_path):
    with pytest.raises(DamagedError, match="'tensors/0' has 1 bytes, not 2"):
        write(tmp_path / "out.zip", {"a": Storage("tensors/0", 2, lambda: iter([b"x"]))})
