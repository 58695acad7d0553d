"""The commands of docs/guide.md, and of the README's first screen, run as they stand."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from modelconv.verification.interpreter import setup_command
from tests import cases

ROOT = cases.SAMPLES.parent
PAGE = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
_FIRST_SCREEN = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## ")[0]
SECTIONS |= dict(job.split("**", 1) for job in _FIRST_SCREEN.split("\n**")[1:])
CPP = SECTIONS.pop("Deploy to C++")


def follow(text, folder):
    (folder / "samples").symlink_to(cases.SAMPLES)
    commands = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\n'
    commands += 'modelconv() { python -m modelconv "$@"; }\n'
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "1"}
    for code, name in re.findall(r"```cpp\n(// (\S+)\n.*?)```", text, re.DOTALL):
        (folder / name).write_text(code, encoding="utf-8")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    assert blocks
    for language, code in blocks:
        words = (
            ["bash", "-ec", commands + code] if language == "sh" else [sys.executable, "-c", code]
        )
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("title", SECTIONS)
def test_walk_through(title, tmp_path):
    text = SECTIONS[title]
    if ".onnx" in text:
        pytest.importorskip("onnxscript")
    if "--against" in text:
        if not cases.OLD_PYTHONS:
            pytest.skip("it needs an old release")
        (tmp_path / "old-torch").symlink_to(Path(cases.OLD_PYTHONS[0]).parent.parent)
    follow(text, tmp_path)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="it is written for torch 2.16")
@pytest.mark.skipif(not shutil.which("g++"), reason="it needs g++")
def test_the_cpp_program_gives_the_old_answers(tmp_path):
    follow(CPP, tmp_path)
    arrays = np.load(cases.SAMPLES / "old.npz")
    calls = json.loads((cases.SAMPLES / "old.json").read_text(encoding="utf-8"))["calls"]
    images = np.concatenate([arrays[call["args"][0]["tensor"]] for call in calls])
    expected = np.concatenate([arrays[call["result"]["tensor"]] for call in calls])
    for batch in (1, len(images)):
        pixels = " ".join(map(str, images[:batch].flat))
        printed = subprocess.check_output(["./scores"], cwd=tmp_path, input=pixels, text=True)
        scores = np.loadtxt(printed.splitlines(), ndmin=2)
        np.testing.assert_allclose(scores, expected[:batch], rtol=1e-4, atol=1e-5)


def test_the_environment_is_made_as_the_errors_advise():
    assert f"```console\n{setup_command('1.0')}\n```" in PAGE
