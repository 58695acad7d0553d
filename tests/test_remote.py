import io
import os

import pytest

import modelconv
from modelconv import remote
from modelconv.errors import DamagedError, OptionError, OutputError, UnsafeError
from tests.migration.stores import MODEL, SAMPLES

fsspec = pytest.importorskip("fsspec")


@pytest.fixture
def memory():
    return fsspec.filesystem("memory")


@pytest.fixture
def base(memory):
    url = f"memory://{os.urandom(4).hex()}"
    memory.pipe(f"{url}/net.pt", MODEL)
    yield url
    memory.rm(url, recursive=True)


@pytest.mark.parametrize("location", ["s3://b/k", "file:///a", "simplecache::s3://b/k"])
def test_urls(location):
    assert remote.is_url(location)


@pytest.mark.parametrize("location", ["a.pt", "C://a.pt", "run::1/a.pt", "a/s3://b", io.BytesIO()])
def test_anything_else_passes_through(location):
    with remote.local_source(location) as local:
        assert local is location


@pytest.mark.parametrize(
    "name", ["no_extension", "unzipped", "bare_beside_records/old.pb", "bare_beside_zip/old.pb"]
)
def test_every_packaging_converts_from_url_to_url(memory, base, tmp_path, name):
    top = name.partition("/")[0]
    memory.put(str(SAMPLES / "packagings" / top), f"{base}/{top}", recursive=True)
    modelconv.convert(f"{base}/{name}", f"{base}/out/net.safetensors")
    memory.get_file(f"{base}/out/net.safetensors", str(tmp_path / "net.safetensors"))
    report = modelconv.verify(SAMPLES / "packagings" / name, tmp_path / "net.safetensors")
    assert not report.differences
    assert len(memory.find(f"{base}/out")) == 1


def test_a_file_url_is_a_path(base, tmp_path):
    modelconv.convert(f"{base}/net.pt", f"file://{tmp_path}/out.pt")
    assert os.listdir(tmp_path) == ["out.pt"]


def test_refusals_name_the_url(memory, base):
    memory.pipe({f"{base}/tiny.pt": MODEL[:10], f"{base}/taken.pt": b"mine"})
    with pytest.raises(DamagedError, match=f"{base}/tiny.pt"):
        modelconv.inspect(f"{base}/tiny.pt")
    with pytest.raises(modelconv.ModelConvError, match=f"{base}/none.pt: cannot read it"):
        modelconv.inspect(f"{base}/none.pt")
    with pytest.raises(OptionError, match="cannot use this URL"):
        modelconv.inspect("nonsense://a/b")
    with pytest.raises(OutputError, match="already exists"):
        modelconv.convert(f"{base}/net.pt", f"{base}/taken.pt")
    with pytest.raises(OutputError, match="is the input"):
        modelconv.convert(f"{base}/net.pt", f"{base}/net.pt", force=True)
    assert memory.cat_file(f"{base}/taken.pt") == b"mine"


def test_a_key_cannot_lead_out_of_the_download_folder(memory, base):
    memory.pipe({f"{base}/folder/model.json": b"{}", f"{base}/folder/../escaped": b""})
    with pytest.raises(UnsafeError, match="leads out"), remote.local_source(f"{base}/folder"):
        pass


def test_an_upload_that_breaks_off_leaves_the_old_object(memory, base, monkeypatch):
    def half(self, local, path):
        self.pipe_file(path, b"half")
        raise ConnectionResetError("the line went dead")

    memory.pipe(f"{base}/out/a.pt", b"before")
    monkeypatch.setattr(type(memory), "put_file", half)
    with pytest.raises(OutputError, match="went dead"):
        modelconv.convert(f"{base}/net.pt", f"{base}/out/a.pt", force=True)
    assert [memory.cat_file(key) for key in memory.find(f"{base}/out")] == [b"before"]
