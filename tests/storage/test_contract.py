"""What `Place` promises, on each kind of store. The stores are filled and read without it."""

import itertools
import os
import random
import shutil
import zipfile
from types import SimpleNamespace

import fsspec
import pytest

import modelconv
from modelconv.errors import ModelConvError, OutputError
from modelconv.storage import locate
from tests.migration.stores import MODEL, SAMPLES, fill, run, statuses
from tests.storage.remote.servers import ftp_server

NAMES = ["plain", "run[1]/net.pt", "a b/c*d", "100%25", "é#1", "what?", "a::b", ".hidden", "x/y/z"]
FILES = {name: name.encode() for name in NAMES} | {"run1/net.pt": b"fits the pattern", "empty": b""}
LARGE = random.Random(0).randbytes(9 << 20)
READ_ONLY = ["zip", "http", "http without ranges"]
WRITABLE = ["local", "memory", "ftp", "ftp without MLSD", "s3"]


@pytest.fixture(params=READ_ONLY + WRITABLE)
def store(request, served):
    """`fill` adds files, `content` gives all that is there, and `at` is a place in it."""
    kind, seconds = request.param, itertools.count(1_000_000_000, 10)

    def fill_folder(files):
        for name in fill(served, files) and files:
            os.utime(served / name, (now := next(seconds), now))

    def content():
        files = (path for path in served.rglob("*") if path.is_file())
        return {path.relative_to(served).as_posix(): path.read_bytes() for path in files}

    store = SimpleNamespace(kind=kind, url=f"file://{served}", fill=fill_folder, content=content)
    store.at = lambda name="": locate(store.url) / name
    if kind.startswith("ftp"):
        with ftp_server(served, () if kind == "ftp" else ("MLSD", "MLST")) as server:
            store.url = server.url
            yield store
        return
    if kind.startswith("http"):
        server = request.getfixturevalue("web")
        server.ranges, store.url = kind == "http", server.url
    elif kind == "zip":
        store.url = f"zip://::{served}.zip"

        def fill_zip(files):
            fill(served, files)
            with zipfile.ZipFile(f"{served}.new", "w") as archive:
                for name, data in content().items():
                    archive.writestr(name, data)
            os.replace(f"{served}.new", f"{served}.zip")

        store.fill = fill_zip
    elif kind != "local":
        client = request.getfixturevalue("s3") if kind == "s3" else fsspec.filesystem(kind)
        root = f"{'store' if kind == 's3' else ''}/{os.urandom(4).hex()}"
        store.url = f"{kind}://{root}"
        store.fill = lambda files: [client.pipe_file(f"{root}/{n}", d) for n, d in files.items()]
        store.content = lambda: {k[len(root) + 1 :]: client.cat_file(k) for k in client.find(root)}
    yield store


writable = pytest.mark.parametrize("store", WRITABLE, indirect=True)


def test_every_name_is_listed_and_read_literally(store):
    store.fill(FILES)
    assert sorted(store.at().files()) == sorted(FILES)
    assert sorted(store.at("x").files()) == ["y/z"]
    for name, data in FILES.items():
        assert store.at(name).read() == data
        assert store.at(name).info().size == len(data)


def test_absence_is_told_as_such(store):
    store.fill({"folder/file": b"x"})
    for name in ("none", "fold", "folder/none", "none/none", "folder/file/none"):
        place = store.at(name)
        assert place.info() is None and place.read() is None and place.files() == {}
        with pytest.raises((ModelConvError, OSError), match=r"(?i)no such file|not a directory"):
            place.open().__enter__()
    assert store.at("folder/file").info() and not store.at("folder/file").is_folder()
    if store.at().can_list:
        assert store.at().is_folder() and store.at("folder").is_folder()
        assert store.at().walk() == {"folder/file": store.at("folder/file").info()}


def test_the_version_changes_with_the_content(store):
    store.fill({"file": b"one"})
    before = store.at("file").info()
    assert before.version and before == store.at("file").info()
    store.fill({"file": b"two"})
    assert store.at("file").info().version != before.version


def test_parts_come_from_one_version(store):
    store.fill({"large": LARGE})
    with store.at("large").open(in_parts=True) as file:
        for start, count in [(5, 10), (len(LARGE) - 7, 100), (1 << 20, 3 << 20), (0, 1)]:
            file.seek(start)
            assert file.read(count) == LARGE[start : start + count]
        if store.kind == "local":  # there, the readers notice a change
            return
        store.fill({"large": LARGE[::-1]})
        file.seek(6 << 20)
        try:
            assert file.read(100) == LARGE[6 << 20 :][:100]
        except ModelConvError as error:
            assert "changed while" in error.cause


@writable
def test_every_name_is_written_and_removed_literally(store):
    for name, data in (FILES | {"large": LARGE}).items():
        store.at(name).write(data)
    assert store.content() == FILES | {"large": LARGE}
    store.at("run[1]/net.pt").write(b"again")
    assert store.content()["run[1]/net.pt"] == b"again"
    for name in [*NAMES, "large", "none"]:
        store.at(name).remove()
    assert sorted(store.content()) == ["empty", "run1/net.pt"]


@writable
def test_a_write_that_is_stopped_changes_nothing(store, tmp_path):
    before = {"file": b"before", "folder/file": b"mine"}
    store.fill(before)
    local = fill(tmp_path, {"local": LARGE}) / "local"
    with pytest.raises(OutputError, match=r"it is a folder|already exists"):
        store.at("folder").put(local, replaces=False)
    checks = []
    store.at("counted").put(shutil.copy(local, tmp_path / "copy"), lambda: checks.append(True))
    store.at("counted").remove()

    def refuse_at_the_last():
        if checks.pop() and not checks:
            raise OutputError("stop")

    with pytest.raises(OutputError, match="stop"):
        store.at("file").put(local, refuse_at_the_last)
    assert store.content() == before


@writable
def test_create_replaces_nothing(store):
    store.at("new/lock").create(b"first")
    store.at("new/lock").create(b"second")
    assert store.content() == {"new/lock": b"first"}


@writable
def test_a_file_and_a_folder_take_each_others_place(store, tmp_path):
    local = fill(tmp_path / "local", {"a/b": b"b", "c": b"c"})
    store.fill({"out": b"file"})
    store.at("out").publish(local)
    assert store.content() == {"out/a/b": b"b", "out/c": b"c"}
    store.at("out").publish(fill(tmp_path, {"c": b"c"}) / "c", ["a/b", "c"])
    assert store.content() == {"out": b"c"}


@pytest.mark.parametrize("store", READ_ONLY, indirect=True)
def test_what_cannot_be_written_says_so(store):
    store.fill({"file": b"x"})
    with pytest.raises(OutputError, match="can only be read"):
        store.at("file").write(b"y")


def url_of(store, name):
    return store.url.replace("://", f"://{name}") if store.kind == "zip" else f"{store.url}/{name}"


def test_models_are_read(store, tmp_path):
    folder = SAMPLES / "packagings/bare_beside_records"
    files = (path for path in folder.rglob("*") if path.is_file())
    bare = {f"bare/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in files}
    store.fill({"net.pt": MODEL, **bare})
    local = fill(tmp_path, {"net.pt": MODEL}) / "net.pt"
    for name, source in [("net.pt", local), ("bare/old.pb", folder / "old.pb")]:
        assert modelconv.inspect(url_of(store, name)).modules == modelconv.inspect(source).modules
        modelconv.convert(url_of(store, name), tmp_path / "out.pt", force=True)
        assert modelconv.verify(source, tmp_path / "out.pt").ok


@writable
def test_a_store_is_migrated_within_itself(store):
    store.fill({"old/run[1]/a b.pt": MODEL})
    old, new = f"{store.url}/old", f"{store.url}/new"
    assert statuses(run(old, new)) == {"run[1]/a b.pt": "converted"}
    assert modelconv.Migration(old, new).initialize().finished == ("run[1]/a b.pt",)
    written = ["new/.modelconv-journal.jsonl", "new/run[1]/a b.pt"]
    assert sorted(store.content()) == [*written, "old/run[1]/a b.pt"]
