"""The commands of docs/guide.md, and of the README's first screen, run as they stand."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from modelconv.api.old_environment import setup_command
from tests import cases

ROOT = cases.SAMPLES.parent
PAGE = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
_FIRST_SCREEN = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## ")[0]
SECTIONS |= dict(job.split("**", 1) for job in _FIRST_SCREEN.split("\n**")[1:])


@pytest.mark.parametrize("title", SECTIONS)
def test_walk_through(title, tmp_path):
    text = SECTIONS[title]
    if ".onnx" in text:
        pytest.importorskip("onnxscript")
    if "--against" in text:
        if not cases.OLD_PYTHONS:
            pytest.skip("it needs an old release")
        (tmp_path / "old-torch").symlink_to(Path(cases.OLD_PYTHONS[0]).parent.parent)
    (tmp_path / "samples").symlink_to(cases.SAMPLES)
    command = f'modelconv() {{ {shlex.quote(sys.executable)} -m modelconv "$@"; }}\n'
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "1"}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    assert blocks
    for language, code in blocks:
        words = (
            ["bash", "-ec", command + code] if language == "sh" else [sys.executable, "-c", code]
        )
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_environment_is_made_as_the_errors_advise():
    assert f"```console\n{setup_command('1.0')}\n```" in PAGE
