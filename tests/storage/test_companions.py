"""An output of several files, from a stand-in for the ONNX writer."""

import os
import stat

import fsspec
import pytest

import modelconv
from modelconv.errors import OutputError
from modelconv.storage import companions, locate
from modelconv.storage.local import LocalPlace
from tests.api.archives import sample, snapshot
from tests.migration.stores import fill
from tests.storage.several_files import contents, writing
from tests.storage.test_staging import fail_at

SOURCE = sample("extra_files").source
BOTH = {".state.npz": b"state", ".onnx.data": b"data"}


def convert(out, beside, **options):
    with writing(beside):
        return modelconv.convert(SOURCE, out, **options)


@pytest.fixture(params=["disk", "ftp"])
def folder(request, served):
    """The path or URL of the folder `served`."""
    return request.getfixturevalue("ftp").url if request.param == "ftp" else str(served)


def test_all_files_arrive_and_are_reported(folder, served):
    report = convert(f"{folder}/m.onnx", BOTH)
    assert [x.rpartition("/")[2] for x in report.files] == ["m.onnx", "m.state.npz", "m.onnx.data"]
    assert contents(served) == {"m.state.npz": b"state", "m.onnx.data": b"data"}
    assert report.nbytes == sum(path.stat().st_size for path in served.iterdir())


def test_a_stale_companion_goes_only_if_it_is_ours(folder, served):
    convert(f"{folder}/m.onnx", BOTH)
    fill(served, {"m.state.npz": b"edited"})
    assert len(convert(f"{folder}/m.onnx", {}, force=True).files) == 1
    assert contents(served) == {"m.state.npz": b"edited"}


def test_another_file_in_the_way_needs_force_and_an_equal_one_does_not(folder, served):
    before = snapshot(fill(served, {"m.onnx.data": b"mine", "m.state.npz": b"state"}))
    with pytest.raises(OutputError, match=r"m\.onnx\.data already exists"):
        convert(f"{folder}/m.onnx", BOTH)
    assert snapshot(served) == before
    convert(f"{folder}/m.onnx", {".state.npz": b"state"})
    convert(f"{folder}/m.onnx", BOTH, force=True)
    assert contents(served) == {"m.state.npz": b"state", "m.onnx.data": b"data"}


def test_no_companion_replaces_a_folder_or_an_input(tmp_path):
    fill(tmp_path, {"a.onnx.data/mine": b"", "b.state.npz": b"example"})
    before = snapshot(tmp_path)
    with pytest.raises(OutputError, match="it is a folder"):
        convert(tmp_path / "a.onnx", BOTH, force=True)
    with pytest.raises(OutputError, match="is the input"):
        convert(tmp_path / "b.onnx", BOTH, force=True, inputs=[str(tmp_path / "b.state.npz")])
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("existing", [False, True], ids=["new", "replacing"])
def test_a_failure_at_any_step_changes_nothing(existing, tmp_path):
    def prepared(name):
        (tmp_path / name).mkdir()
        if existing:
            convert(tmp_path / name / "m.onnx", dict.fromkeys(BOTH, b"old"))
        return tmp_path / name / "m.onnx"

    counted, out = prepared("counted"), prepared("failing")
    with pytest.MonkeyPatch.context() as patch:
        steps = fail_at(0, OSError(), patch)
        convert(counted, BOTH, force=True)
    before = snapshot(out.parent)
    for step in range(1, len(steps)):  # the last syncs the folder, when the output stands
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            fail_at(step, KeyboardInterrupt(), patch)
            convert(out, BOTH, force=True)
        assert snapshot(out.parent) == before


def test_the_main_file_is_absent_while_its_companions_change(tmp_path, monkeypatch):
    convert(tmp_path / "m.onnx", dict.fromkeys(BOTH, b"old"))
    seen, put = {}, LocalPlace.put

    def watched(place, *arguments, **options):
        seen[place.name] = (tmp_path / "m.onnx").exists()
        put(place, *arguments, **options)

    monkeypatch.setattr(LocalPlace, "put", watched)
    convert(tmp_path / "m.onnx", BOTH, force=True)
    assert [*seen.items()] == [("m.state.npz", False), ("m.onnx.data", False), ("m.onnx", False)]


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
def test_companions_are_no_more_open_than_the_source(tmp_path):
    source = fill(tmp_path, {"old.pt": SOURCE.read_bytes()}) / "old.pt"
    source.chmod(0o600)
    with writing(BOTH):
        files = modelconv.convert(source, tmp_path / "m.onnx").files
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in files] == [0o600] * 3


def test_verify_fetches_external_data_and_sees_a_changed_companion(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    out = tmp_path / "é m.onnx"
    modelconv.convert(SOURCE, out)
    onnx.save(
        onnx.load(out), out, save_as_external_data=True, location="é m.onnx.data", size_threshold=0
    )
    companions.record(out, ["é m.onnx.data"])
    onnx.checker.check_model(out)
    assert onnx.load(out).metadata_props[-1].key == "modelconv.companions"
    assert [*companions.recorded(locate(out))] == ["é m.onnx.data"]
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/{out.name}"
    store.pipe({url: out.read_bytes(), f"{url}.data": out.with_suffix(".onnx.data").read_bytes()})
    assert modelconv.verify(SOURCE, url, run=True).ok
    store.pipe(f"{url}.data", store.cat(f"{url}.data") + b"more")
    assert "missing or changed" in modelconv.verify(SOURCE, url, run=True).differences[0]
