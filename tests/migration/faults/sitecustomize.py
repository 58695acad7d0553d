"""Makes a worker die or hang on files with certain names. Tests put this folder on its path."""

import os
import signal
import sys
import time


def _misbehave(event, arguments):
    if event == "open" and "kills-on-sight" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)
    if event not in (
        "os.link",
        "os.rename",
    ):  # by now the output is written, under a temporary name
        return
    name = os.path.basename(arguments[1])
    if name.startswith("kills"):
        os.kill(os.getpid(), signal.SIGKILL)
    if name.startswith("hangs"):
        time.sleep(600)
    gate = os.environ.get("MODELCONV_TEST_GATE")
    if name.startswith("waits") and gate and not os.path.exists(gate):
        # The first to come says who it is, and stays until it is killed.
        with open(gate, "w") as file:
            file.write(f"{os.getpid()} {os.getppid()}\n")
        time.sleep(600)


sys.addaudithook(_misbehave)
