import json
import os
import pty
import resource
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner

import modelconv
from modelconv.cli import main, output
from tests.api.archives import sample, with_descriptor, with_flipped_bit

NET = sample("net_constants")


@pytest.fixture(autouse=True)
def in_folder_with_old_pb(tmp_path, monkeypatch):
    shutil.copy(NET.source, tmp_path / "old.pb")
    monkeypatch.chdir(tmp_path)


def run(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_convert_ends_with_a_line_that_opens_the_output():
    result = run("""convert old.pb 'my "new".pt'""")
    assert (result.exit_code, result.stderr) == (0, "")
    *_, wrote, line = result.stdout.splitlines()
    assert wrote.startswith('Wrote my "new".pt (state-dict, 2 tensors')
    names = {"torch": torch}
    exec(line.strip(), names)
    NET.check_state(names["state"])


def test_the_commands_for_a_runnable_model_work_as_printed():
    os.rename("old.pb", "it's old.pb")
    lines = run("""convert "it's old.pb" out.pt""").stdout.splitlines()
    results = [run(line.strip().removeprefix("modelconv")) for line in lines if "--to" in line]
    assert [result.exit_code for result in results] == [0, 0]
    assert 'torch.jit.load("out.ts")' in results[1].stdout
    assert 'torch::jit::load("out.ts")' in results[1].stdout


@pytest.mark.parametrize(
    "command",
    [
        "convert old.pb",
        "convert old.pb out.pt --to pickle",
        "convert old.pb out.pt --device gpu",
        "convert old.pb out.pt --rename nothing",
        "convert old.pb out.ts --constants",
        "convert old.pb out.pt --input 1,2",
        "frobnicate",
    ],
)
def test_wrong_usage_exits_2(command):
    assert run(command).exit_code == 2
    assert os.listdir() == ["old.pb"]


@pytest.mark.parametrize(
    "command", ["convert gone.pb out.pt", "inspect gone.pb", "verify gone.pb x"]
)
def test_a_refusal_is_one_message_and_exit_1(command):
    result = run(command)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: gone.pb: ")


def test_salvage_lists_the_losses_and_exits_1(tmp_path):
    with_flipped_bit(sample("net_gru").source, tmp_path / "bad.pt", "tensors/1")
    result = run("convert bad.pt out.pt --salvage")
    (lost,) = set(sample("net_gru").state) - set(torch.load("out.pt", weights_only=True))
    assert result.exit_code == 1
    assert f"  {lost}: " in result.stderr


def test_verify_exits_by_its_verdict():
    run("convert old.pb out.pt --rename conv.=")
    assert run("verify old.pb out.pt --rename conv.=").exit_code == 0
    result = run("verify old.pb out.pt")
    assert result.exit_code == 1
    assert "'conv.weight' is missing" in result.stdout


def test_inspect_shows_the_tree_and_the_code():
    text = run("inspect old.pb --code").stdout
    shape = list(NET.state["conv.weight"].shape)
    for words in ("PyTorch 1.2", f"float32{shape}", "CONSTANTS.c", "2 tensors", "def forward"):
        assert words in text


def test_inspect_json_is_the_summary():
    summary = json.loads(run("inspect old.pb --json").stdout)
    assert [tensor["key"] for tensor in summary["modules"][1]["tensors"]] == list(NET.state)


def test_names_cannot_steer_the_terminal(tmp_path):
    def rename(descriptor):
        descriptor["mainModule"]["submodules"][0]["name"] = "\x1b]0;x\x07\nTotal"

    with_descriptor(NET.source, tmp_path / "odd.pt", rename)
    assert r"\x1b]0;x\x07\nTotal" in run("inspect odd.pt").stdout


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "inspect old.pb",
        "convert old.pb out.pt",
        "convert old.pb out.safetensors",
        "convert old.pb out.ts",
    ],
)
def test_torch_is_not_imported(command):
    result = run_python("-X", "importtime", "-m", "modelconv", *command.split(), check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "fsspec", "distributed"}


def test_a_command_that_needs_torch_says_so_where_it_is_missing():
    program = "import sys; sys.modules['torch'] = None; from modelconv.cli import main; main()"
    result = run_python("-c", program, "verify", "old.pb", "out.pt")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: this needs torch")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_nothing(number):
    program = (
        "import os, signal; from modelconv.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"os.fsync = lambda _: signal.raise_signal({number.value}); main()"
    )
    result = run_python("-c", program, "convert", "old.pb", "out.pt")
    assert (result.returncode, result.stderr.strip()) == (1, "Aborted!")
    assert os.listdir() == ["old.pb"]


def test_a_file_that_cannot_grow_leaves_nothing():
    result = run_python(
        *shlex.split("-B -m modelconv convert old.pb out.pt"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert result.returncode == 1
    assert result.stderr == "Error: old.pb: cannot write out.pt: File too large\n"
    assert os.listdir() == ["old.pb"]


def test_the_bar_shows_on_a_terminal_only(monkeypatch):
    with output.progress_bar() as progress:
        assert progress is None
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(output, "_QUIET_SECONDS", 0)
        with output.progress_bar() as progress:
            progress(1024, 4096)
        assert b"1.0 KiB of 4.0 KiB" in shown.read(1000)


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(modelconv, name).__doc__ for name in modelconv.__all__)
    assert not hasattr(modelconv, "Model")
