"""No run loses a file that it did not write."""

import os
import shutil

import pytest

import modelconv
from modelconv.errors import OptionError
from modelconv.migration import isolation
from modelconv.migration.journal import Journal
from modelconv.storage.remote.place import RemotePlace
from tests.api.archives import sample, snapshot
from tests.migration.stores import MODEL, OTHER_MODEL, TRUNCATED, fill, outputs_in, run, statuses


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolation, "call", lambda _, function, *given, **__: function(*given))


def test_a_failed_round_gives_no_right_to_a_folder(old, new):
    run(fill(old, {"net.pt": MODEL}), new, to="python")
    run(fill(old, {"net.pt": TRUNCATED}), new, to="python")
    before = snapshot(fill(new / "net", {"model.py": b"edited", "train.py": b"mine"}))
    fill(old, {"net.pt": MODEL})
    for force in (False, True):
        assert "'train.py'" in run(old, new, to="python", force=force)["net.pt"].cause
        assert snapshot(new / "net") == before
    (new / "net/train.py").unlink()
    assert "was changed" in run(old, new, to="python")["net.pt"].cause
    assert run(old, new, to="python", force=True)["net.pt"].status == "converted"


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("had_output", [False, True])
def test_a_file_put_where_a_conversion_failed_is_kept(old, new, force, had_output):
    if had_output:
        run(fill(old, {"net.pt": MODEL}), new)
        (new / "net.pt").unlink()
    run(fill(old, {"net.pt": TRUNCATED}), new)
    fill(new, {"net.pt": b"mine"})
    assert "nothing shows" in run(fill(old, {"net.pt": MODEL}), new, force=force)["net.pt"].cause
    assert (new / "net.pt").read_bytes() == b"mine"


def test_a_model_py_does_not_make_a_folder_ours(old, new):
    before = snapshot(fill(new / "net", {"model.py": b"mine", "data/labels.csv": b"mine"}))
    report = run(fill(old, {"net.pt": MODEL}), new, to="python", force=True)["net.pt"]
    assert "did not write: 'data/labels.csv', 'model.py'" in report.cause
    assert snapshot(new / "net") == before


def test_a_link_beside_an_output_is_no_edit_and_is_kept(old, new):
    run(fill(old, {"net.pt": MODEL}), new, to="python")
    fill(new, {"net/train.py": b"mine"})
    assert run(old, new, to="python")["net.pt"].status == "unchanged"
    (new / "net/train.py").unlink()
    (new / "net/data").symlink_to(old)
    assert "'data'" in run(fill(old, {"net.pt": OTHER_MODEL}), new, to="python")["net.pt"].cause


def test_a_folder_that_convert_wrote_goes_only_with_force(old, new):
    run(fill(old, {"net.pt": TRUNCATED}), new, to="python")
    modelconv.convert(sample("net_gru").source, new / "net", to="python")
    assert "already exists" in run(fill(old, {"net.pt": MODEL}), new, to="python")["net.pt"].cause
    assert run(old, new, to="python", force=True)["net.pt"].status == "converted"


def test_a_file_that_appears_during_the_conversion_is_kept(old, new, monkeypatch):
    def convert(*arguments, **options):
        fill(new, {"net.pt": b"mine"})
        return modelconv.convert(*arguments, **options)

    monkeypatch.setattr("modelconv.migration.tasks.convert", convert)
    assert run(fill(old, {"net.pt": MODEL}), new)["net.pt"].status == "failed"
    assert (new / "net.pt").read_bytes() == b"mine"


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_an_output_that_the_journal_never_heard_of_is_still_ours(old, new):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "finish", interrupt)
        run(fill(old, {"net.pt": MODEL}), new)
    assert (new / "net.pt").exists()
    assert run(fill(old, {"net.pt": OTHER_MODEL}), new)["net.pt"].status == "converted"
    assert outputs_in(new) == ["net.pt"]


def test_a_half_uploaded_folder_is_still_ours(old, monkeypatch):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    new, upload = f"memory://{os.urandom(4).hex()}", RemotePlace.put
    run(fill(old, {"net.pt": sample("extra_files").source.read_bytes()}), new, to="python")
    with monkeypatch.context() as patch:
        patch.setattr(
            RemotePlace,
            "put",
            lambda *a, **k: 1 / 0 if a[0].path.endswith(".py") else upload(*a, **k),
        )
        assert run(fill(old, {"net.pt": MODEL}), new, to="python")["net.pt"].status == "failed"
    assert run(fill(old, {"net.pt": OTHER_MODEL}), new, to="python")["net.pt"].status == "converted"
    assert len(memory.find(new)) == 4  # the journal, the manifest, the code and the weights
    assert modelconv.verify(old / "net.pt", f"{new}/net").ok
    memory.rm(new, recursive=True)


def test_the_file_of_names_is_no_output(old, new):
    run(fill(old, {"net.pt": MODEL}), new)
    report = run(old, new, names_from=new / "net.pt", force=True)["net.pt"]
    assert "--names-from" in report.cause


@pytest.fixture
def ignoring_case(tmp_path, monkeypatch):
    """Below `tmp_path`, folders are made and files looked up in lower case."""

    def folding(function):
        def call(path, *arguments, **options):
            if str(path).startswith(str(tmp_path)):
                path = f"{tmp_path}{str(path).removeprefix(str(tmp_path)).lower()}"
            return function(path, *arguments, **options)

        return call

    def start():
        for name in ("stat", "mkdir"):
            monkeypatch.setattr(os, name, folding(getattr(os, name)))

    return start


def test_the_disk_decides_whether_two_folders_are_one(old, tmp_path, ignoring_case):
    if not (tmp_path / "OLD").exists():
        modelconv.Migration(old, tmp_path / "OLD")
    ignoring_case()
    for new in ("OLD", "Old/new"):
        with pytest.raises(OptionError, match="overlaps"):
            modelconv.Migration(old, tmp_path / new)


def test_the_disk_decides_whether_two_outputs_are_one(old, new, ignoring_case):
    if len(os.listdir(fill(old, {"net.pt": MODEL, "Net.pt": OTHER_MODEL}))) == 1:
        pytest.skip("OLD needs a disk that keeps the two apart")
    assert set(statuses(run(old, new, to="torchscript")).values()) == {"converted"}
    shutil.rmtree(new)
    run(old, new, to="torchscript", include="net.pt")
    ignoring_case()
    reports = run(old, new, to="torchscript", force=True)
    assert statuses(reports) == {"net.pt": "unchanged", "Net.pt": "failed"}
    assert "for one name" in reports["Net.pt"].cause
