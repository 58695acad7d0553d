"""`modelconv run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click

from modelconv.cli import options as shared

_STARTUP = Path(__file__).parent.parent / "jit" / "startup"


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as for python -m.")
@shared.library_options
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    is_module: bool, program: str, arguments: tuple[str, ...], **options: tuple[str, ...]
) -> None:
    """Run a Python program with torch.jit's removed functions given back.

    It is python PROGRAM ARGUMENTS after modelconv.jit.install(), which holds in the Python
    processes that it starts too. The exit code is the program's.
    """
    command = [sys.executable, "-m" if is_module else "--", program, *arguments]
    path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    settings = json.dumps([options["allow_operators"], options["libraries"]])
    environment = {**os.environ, "PYTHONPATH": path, "MODELCONV_RUN": settings}
    if os.name == "nt":  # where exec does not wait for the new program
        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)
