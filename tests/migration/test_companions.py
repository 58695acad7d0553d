"""A migration whose outputs have several files."""

import os
from unittest.mock import Mock
from uuid import uuid4

import fsspec
import pytest

from modelconv.migration import isolation
from modelconv.migration.journal import Journal
from modelconv.storage.local import LocalPlace
from tests.migration.stores import JOURNAL, MODEL, OTHER_MODEL, fill, outputs_in, run, snapshot
from tests.storage.several_files import contents, writing

STATE, DATA = {".state.npz": b"state"}, {".onnx.data": b"data"}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolation, "call", lambda _, function, *given, **__: function(*given))


def migrate(old, new, beside, model=None, **options):
    with writing(beside):
        fill(old, {"d/a.pt": model} if model else {})
        return run(old, new, to="onnx", **options)["d/a.pt"]


def test_companions_are_reported_kept_restored_and_removed(old, new):
    report = migrate(old, new, STATE | DATA, MODEL)
    assert report.companions == ("d/a.state.npz", "d/a.onnx.data")
    before = snapshot(new)
    again = migrate(old, new, STATE | DATA)
    assert (again.status, again.companions) == ("unchanged", report.companions)
    assert snapshot(new) == before
    os.utime(new / "d/a.state.npz")
    assert migrate(old, new, STATE | DATA).status == "unchanged"
    (new / "d/a.onnx.data").unlink()
    assert migrate(old, new, STATE | DATA).status == "converted"
    assert migrate(old, new, {".state.npz": b"other"}, OTHER_MODEL).status == "converted"
    assert contents(new) == {"d/a.state.npz": b"other"}


def test_an_edited_companion_needs_force_and_is_never_removed(old, new):
    migrate(old, new, STATE, MODEL)
    fill(new, {"d/a.state.npz": b"edited"})
    assert "was changed" in migrate(old, new, STATE).cause
    assert migrate(old, new, STATE, force=True).status == "converted"
    fill(new, {"d/a.state.npz": b"edited"})
    assert migrate(old, new, {}, OTHER_MODEL, force=True).status == "converted"
    assert contents(new) == {"d/a.state.npz": b"edited"}


def test_a_strangers_file_is_never_replaced(old, new):
    fill(new, {"d/a.state.npz": b"mine"})
    assert "nothing shows" in migrate(old, new, STATE, MODEL, force=True).cause
    assert outputs_in(new) == ["d/a.state.npz"]


def test_companions_stay_ours_when_the_main_file_is_deleted(old, new):
    migrate(old, new, STATE | DATA, MODEL)
    (new / "d/a.onnx").unlink()
    assert migrate(old, new, {".state.npz": b"other"}).status == "converted"
    assert contents(new) == {"d/a.state.npz": b"other"}


@pytest.mark.parametrize("where", ["before the main file", "before the journal"])
def test_a_killed_run_is_resumed(old, new, where):
    migrate(old, new, STATE, MODEL)
    put = LocalPlace.put

    def dying(place, *arguments, **options):
        if place.path == new / "d/a.onnx":
            raise KeyboardInterrupt
        put(place, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if where == "before the journal":
            patch.setattr(Journal, "finish", lambda *_: dying(LocalPlace("", new / "d/a.onnx")))
        else:
            patch.setattr(LocalPlace, "put", dying)
            patch.setattr(LocalPlace, "remove", Mock(side_effect=OSError))  # a kill undoes nothing
        with pytest.raises(KeyboardInterrupt):
            migrate(old, new, {".state.npz": b"second", **DATA}, OTHER_MODEL)
    assert contents(new)["d/a.state.npz"] == b"second"
    assert migrate(old, new, {".state.npz": b"third"}).status == "converted"
    assert contents(new) == {"d/a.state.npz": b"third"}


def test_a_new_output_avoids_the_name_of_a_copy_and_an_old_one_is_refused(old, new, tmp_path):
    migrate(old, new, {}, MODEL)
    fill(old, {"d/a.state.npz": b"copied"})
    report = migrate(old, tmp_path / "fresh", STATE, copy_others=True)
    assert (report.output, report.companions) == ("d/a.pt.onnx", ("d/a.pt.state.npz",))
    assert "another output has" in migrate(old, new, STATE, OTHER_MODEL, copy_others=True).cause
    assert contents(new) == {"d/a.state.npz": b"copied"}


def test_a_journal_cannot_name_a_companion_in_another_folder(old, new):
    migrate(old, new, STATE, MODEL)
    fill(new, {"mine": b"state"})
    (new / JOURNAL).write_text((new / JOURNAL).read_text().replace("  a.state.npz", "  ../mine"))
    migrate(old, new, {}, OTHER_MODEL)
    assert (new / "mine").exists()


def test_on_a_remote_store(old, tmp_path):
    new = f"memory://{uuid4()}"
    assert migrate(old, new, STATE | DATA, MODEL).status == "converted"
    assert migrate(old, new, STATE | DATA).status == "unchanged"
    assert migrate(old, new, DATA, OTHER_MODEL).companions == ("d/a.onnx.data",)
    found = fsspec.filesystem("memory").find(f"{new}/d")
    assert [name.rpartition("/")[2] for name in found] == ["a.onnx", "a.onnx.data"]
