"""Another Python, whose torch is asked what a file computes."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from modelconv.errors import OptionError, UnsupportedError
from modelconv.runtime.running import gist
from modelconv.text import printable
from modelconv.verification import other_side

# These describe this interpreter, and would mislead the other.
_OWN_SETTINGS = ("PYTHONHOME", "PYTHONPATH", "__PYVENV_LAUNCHER__")


class Interpreter:
    """`release` is the torch that it should have, for the advice."""

    def __init__(self, python: str, release: str) -> None:
        self._name = printable(python)
        self._advice = f"To make one that fits: {setup_command(release)}"
        inside = (os.path.join(python, name) for name in ("bin/python", "Scripts/python.exe"))
        found = next(filter(None, map(shutil.which, (python, *inside))), None)
        if found is None:
            raise OptionError(f"there is no interpreter {self._name}", self._advice)
        self._path = os.path.abspath(found)

    def ask(self, request: dict[str, object]) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="modelconv-") as folder:
            try:
                other_side.write(request, os.path.join(folder, "request"))
            except TypeError as error:
                raise OptionError(f"the inputs cannot be used with --against: {error}") from error
            self._run(folder)
            reply: dict[str, Any] = other_side.read(os.path.join(folder, "reply"))
        who = f"torch {printable(reply['torch'])} of {self._name}"
        if "cannot_open" in reply:
            cause = f"{who} cannot open the file: {gist(reply['cannot_open'])}"
            raise OptionError(cause, f"Use the release that wrote it. {self._advice}")
        if "cannot_take" in reply:
            cause = f"{who} cannot take the inputs: {gist(reply['cannot_take'])}"
            raise OptionError(cause, "Give them a dtype that this release has.")
        if "cannot_give" in reply:
            raise UnsupportedError(f"the result cannot be compared: {gist(reply['cannot_give'])}")
        return reply

    def _run(self, folder: str) -> None:
        # A copy, since the script's neighbours would come first among its imports.
        script = shutil.copy(other_side.__file__, folder)
        environment = {key: x for key, x in os.environ.items() if key not in _OWN_SETTINGS}
        try:
            done = subprocess.run(
                [self._path, script, folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=environment,
                check=False,
            )
        except OSError as error:
            cause = f"cannot start {self._name}: {error.strerror}"
            raise OptionError(cause, self._advice) from error
        said = gist(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        for package, code in other_side.LACKS.items():
            if done.returncode == code:
                raise OptionError(f"{self._name} has no working {package}: {said}", self._advice)
        if done.returncode or not Path(folder, "reply.npz").exists():
            code = done.returncode
            end = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            cause = f"{self._name} ended without an answer ({end}){said and ': '}{said}"
            raise OptionError(cause, f"It must be Python 3.6 or later. {self._advice}")


def setup_command(release: str) -> str:
    """The command that makes the environment `old-torch`, with a fitting Python and numpy."""
    number = tuple(map(int, release.split(".")))
    python, numpy = ("3.11", "numpy") if number >= (2, 3) else ("3.8", "'numpy<1.20'")
    python = "3.7" if number < (1, 5) else python
    return (
        f"micromamba create -y -p ./old-torch -c conda-forge python={python} pip"
        f" && old-torch/bin/pip install 'torch=={release}.*' {numpy}"
    )
