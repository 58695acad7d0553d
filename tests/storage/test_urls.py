import io
import os
import shutil
import tarfile
import zipfile

import pytest

import modelconv
from modelconv.errors import DamagedError, OptionError, OutputError, UnsafeError
from modelconv.storage import urls
from tests.api.archives import sample, snapshot
from tests.migration.stores import MODEL, SAMPLES, fill, run, statuses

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
    assert urls.is_url(location)


@pytest.mark.parametrize("location", ["a.pt", "C://a.pt", "run::1/a.pt", "a/s3://b", io.BytesIO()])
def test_anything_else_is_no_url(location):
    assert not urls.is_url(location)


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


CHAINS = [
    "file://{folder}/{name}",
    "simplecache::file://{folder}/{name}",
    "filecache::local://{folder}/../{folder.name}/{name}",
    "simplecache::blockcache::file://{folder}/{name}",
    "dir://{name}::file://{folder}",
    "dir://{name}::{folder}",
]


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chained_url_is_the_file_that_it_finally_names(chain, tmp_path):
    path = fill(tmp_path, {"net.pt": MODEL}) / "net.pt"
    url = chain.format(folder=tmp_path, name="net.pt")
    for source, destination in [(url, path), (path, url), (url, url)]:
        with pytest.raises(OutputError, match="is the input"):
            modelconv.convert(source, destination, force=True)
    assert snapshot(tmp_path) == {path: MODEL}
    modelconv.convert(url, chain.format(folder=tmp_path, name="out.pt"))
    assert modelconv.verify(path, tmp_path / "out.pt").ok


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chained_store_cannot_overlap_the_other(chain, tmp_path):
    old = fill(tmp_path / "old", {"net.pt": MODEL})
    url = chain.format(folder=tmp_path, name="old")
    for pair in [(url, old), (old, url), (url, old / "new"), (url, tmp_path)]:
        with pytest.raises(OptionError, match="overlaps"):
            modelconv.Migration(*pair, force=True)


def test_the_zip_round_an_input_is_an_input(tmp_path):
    path = tmp_path / "all.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("models/net.pt", MODEL)
    with pytest.raises(OutputError, match="is the input"):
        modelconv.convert(f"zip://models/net.pt::simplecache::file://{path}", path, force=True)
    with pytest.raises(OptionError, match="overlaps"):
        modelconv.Migration(f"zip://models::file://{path}", tmp_path)
    modelconv.convert(f"zip://models/net.pt::file://{path}", tmp_path / "out.pt")


def test_no_remote_input_is_replaced(memory, base, tmp_path):
    shutil.copytree(SAMPLES / "packagings/bare_beside_zip", tmp_path / "bare")
    memory.put(str(tmp_path / "bare"), f"{base}/bare", recursive=True)
    before = memory.cat(memory.find(base))
    net, records = f"{base}/net.pt", f"{base}/bare/old.zip"
    with memory.open(net) as file:
        for source, destination, options in [
            (f"simplecache::{net}", net, {}),
            (net, f"filecache::{net}", {}),
            (file, net, {}),
            (f"{base}/bare/old.pb", records, {}),
            (tmp_path / "bare/old.pb", records, {"records": records}),
            (SAMPLES / "pysyft/state_params.pb", net, {"names_from": net}),
        ]:
            with pytest.raises(OutputError, match="is the input"):
                modelconv.convert(source, destination, force=True, **options)
    assert memory.cat(memory.find(base)) == before
    modelconv.convert(f"{base}/bare/old.pb", f"{base}/bare/old", to="python")


def test_a_remote_folder_is_replaced_whole_and_only_if_it_is_ours(memory, base):
    def convert(name, folder):
        modelconv.convert(sample(name).source, f"{base}/{folder}", to="python", force=True)

    convert("extra_files", "out")
    convert("net_gru", "out")
    assert not memory.exists(f"{base}/out/extra/labels.txt")
    for key in ("out/constants.pt", "other/model.py"):
        memory.pipe(f"{base}/{key}", b"mine")
        with pytest.raises(OutputError, match="did not write"):
            convert("attributes_tensor_list", key.partition("/")[0])
        assert memory.cat_file(f"{base}/{key}") == b"mine"


def test_a_key_cannot_lead_out_of_the_download_folder(memory, base):
    memory.pipe({f"{base}/folder/model.json": b"{}", f"{base}/folder/../escaped": b""})
    with pytest.raises(UnsafeError, match="leads out"):
        modelconv.inspect(f"{base}/folder")


def test_an_upload_that_breaks_off_leaves_the_old_object(memory, base, monkeypatch):
    def half(self, local, path):
        self.pipe_file(path, b"half")
        raise ConnectionResetError("the line went dead")

    memory.pipe(f"{base}/out/a.pt", b"before")
    monkeypatch.setattr(type(memory), "put_file", half)
    with pytest.raises(OutputError, match="went dead"):
        modelconv.convert(f"{base}/net.pt", f"{base}/out/a.pt", force=True)
    assert [memory.cat_file(key) for key in memory.find(f"{base}/out")] == [b"before"]


def test_a_file_does_not_go_into_a_folder_of_its_name(memory, base):
    memory.pipe(f"{base}/dir/mine", b"mine")
    with pytest.raises(OutputError, match="it is a folder"):
        modelconv.convert(f"{base}/net.pt", f"{base}/dir", force=True)
    assert len(memory.find(f"{base}/dir")) == 1


def test_a_file_url_is_unescaped(tmp_path):
    old, new = fill(tmp_path / "old 100%", {"a b.pt": MODEL}), tmp_path / "new models é"
    assert statuses(run(old.as_uri(), new.as_uri())) == {"a b.pt": "converted"}
    assert sorted(tmp_path.iterdir()) == [new, old]
    assert modelconv.verify((old / "a b.pt").as_uri(), f"file://localhost{new}/a%20b.pt").ok


def test_a_file_url_that_was_not_escaped_still_opens(tmp_path):
    folder = fill(tmp_path / "a%20b", {"net.pt": MODEL})
    modelconv.convert(f"file://{folder}/net.pt", f"file://{folder}/out.pt")
    assert (folder / "out.pt").exists()


@pytest.mark.parametrize(
    ("one", "other", "overlaps"),
    [
        ("ftp://127.0.0.1:2121/m", "ftp://127.0.0.1:2122/m", False),
        ("ftp://127.0.0.1/m", "ftp://127.0.0.2/m", False),
        ("ftp://127.0.0.1/m", "ftp://127.0.0.1/m2", False),
        ("ftp://127.0.0.1/m", "ftp://a:b@127.0.0.1:21/m/new", True),
        ("ftp://127.0.0.1/a b", "ftp://localhost/a%20b", True),
        ("zip://::ftp://127.0.0.1/m/all.zip", "ftp://127.0.0.1/m", True),
    ],
)
def test_overlap_goes_by_the_server_too(one, other, overlaps):
    assert urls.overlap(one, other) == urls.overlap(other, one) == overlaps


def test_a_store_in_memory_is_migrated_in_this_process(memory, base):
    memory.pipe(f"{base}/old/run[1]/net.pt", MODEL)
    assert statuses(run(f"{base}/old", f"{base}/new", jobs=2)) == {"run[1]/net.pt": "converted"}
    assert modelconv.verify(f"{base}/net.pt", f"{base}/new/run[1]/net.pt").ok


@pytest.mark.parametrize("inside", ["", "models", "models/"])
def test_a_zip_is_migrated_from_its_root_or_a_folder(inside, tmp_path):
    with zipfile.ZipFile(tmp_path / "store.zip", "w") as archive:
        archive.writestr("models/net.pt", MODEL)
    old, name = f"zip://{inside}::{tmp_path}/store.zip", "net.pt" if inside else "models/net.pt"
    assert statuses(run(old, tmp_path / "new")) == {name: "converted"}
    assert modelconv.Migration(old, tmp_path / "new").initialize().finished == (name,)
    with pytest.raises(OutputError, match="can only be read"):
        modelconv.Migration(tmp_path / "new", old)


@pytest.mark.parametrize(("top", "mode"), [(".", "w"), ("./", "w:gz"), ("", "w:xz")])
def test_a_tar_is_migrated_with_its_links(top, mode, tmp_path):
    folder = fill(tmp_path / "store", {"runs/a.pt": MODEL})
    os.link(folder / "runs/a.pt", folder / "b.pt")
    (folder / "latest.pt").symlink_to("runs/a.pt")
    with tarfile.open(tmp_path / "all.tar", mode) as archive:
        archive.add(folder, top)
    reports = run(f"tar://::{tmp_path}/all.tar", tmp_path / "new")
    assert statuses(reports) == dict.fromkeys(["b.pt", "latest.pt", "runs/a.pt"], "converted")
    assert modelconv.verify(f"tar://runs/a.pt::{tmp_path}/all.tar", tmp_path / "new/latest.pt").ok
