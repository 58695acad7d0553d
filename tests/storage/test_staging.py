"""An output appears whole or not at all, and never at the cost of another file."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import modelconv
from modelconv.errors import OutputError
from modelconv.storage import locate
from modelconv.storage.staging import Destination
from modelconv.writers.output_file import OutputFile
from tests import cases
from tests.api.archives import sample, snapshot
from tests.migration.stores import fill

SOURCE = sample("extra_files").source
FORMATS = ["state-dict", "safetensors", "torchscript", "python"]
STEPS = [(OutputFile, "write"), (os, "mkdir"), (os, "fsync"), (os, "rename"), (os, "replace")]


def staged(path, force):
    return Destination(locate(path), force).staged()


def fail_at(step, error, monkeypatch):
    """Make the `step`th call that touches the disk raise. Returns the list of calls made."""
    calls = []

    def failing(function):
        def call(*args, **kwargs):
            calls.append(function.__name__)
            if len(calls) == step:
                raise error
            return function(*args, **kwargs)

        return call

    for owner, name in STEPS:
        monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
    return calls


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("existing", [False, True], ids=["new", "replacing"])
@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), OutputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
    ids=["full-disk", "ctrl-c"],
)
def test_a_failure_at_any_step_changes_nothing(to, existing, error, raised, tmp_path):
    out = tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        steps = fail_at(0, error, patch)
        modelconv.convert(SOURCE, out, to=to, force=True)
    (shutil.rmtree if out.is_dir() else os.unlink)(out)
    if existing:
        modelconv.convert(sample("net_double").source, out, to=to)
    before = snapshot(tmp_path)
    # The very last step syncs the parent folder, when the output already stands.
    count = len(steps) - 1 + (existing and to == "python")
    for step in range(1, count + 1):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(raised):
            fail_at(step, error, patch)
            modelconv.convert(SOURCE, out, to=to, force=True)
        assert snapshot(tmp_path) == before, f"step {step}"


@pytest.mark.parametrize("to", ["state-dict", "python"])
def test_everything_is_synced_before_it_has_its_name_and_the_parent_after(
    to, tmp_path, monkeypatch
):
    out, synced = tmp_path / "out", {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: out.exists()}))
    modelconv.convert(SOURCE, out, to=to)
    expected = {path.stat().st_ino: False for path in tmp_path.rglob("*")}
    assert synced == {**expected, tmp_path.stat().st_ino: True}


def test_an_existing_file_needs_force(tmp_path):
    out = tmp_path / "out.pt"
    out.write_text("mine")
    with pytest.raises(OutputError, match="--force"):
        modelconv.convert(SOURCE, out)
    assert out.read_text() == "mine"
    modelconv.convert(SOURCE, out, force=True)
    assert modelconv.verify(SOURCE, out).ok


@pytest.fixture(params=[True, False], ids=["links", "no-links"])
def any_file_system(request, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EPERM, "no hard links here")

    if not request.param:
        monkeypatch.setattr(os, "link", refuse)


def test_a_file_that_appears_meanwhile_is_kept(tmp_path, any_file_system):
    out = tmp_path / "out"
    with pytest.raises(OutputError, match="already exists"), staged(out, force=False) as temporary:
        temporary.write_text("ours")
        out.write_text("theirs")
    assert snapshot(tmp_path) == {out: b"theirs"}


def test_a_new_file_of_the_longest_name_is_all_that_remains(tmp_path, any_file_system):
    out = tmp_path / ("n" * 255)
    with staged(out, force=False) as temporary:
        temporary.write_text("ours")
    assert snapshot(tmp_path) == {out: b"ours"}


@pytest.mark.parametrize("alias", [None, os.link, os.symlink])
def test_the_input_is_never_replaced(alias, tmp_path):
    source = out = Path(shutil.copy(SOURCE, tmp_path / "old.pt"))
    if alias:
        alias(source, out := tmp_path / "alias.pt")
    before = snapshot(tmp_path)
    with source.open("rb") as file:
        for given, target in [(source, out), (out, source), (file, out)]:
            with pytest.raises(OutputError, match="is the input"):
                modelconv.convert(given, target, force=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["unzipped", "bare_beside_records", "json_beside_records", "bare_beside_zip"]
)
def test_no_record_of_the_input_is_replaced(name, tmp_path):
    folder = shutil.copytree(cases.SAMPLES / "packagings" / name, tmp_path / name)
    source = tmp_path / cases.load(f"packagings/{name}").facts["file"]
    before = snapshot(tmp_path)
    for record in filter(Path.is_file, list(folder.rglob("*"))):
        with pytest.raises(OutputError, match="is the input"):
            modelconv.convert(source, record, force=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "files",
    [
        {"thesis.tex": "mine"},
        {"model.py": "# mine", "weights.pt": "mine"},
        {"model.py": '"""Written by modelconv."""', "train.py": "mine"},
    ],
)
def test_force_never_deletes_a_folder_of_the_users(files, tmp_path):
    (tmp_path / "out").mkdir()
    for name, text in files.items():
        (tmp_path / "out" / name).write_text(text)
    before = snapshot(tmp_path)
    for to in FORMATS:
        with pytest.raises(OutputError):
            modelconv.convert(SOURCE, tmp_path / "out", to=to, force=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["extra/mine.txt", "constants7.pt", "constants.pt", "__pycache__/notes.txt", "a/b/c"]
)
def test_force_replaces_our_files_edited_or_not_and_no_other(name, tmp_path):
    out = tmp_path / "out"
    modelconv.convert(SOURCE, out, to="python")
    fill(out, {"model.py": b"# edited", "extra/labels.txt": b"edited", name: b"mine"})
    before = snapshot(tmp_path)
    with pytest.raises(OutputError, match=f"did not write: '{name}'\n"):
        modelconv.convert(SOURCE, out, to="python", force=True)
    assert snapshot(tmp_path) == before
    (out / name).unlink()
    modelconv.convert(SOURCE, out, to="python", force=True)
    assert modelconv.verify(SOURCE, out).ok


def test_a_file_put_into_the_folder_meanwhile_is_kept(tmp_path):
    out = tmp_path / "out"
    modelconv.convert(SOURCE, out, to="python")
    with pytest.raises(OutputError, match="did not write"):
        modelconv.convert(
            SOURCE, out, to="python", force=True, progress=lambda *_: fill(out, {"a": b"mine"})
        )
    assert (out / "a").read_bytes() == b"mine"


def test_an_input_deep_in_the_folder_is_kept(tmp_path):
    out = tmp_path / "out"
    modelconv.convert(SOURCE, out, to="python")
    source = shutil.copy(SOURCE, out / "extra/labels.txt")
    with pytest.raises(OutputError, match="is the input"):
        modelconv.convert(source, out, to="python", force=True)


def test_an_empty_folder_is_filled_and_a_generated_one_needs_force(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    modelconv.convert(SOURCE, out, to="python")
    other = sample("net_constants").source
    with pytest.raises(OutputError, match="--force"):
        modelconv.convert(other, out, to="python")
    modelconv.convert(other, out, to="python", force=True)
    assert modelconv.verify(other, out).ok
    assert list(tmp_path.iterdir()) == [out]


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match="no regular file"):
        modelconv.convert(SOURCE, tmp_path / "pipe", force=True)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(OutputError, match=r"no folder .*absent"):
        modelconv.convert(SOURCE, tmp_path / "absent" / "out.pt")


def test_a_read_only_folder_is_named(tmp_path):
    # Root may write anywhere, so the child gives that up once its first run has imported all.
    script = """
import io, os, sys, modelconv
data = open(sys.argv[1], "rb").read()
modelconv.convert(io.BytesIO(data), "allowed.pt")
if os.geteuid() == 0:
    os.setuid(65534)
try:
    modelconv.convert(io.BytesIO(data), "locked/out.pt")
except modelconv.errors.OutputError as error:
    print(error)
"""
    tmp_path.chmod(0o755)
    (tmp_path / "locked").mkdir(mode=0o555)
    command = [sys.executable, "-c", script, SOURCE]
    assert "locked is read-only" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert not list((tmp_path / "locked").iterdir())


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    out = tmp_path / "out.pt"
    out.touch()
    out.chmod(mode)
    with staged(out, force=True) as temporary:
        assert temporary.parent.stat().st_mode & 0o077 == 0
        temporary.write_bytes(b"new")
    assert (out.stat().st_mode & 0o777, out.read_bytes()) == (mode, b"new")
    assert list(tmp_path.iterdir()) == [out]


def test_a_replaced_folder_keeps_its_modes(tmp_path):
    out = tmp_path / "out"
    modelconv.convert(SOURCE, out, to="python")
    modes = {out: 0o750, out / "weights.pt": 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    modelconv.convert(SOURCE, out, to="python", force=True)
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
