import os
import shutil
import zipfile

import pytest

import modelconv
from tests.migration.stores import MODEL, SAMPLES

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def model_with(mode, folder):
    (folder / "old.pt").write_bytes(MODEL)
    (folder / "old.pt").chmod(mode)
    return folder / "old.pt"


def modes(path):
    return {each.stat().st_mode & 0o777 for each in (path, *path.rglob("*"))}


@pytest.mark.parametrize("to", ["state-dict", "safetensors", "torchscript", "python"])
@pytest.mark.parametrize(("file", "folder"), [(0o600, 0o700), (0o640, 0o750), (0o644, 0o755)])
def test_the_output_is_no_more_open_than_the_source(to, file, folder, tmp_path):
    modelconv.convert(model_with(file, tmp_path), tmp_path / "out", to=to)
    assert modes(tmp_path / "out") == ({file, folder} if to == "python" else {file})


def test_nor_is_it_while_it_is_written_or_after_it_replaces_an_open_one(tmp_path):
    seen = set()

    def look(done, total):
        seen.update(each.stat().st_mode & 0o777 for each in tmp_path.glob(".modelconv-*"))

    (tmp_path / "out").touch()
    modelconv.convert(model_with(0o600, tmp_path), tmp_path / "out", force=True, progress=look)
    assert seen == {0o700} and modes(tmp_path / "out") == {0o600}


def test_an_open_file_without_a_name(tmp_path):
    with open(os.open(model_with(0o600, tmp_path), os.O_RDONLY), "rb") as file:
        modelconv.convert(file, tmp_path / "out")
    assert modes(tmp_path / "out") == {0o600}


def test_a_private_record(tmp_path):
    old = shutil.copytree(SAMPLES / "packagings/bare_beside_records", tmp_path / "old")
    (old / "tensors/0").chmod(0o600)
    modelconv.convert(old / "old.pb", tmp_path / "out")
    assert modes(tmp_path / "out") == {0o600}


def test_a_member_of_a_private_zip(tmp_path):
    pytest.importorskip("fsspec")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("old.pt", MODEL)
    (tmp_path / "all.zip").chmod(0o600)
    modelconv.convert(f"zip://old.pt::{tmp_path}/all.zip", tmp_path / "out")
    assert modes(tmp_path / "out") == {0o600}
