"""What the command advises works, and what it reports is so."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

import modelconv
from modelconv.cli import main
from tests.api.archives import rewritten, sample, with_flipped_bit
from tests.cases import SAMPLES
from tests.migration.stores import fill
from tests.readers.archives import unzipped

NET = sample("net_constants")
PICKLED = min(SAMPLES.glob("later/1.4.0/net_*.pt"))


@pytest.fixture(autouse=True)
def in_folder_with_old_pb(tmp_path, monkeypatch):
    shutil.copy(NET.source, tmp_path / "old.pb")
    monkeypatch.chdir(tmp_path)


def run(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


@pytest.mark.parametrize("is_missing", [False, True])
@pytest.mark.parametrize(
    ("source", "flag"), [(NET.source, ""), (NET.source, "--salvage"), (PICKLED, "--salvage")]
)
def test_damaged_code_is_told_of_and_not_offered(source, flag, is_missing):
    code = min(key for key in unzipped(source) if key.startswith("code/") and key.endswith(".py"))
    if is_missing:
        rewritten(source, Path("bad.pt"), lambda key, data: None if key == code else data)
    else:
        with_flipped_bit(source, Path("bad.pt"), code)
    result = run(f"convert bad.pt out.pt {flag}")
    assert result.exit_code == 0
    assert "the code is damaged" in result.stderr and code in result.stderr
    assert "torchscript" not in result.output and "has code" not in result.output


def with_code(change):
    def edit(key, data):
        return change(data) if key.startswith("code/") and key.endswith(".py") else data

    rewritten(NET.source, Path("edited.pt"), edit)


def test_refused_code_is_told_of_and_not_offered():
    with_code(lambda code: code.replace(b"torch.sub(", b"torch.no_such_operator("))
    result = run("convert edited.pt out.pt")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "no_such_operator" in result.stdout and "--to" not in result.stdout
    assert not modelconv.convert("edited.pt", "again.pt").code_left_behind


def test_long_code_is_left_for_inspect_to_check():
    with_code(lambda code: code + b"\n" * 100_000)
    output = run("convert edited.pt out.pt").stdout
    assert "modelconv inspect edited.pt" in output and "--to" not in output


def test_the_offered_names_are_free():
    os.rename("old.pb", "net.ts")
    assert "convert net.ts net2.ts --to torchscript" in run("convert net.ts net.pt").stdout


def test_the_line_that_opens_a_folder_works_for_one_after_another(tmp_path):
    names = {}
    os.mkdir("other")
    for case, folder in [(NET, "out"), (sample("net_gru"), f"file://{tmp_path}/other/out")]:
        output = run(f"convert {case.source} {folder} --to python").stdout
        exec(output.splitlines()[-1].strip(), names)
        case.check_state(names["model"].state_dict())


def test_a_name_that_the_console_cannot_show_is_escaped():
    os.rename("old.pb", "模型.pb")
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}

    def last_line(*arguments):
        command = [sys.executable, "-m", "modelconv", *arguments]
        return subprocess.check_output(command, env=environment).decode("cp1252").splitlines()[-1]

    assert last_line("inspect", "模型.pb").startswith("Total")
    names = {"torch": torch}
    exec(last_line("convert", "模型.pb", "新.pt").strip(), names)
    NET.check_state(names["state"])


def test_a_pattern_is_not_expanded_on_windows(monkeypatch, capsys):
    fill(Path("old"), {"a.pb": NET.source.read_bytes()})
    monkeypatch.setattr("click.core.os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    arguments = ["modelconv", "migrate", "old", "new", "--dry-run", "--exclude", "*.pb"]
    monkeypatch.setattr(sys, "argv", arguments)
    main(standalone_mode=False)
    assert capsys.readouterr().out.startswith("0 files")


def test_a_salvaged_file_is_not_offered_to_a_format_that_would_refuse_it():
    Path("cut.pb").write_bytes(NET.source.read_bytes()[:-30])
    result = run("convert cut.pb out.pt --salvage")
    assert result.exit_code == 0 and "--to" not in result.output


@pytest.mark.parametrize("flag", ["", "--salvage"])
@pytest.mark.parametrize(("source", "key"), [(NET.source, "model.json"), (PICKLED, "data.pkl")])
def test_salvage_is_not_advised_where_it_cannot_help(source, key, flag):
    with_flipped_bit(source, Path("bad.pt"), key)
    result = run(f"convert bad.pt out.pt {flag}")
    assert result.exit_code == 1
    assert key in result.stderr and "--salvage" not in result.stderr


@pytest.mark.parametrize(("cut_at", "can_help"), [(b"/model.json", False), (b"PK\1\2", True)])
def test_salvage_is_advised_for_a_cut_zip_only_if_it_has_its_descriptor(cut_at, can_help):
    Path("cut.pb").write_bytes(NET.source.read_bytes().partition(cut_at)[0])
    refusal = run("convert cut.pb out.pt").stderr
    assert "truncated" in refusal and ("--salvage" in refusal) == can_help
    assert (run("convert cut.pb out.pt --salvage").exit_code == 0) == can_help


def test_the_advised_salvage_can_be_added_to_the_command():
    with_flipped_bit(NET.source, Path("bad.pt"), "tensors/0")
    command = "convert bad.pt out.pt --to torchscript"
    assert "--to state-dict --salvage" in run(command).stderr
    assert "Wrote out.pt" in run(f"{command} --to state-dict --salvage").stdout


def test_a_suffix_that_misleads_the_loader():
    result = run("convert old.pb out.safetensors --to state-dict")
    assert "rename it to end in .pt" in result.stderr
    names = {"torch": torch}
    exec(result.stdout.splitlines()[-1].strip(), names)
    NET.check_state(names["state"])
    verified = run("verify old.pb out.safetensors")
    assert verified.exit_code == 0 and "rename it to end in .pt" in verified.stderr


@pytest.mark.parametrize("device", ["cuda", "keep"])
def test_safetensors_records_no_device(device):
    report = modelconv.convert("old.pb", "out.safetensors", map_location=device)
    assert report.changes == ()
    assert report.warnings == (
        f"safetensors records no device, so --device {device} has no effect",
    )


@pytest.mark.parametrize("name", ["state_params", "plan_module_script"])
def test_numbered_keys_lead_to_names_from(name):
    shutil.copy(SAMPLES / f"pysyft/{name}.pb", "syft.pb")
    assert "--names-from" in run("convert syft.pb out.pt").stdout
    assert "--names-from FILE" not in run("convert syft.pb named.pt --names-from out.pt").stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", ["inspect old.pb", "inspect old.pb --json", "--help"])
def test_a_full_stdout_gives_one_line(arguments):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "modelconv", *arguments.split()]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: cannot print the result: No space left on device\n"
