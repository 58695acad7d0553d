import dataclasses
import hashlib
import io
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch

import modelconv
from modelconv.errors import OptionError
from tests import cases
from tests.migration.stores import (
    MODEL,
    OTHER_MODEL,
    ROOT,
    SAMPLES,
    TRUNCATED,
    fill,
    outputs_in,
    run,
    snapshot,
    statuses,
)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_rounds(old, new):
    fill(old, {"a.pt": MODEL, "sub/b.bin": OTHER_MODEL, "cut.pt": TRUNCATED, "notes.pt": b"text"})
    before = snapshot(old)
    migration = modelconv.Migration(old, new, to="safetensors", jobs=1)
    start = migration.initialize()
    assert (start.pending, start.skipped) == (("a.pt", "cut.pt", "sub/b.bin"), ("notes.pt",))

    first = migration.next(start, [old / "sub/b.bin", "cut.pt"])
    assert isinstance(first, modelconv.IterationResult)
    assert (start.round, len(start.pending)) == (0, 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        start.round = 1
    state = first.state
    assert (state.pending, state.finished, state.failed) == (("a.pt",), ("sub/b.bin",), ("cut.pt",))
    assert type(first.metrics) is dict
    assert [first.metrics[key] for key in ("files", "converted", "failed")] == [2, 1, 1]
    good, bad = first.outputs
    assert good.source_sha256 == sha256(OTHER_MODEL)
    assert good.output_sha256 == sha256((new / "sub/b.safetensors").read_bytes())
    assert good.code_left_behind and good.seconds > 0
    assert (bad.status, bad.source_sha256) == ("failed", sha256(TRUNCATED))

    assert modelconv.Migration(old, new, to="safetensors").initialize().finished == ("sub/b.bin",)
    state, metrics, _ = migration.next(state)
    assert (state.round, state.pending, metrics["files"]) == (2, (), 1)
    assert outputs_in(new) == ["a.safetensors", "sub/b.safetensors"]
    assert not modelconv.verify(old / "a.pt", new / "a.safetensors").differences
    assert snapshot(old) == before


def test_a_round_sees_what_changed_since_the_start(old, new):
    fill(old, {"mended.pt": TRUNCATED, "gone.pt": MODEL, "was-text.pt": b"text"})
    with modelconv.Migration(old, new, jobs=1) as migration:
        state = migration.next(migration.initialize(), "mended.pt").state
        assert state.failed == ("mended.pt",)
        fill(old, {"mended.pt": MODEL, "late.pt": MODEL, "was-text.pt": MODEL})
        (old / "gone.pt").unlink()
        state = migration.next(state, ["mended.pt", "late.pt", "gone.pt", "was-text.pt"]).state
        assert state.finished == ("late.pt", "mended.pt", "was-text.pt")
        assert (state.failed, state.skipped) == (("gone.pt",), ())
        for outside in ("../elsewhere.pt", old.parent / "elsewhere.pt"):
            with pytest.raises(OptionError, match="not in"):
                migration.next(state, [outside])


def test_only_what_changed_is_done_again(old, new):
    fill(old, {f"{name}.pt": MODEL for name in ("same", "touched", "edited", "lost", "broken")})
    fill(old, {"cut.pt": TRUNCATED})
    first = run(old, new)
    before = snapshot(new)
    again = run(old, new, map_location="cpu", rename={})
    assert sorted(statuses(again).values()) == ["failed"] + ["unchanged"] * 5
    assert again["same.pt"] == dataclasses.replace(first["same.pt"], status="unchanged", seconds=0)
    assert snapshot(new) == before

    os.utime(old / "touched.pt", (1, 1))
    fill(old, {"edited.pt": OTHER_MODEL, "cut.pt": MODEL, "broken.pt": TRUNCATED})
    (new / "lost.pt").unlink()
    reports = run(old, new)
    assert statuses(reports) == {
        "same.pt": "unchanged",
        "touched.pt": "unchanged",
        "edited.pt": "converted",
        "lost.pt": "converted",
        "cut.pt": "converted",
        "broken.pt": "failed",
    }
    assert "earlier run" in reports["broken.pt"].warnings[0]
    assert snapshot(new)["touched.pt"] == before["touched.pt"]

    assert run(old, new, rename={"weight": "w"})["same.pt"].status == "converted"
    assert not any("weight" in key for key in torch.load(new / "same.pt", weights_only=True))


def test_an_edit_that_keeps_size_and_time_is_seen(old, new):
    fill(old, {"notes.txt": b"one"})
    run(old, new, copy_others=True)
    before = (old / "notes.txt").stat()
    fill(old, {"notes.txt": b"two"})
    os.utime(old / "notes.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    run(old, new, copy_others=True)
    assert (new / "notes.txt").read_bytes() == b"two"


def test_force_replaces_an_edited_file_and_never_a_foreign_one(old, new):
    fill(old, {"edited.pt": MODEL})
    run(old, new)
    fill(old, {"foreign.pt": MODEL})
    fill(new, {"edited.pt": b"mine", "foreign.pt": b"mine"})
    for _ in range(2):
        reports = run(old, new)
        assert "already exists" in reports["foreign.pt"].cause
        assert "was changed" in reports["edited.pt"].cause
        assert (new / "edited.pt").read_bytes() == (new / "foreign.pt").read_bytes() == b"mine"
    assert statuses(run(old, new, force=True)) == {"edited.pt": "converted", "foreign.pt": "failed"}
    assert (new / "foreign.pt").read_bytes() == b"mine"


def test_new_can_replace_old(old, new):
    modern = io.BytesIO()
    torch.save({"weight": torch.ones(2)}, modern)
    others = {"modern.pt": modern.getvalue(), "bin/run.sh": b"#!/bin/sh", "model.json": b'{"a": 1}'}
    fill(old, {"v1/net.pb": MODEL, "v1/net.pt": OTHER_MODEL, **others})
    (old / "bin/run.sh").chmod(0o755)
    (old / "empty").mkdir()
    (old / "latest").symlink_to("v1")
    (old / "best.pt").symlink_to("v1/net.pt")
    os.mkfifo(old / "pipe")
    reports = run(old, new, to="torchscript", copy_others=True)
    assert statuses(reports) == {
        **dict.fromkeys([*others, "latest"], "copied"),
        **dict.fromkeys(["best.pt", "v1/net.pb", "v1/net.pt"], "converted"),
        "pipe": "skipped",
    }
    assert all((new / name).read_bytes() == data for name, data in others.items())
    assert os.access(new / "bin/run.sh", os.X_OK) and (new / "empty").is_dir()
    assert os.readlink(new / "latest") == "v1"
    assert not modelconv.verify(old / "latest/net.pb", new / "latest/net.pb").differences
    again = run(old, new, to="torchscript", copy_others=True)
    assert set(statuses(again).values()) == {"unchanged", "skipped"}


def test_a_model_of_several_files_is_one_model(old, new):
    for name in ("unzipped", "bare_beside_records", "bare_beside_zip", "json_beside_records"):
        shutil.copytree(SAMPLES / "packagings" / name, old / name, copy_function=shutil.copyfile)
    fill(old, {"json_beside_records/README": b"text"})
    reports = run(old, new, to="safetensors", copy_others=True)
    assert {name: report.output for name, report in reports.items()} == {
        "unzipped/model": "unzipped/model.safetensors",
        "bare_beside_records/old.pb": "bare_beside_records/old.safetensors",
        "bare_beside_zip/old.pb": "bare_beside_zip/old.safetensors",
        "json_beside_records/model.json": "json_beside_records/model.safetensors",
        "json_beside_records/README": "json_beside_records/README",
    }
    record = old / "unzipped/model/tensors/0"
    record.write_bytes(bytes(record.stat().st_size))
    again = statuses(run(old, new, to="safetensors", copy_others=True))
    assert [name for name in again if again[name] != "unchanged"] == ["unzipped/model"]


def test_files_that_only_have_the_names_of_records_are_copied(old, new):
    files = {
        path.name: path.read_bytes() for path in (SAMPLES / "packagings/bare_beside_zip").iterdir()
    }
    fill(old, {**files, "code/train.py": b"pass", "version": b"2.0"})
    run(old, new, copy_others=True)
    assert outputs_in(new) == ["code/train.py", "old.pt", "version"]


def test_unzipped_torchscript_and_records_in_the_folder_of_the_stem(old, new):
    later = next(SAMPLES.glob("later/1.4.0/*.pt"))
    for place in ("whole", "mixed", "modern"):
        with zipfile.ZipFile(later) as archive:
            fill(old / place, {n.partition("/")[2]: archive.read(n) for n in archive.namelist()})
    fill(old, {"mixed/README": b"text", "modern/version": b"3\n"})
    shutil.unpack_archive(SAMPLES / "packagings/bare_beside_zip/old.zip", old / "net")
    shutil.copyfile(SAMPLES / "packagings/bare_beside_zip/old.pb", old / "net.pb")
    found = statuses(run(old, new))
    assert {name: found[name] for name in found if not name.startswith("modern/")} == {
        "whole": "converted",
        "net.pb": "converted",
        "mixed/data.pkl": "failed",
        "mixed/README": "skipped",
    }
    assert found["modern/data.pkl"] == "skipped"
    assert not modelconv.verify(later, new / "whole.pt").differences


@pytest.mark.parametrize(("to", "folder"), [("state-dict", "a.pt"), ("python", "a")])
def test_force_removes_no_unrelated_folder(old, new, to, folder):
    fill(old, {"a.pt": MODEL})
    fill(new, {f"{folder}/thesis.tex": b"mine"})
    assert "name of a folder" in run(old, new, to=to, force=True)["a.pt"].cause
    assert outputs_in(new) == [f"{folder}/thesis.tex"]


def test_example_inputs_travel_and_count_as_options(old, new):
    fill(old, {"a.pt": MODEL})
    example = torch.zeros(1, 1, 8, 8)

    def pending(inputs):
        return (
            modelconv.Migration(old, new, to="export", example_inputs=inputs).initialize().pending
        )

    assert run(old, new, to="export", example_inputs=example)["a.pt"].output == "a.pt2"
    assert (pending((example.clone(),)), pending(example + 1)) == ((), ("a.pt",))


def test_a_generated_package_is_replaced_whole_and_may_be_imported(old, new):
    fill(old, {"net.pt": MODEL})
    with modelconv.Migration(old, new, to="python", jobs=1) as migration:
        state = migration.next(migration.initialize()).state
        assert (new / "net/model.py").is_file()
        fill(new, {"net/__pycache__/model.pyc": b""})
        assert migration.next(state, ["net.pt"]).metrics["unchanged"] == 1
        fill(old, {"net.pt": OTHER_MODEL})
        assert migration.next(state, ["net.pt"]).metrics["converted"] == 1
    assert not (new / "net/__pycache__").exists()


def test_a_salvaged_file_is_written_and_still_fails(old, new):
    report = run(fill(old, {"cut.pt": bytearray(MODEL).replace(b"tensors/1P", b"tensors/xP")}), new)
    assert report["cut.pt"].status == "failed" and outputs_in(new) == []
    report = run(old, new, salvage=True)["cut.pt"]
    assert report.status == "failed" and "lost 1 tensor" in report.cause
    assert torch.load(new / "cut.pt", weights_only=True)
    assert run(fill(old, {"cut.pt": MODEL}), new)["cut.pt"].status == "converted"
    assert outputs_in(new) == ["cut.pt"]


def test_old_is_never_written_to(old, new):
    fill(old, {"sub/a.pt": MODEL})
    for place in (old, old / "new", old.parent):
        with pytest.raises(OptionError, match="overlaps"):
            modelconv.Migration(old, place)
    with pytest.raises(OptionError, match="overlaps"):
        modelconv.Migration(old, new, memory_log=old / "log")
    new.mkdir()
    (new / "sub").symlink_to(old / "sub")
    before = snapshot(old)
    assert "a link in NEW" in run(old, new, force=True)["sub/a.pt"].cause
    assert snapshot(old) == before


def test_wrong_arguments_are_refused_before_any_work(old, new):
    with pytest.raises(OptionError, match="no such folder"):
        modelconv.Migration(old / "missing", new)
    for options in ({"to": "gguf"}, {"jobs": 0}, {"timeout": 0}, {"to": "onnx", "salvage": True}):
        with pytest.raises(OptionError):
            modelconv.Migration(old, new, **options)
    with pytest.raises(TypeError, match="colour"):
        modelconv.Migration(old, new, colour="red")
    assert not new.exists()


def test_the_script_in_the_docs(old, new):
    fill(old, {"a.pt": MODEL, "b.pt": OTHER_MODEL, "cut.pt": TRUNCATED})
    command = [sys.executable, ROOT / "docs/migrate_in_rounds.py", old, new]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "round 1: 2 of 3 converted\n  'cut.pt': " in done.stdout
    assert outputs_in(new) == ["a.safetensors", "b.safetensors"]


def test_a_copy_does_not_silently_replace_a_converted_output(tmp_path):
    later = cases.load("callers/1.12.1/with_extra_files").source.read_bytes()
    old, new = fill(tmp_path / "old", {"net.pt": later}), tmp_path / "new"

    def migrate(**options):
        with modelconv.Migration(old, new, copy_others=True, jobs=1, **options) as migration:
            return migration.next(migration.initialize(), ["net.pt"]).outputs[0]

    assert migrate(modern=True).status == "converted"
    converted = (new / "net.pt").read_bytes()
    assert migrate().status == "skipped"
    assert (new / "net.pt").read_bytes() == converted != later
    (old / "net.pt").write_bytes(b"no model any more")
    assert migrate().changed_options == ("--to state-dict -> a copy, by --copy-others",)


@pytest.mark.parametrize(("prefix", "advice"), [("", "zip://::"), ("zip://::", "file is there")])
def test_a_zip_that_cannot_be_old_gets_fitting_advice_and_no_new(prefix, advice, tmp_path):
    (tmp_path / "old.zip").write_text("no zip")
    with pytest.raises(modelconv.ModelConvError, match=advice):
        modelconv.Migration(f"{prefix}{tmp_path}/old.zip", tmp_path / "new").initialize()
    assert not (tmp_path / "new").exists()
