"""The `modelconv` command. Each subcommand parses, calls the library and prints."""

import gc
import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from modelconv.cli.output import discard_unprinted, escape_unencodable, fail
from modelconv.errors import ModelConvError
from modelconv.redaction import redacted, shown

_COMMANDS = ["convert", "inspect", "verify", "migrate", "run"]
_ARGUMENTS = "modelconv.arguments"


class _Commands(click.Group):
    """Imports only the command that runs, and turns the library's errors into exit code 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        escape_unencodable()
        # On Windows click would expand a pattern that is meant for OLD in the current folder.
        kwargs.setdefault("windows_expand_args", False)
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            # The library reports its own files, so what is left without a name is printing.
            what = f"use {shown(str(error.filename))}" if error.filename else "print the result"
            with suppress(OSError):
                fail(f"cannot {what}: {error.strerror or error}")
            discard_unprinted()
            sys.exit(1)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = tuple(args)
        with _discreet(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _stopping_as_on_ctrl_c(), _discreet(ctx):
                return super().invoke(ctx)
        except ModelConvError as error:
            fail(str(error))
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            fail("this needs torch, which is not installed here\nRun: pip install torch")
        ctx.exit(1)


@contextmanager
def _discreet(ctx: click.Context) -> Iterator[None]:
    """click quotes the argument that it cannot place, which may be a URL with secrets."""
    try:
        yield
    except click.UsageError as error:
        vars(error)["message"] = redacted(error.message, *ctx.meta[_ARGUMENTS])
        raise


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """Let `kill` and a closed terminal unwind the stack too, which removes temporary files."""
    numbers = []
    if threading.current_thread() is threading.main_thread():
        known = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
        numbers = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@click.group("modelconv", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torch-modelconv", prog_name="modelconv")
def main() -> None:
    """Convert the TorchScript of PyTorch 1.0 to 2.15, and PySyft 0.2's files, for today's PyTorch.

    \b
    The weights:          modelconv convert old.pb out.pt
    A plain nn.Module:    modelconv convert old.pb out --to python
    A file for libtorch:  modelconv convert old.pb out.pt --to torchscript

    Exit codes: 0 done, 1 refused or failed, 2 wrong usage.
    """
    # A model's tree lives to the end, so frequent collections would only scan it again and again.
    gc.set_threshold(50_000)
