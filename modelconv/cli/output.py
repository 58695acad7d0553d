"""Printing. Results go to stdout; progress, warnings and errors go to stderr."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from modelconv.text import byte_size, printable_lines

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 30


def say(text: str = "") -> None:
    click.echo(printable_lines(text))


def warn(text: str) -> None:
    click.echo(f"{click.style('Warning:', fg='yellow')} {printable_lines(text)}", err=True)


def fail(text: str) -> None:
    click.echo(f"{click.style('Error:', fg='red')} {printable_lines(text)}", err=True)


def escape_unencodable() -> None:
    """Print as an escape what the console's encoding lacks. Python does so for stderr only."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_unprinted() -> None:
    """Drop what a full disk refused, or Python would try it again at exit and complain."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), stream.fileno())


@contextmanager
def progress_bar(
    amount: Callable[[int], str] = byte_size,
) -> Iterator[Callable[[int, int], None] | None]:
    """A callback taking (done, total), or None where stderr is no terminal.

    The bar appears only if the work takes a while, and is wiped at the end.
    """
    if not sys.stderr.isatty():
        yield None
        return
    next_draw = time.monotonic() + _QUIET_SECONDS
    width = 0

    def draw(done: int, total: int) -> None:
        nonlocal next_draw, width
        if total and time.monotonic() >= next_draw:
            next_draw = time.monotonic() + _REDRAW_SECONDS
            filled = "#" * (_BAR_WIDTH * done // total)
            line = f"[{filled:-<{_BAR_WIDTH}}] {amount(done)} of {amount(total)}".ljust(width)
            width = len(line)
            click.echo(f"\r{line}", nl=False, err=True)

    try:
        yield draw
    finally:
        if width:
            click.echo(f"\r{' ' * width}\r", nl=False, err=True)
