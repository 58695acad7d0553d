import hashlib
import subprocess
import sys
from uuid import uuid4

import pytest
from click.testing import CliRunner

from modelconv.cli import main
from tests.migration.stores import MODEL, SAMPLES, TRUNCATED, fill, outputs_in, records_in
from tests.readers.archives import unzipped


@pytest.fixture
def migrate(tmp_path):
    fill(tmp_path / "old", {"a.pt": MODEL, "sub/cut.pt": TRUNCATED, "notes.txt": b"text"})

    def invoke(*options):
        arguments = ["migrate", str(tmp_path / "old"), str(tmp_path / "new"), "-j1", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


def test_the_summary_names_each_failure_and_the_code_left_behind(migrate, tmp_path):
    fill(tmp_path / "old", {"red\x1b[31m\n.pt": TRUNCATED})
    result = migrate()
    assert result.exit_code == 1
    assert "Error: sub/cut.pt: " in result.stderr
    assert "Error: red\\x1b[31m\\n.pt: " in result.stderr
    assert "The code of 1 model was left behind" in result.stdout
    assert "--to" not in result.stdout  # nothing has checked that the code would convert
    assert result.stdout.endswith("4 files: 1 converted, 0 unchanged, 1 skipped, 2 failed.\n")


def test_json_has_a_record_for_each_file(migrate, tmp_path):
    fill(tmp_path / "old", {"gpu.pt": (SAMPLES / "packagings/traced_on_gpu.pt").read_bytes()})
    result = migrate("--json", "--to=torchscript", "--exclude=sub")
    records = records_in(result.stdout)
    assert result.exit_code == 0 and "left behind" not in result.stderr
    assert {name: record["status"] for name, record in records.items()} == {
        "a.pt": "converted",
        "gpu.pt": "converted",
        "notes.txt": "skipped",
    }
    record, output = records["a.pt"], (tmp_path / "new/a.pt").read_bytes()
    assert record["source_sha256"] == hashlib.sha256(MODEL).hexdigest()
    assert record["output_sha256"] == hashlib.sha256(output).hexdigest()
    assert record["seconds"] > 0 and record["warnings"] == []
    assert any("cuda" in change for change in records["gpu.pt"]["changes"])


def test_a_dry_run_writes_nothing(migrate, tmp_path):
    log = tmp_path / "log"
    result = migrate("--dry-run", "--to=safetensors", "--include=a.*", f"--memory-log={log}")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "Would write a.safetensors from a.pt",
        "1 file: 1 planned, 0 unchanged, 0 skipped, 0 failed.",
    ]
    assert not (tmp_path / "new").exists() and not log.exists()


def test_names_that_are_not_unicode_survive_the_journal(migrate, tmp_path):
    try:
        fill(tmp_path / "old", {"caf\udce9.pt": MODEL})
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    assert "1 converted" in migrate("--include=caf*", f"--memory-log={tmp_path}/log").stdout
    assert "1 unchanged" in migrate("--include=caf*").stdout
    assert outputs_in(tmp_path / "new") == ["caf\udce9.pt"]


@pytest.mark.parametrize(
    "options",
    [["--jobs=0"], ["--timeout=0"], ["--scheduler=unused"], ["--to=torchscript", "--constants"]],
)
def test_wrong_usage(migrate, options):
    assert migrate(*options).exit_code == 2


def test_a_local_migration_imports_no_extra(tmp_path):
    fill(tmp_path / "old", {"a.pt": MODEL})
    script = (
        "import sys, modelconv.cli\n"
        "modelconv.cli.main(['migrate', 'old', 'new'], standalone_mode=False)\n"
        "modelconv.cli.main(['convert', 'old/a.pt', 'a.pt'], standalone_mode=False)\n"
        "heavy = {'torch', 'fsspec', 'distributed', 'modelconv._protos.memory_log_pb2'}\n"
        "print(sorted(heavy & set(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines()[-1] == "[]"


def test_outputs_replaced_for_other_options_are_told_of(migrate):
    assert "Replaced" not in migrate("--to=torchscript").stdout
    because = "1 earlier output, because the options changed:"
    assert (
        f"Would replace {because} --to torchscript -> state-dict\n" in migrate("--dry-run").stdout
    )
    assert f"Replaced {because} --to torchscript -> state-dict\n" in migrate().stdout
    changes = "--device not given -> cuda; --constants not given -> given"
    line = next(
        s for s in migrate("--device=cuda", "--constants").stdout.split("\n") if because in s
    )
    assert set(line.partition(": ")[2].split("; ")) == set(changes.split("; "))
    assert "Replaced" not in migrate("--device=cuda", "--constants").stdout


def test_an_archive_that_starts_with_zeros_fails_and_is_not_copied(migrate, tmp_path):
    fill(tmp_path / "old", {"zeros.pt": bytes(4096) + MODEL[4096:]})
    result = migrate("--copy-others", "--include=zeros.pt")
    assert result.exit_code == 1 and "Error: zeros.pt: " in result.stderr
    assert outputs_in(tmp_path / "new") == []


def test_a_pattern_that_fits_nothing_gives_a_warning(migrate):
    result = migrate("--dry-run", "--include=*.pt", "--include=*.pth")
    assert result.stderr.startswith("Warning: --include *.pth fits no file")
    assert result.stderr.count("\n") == 1


def test_missing_records_lead_to_the_command_that_takes_them(migrate, tmp_path):
    fill(tmp_path / "old", {"bare.json": unzipped("old.pb")["model.json"]})
    assert "`modelconv convert --records`" in migrate("--include=bare.json").stderr


def test_ctrl_c_says_how_to_resume(migrate, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("modelconv.Migration.next", interrupt)
    result = migrate()
    assert result.exit_code == 1 and "run the same command to resume" in result.stderr


@pytest.mark.parametrize("device", ["cpu", "keep"])
def test_onnx_outputs_tell_of_their_state_and_not_of_folded_weights(tmp_path, device):
    pytest.importorskip("onnxruntime")
    models = {
        "counter.pt": SAMPLES / "models/1.2.0/script_counter.pt",
        "old.pb": SAMPLES / "old.pb",
    }
    fill(tmp_path, {name: path.read_bytes() for name, path in models.items()})
    # In memory, so that the files are converted in this process.
    command = ["migrate", str(tmp_path), f"memory://{uuid4()}", "--to=onnx", "--verify"]
    result = CliRunner().invoke(main, [*command, f"--device={device}"])
    assert result.exit_code == 0 and result.stdout.count("Note: ") == 1
    assert "Note: counter.pt: the model keeps state" in result.stdout
    assert "numpy.load('counter.state.npz')" in result.stdout
    assert ("cannot be compared" in result.stderr) == (device == "keep")  # where nothing is run
