"""Running a model repeatably and quietly, and putting its failures in a line."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, NamedTuple, TypeAlias

import torch

from modelconv.runtime.values import copied, plain, tensors
from modelconv.silence import warnings_ignored
from modelconv.text import printable

Arguments: TypeAlias = tuple[Any, ...]
Runnable: TypeAlias = Callable[..., object]

_LONGEST_REASON = 200
# What `quietly` changes belongs to the whole process, and so does the state of torch.export.
_LOCK = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters log, warn and print, even when all goes well, and a model may print too."""
    with (
        _LOCK,
        warnings.catch_warnings(),  # the exporters add filters of their own
        warnings_ignored(),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        before = logging.root.manager.disable
        logging.disable()
        try:
            yield
        finally:
            logging.disable(before)


class Run(NamedTuple):
    result: Any
    # The tensors in each argument, as the call left them.
    arguments: list[list[torch.Tensor]]
    is_random: bool


def run(model: Runnable, arguments: Arguments) -> Run:
    """One call, with a fixed seed."""
    given = [tensors(argument) for argument in arguments]
    gradients = any(tensor.requires_grad for tensor in tensors(given))
    with torch.set_grad_enabled(gradients), torch.random.fork_rng(devices=[]):
        start = torch.default_generator.manual_seed(0).get_state()
        result = copied(plain(model(*arguments)))
        return Run(result, copied(given), not torch.equal(start, torch.get_rng_state()))


def causes(error: BaseException) -> list[BaseException]:
    """The error and those that it was raised from, outermost first."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def reason(error: BaseException) -> str:
    """The gist of an error whose text may run to pages."""
    root = causes(error)[-1]
    return gist(str(root)) or type(root).__name__


def gist(text: str) -> str:
    """The line that says what went wrong, in an error of any release's torch."""
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    # The TorchScript interpreter puts its own traceback first.
    line = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]
    cut = f"{line[:_LONGEST_REASON]}..." if len(line) > _LONGEST_REASON else line.rstrip(":.")
    return printable(cut)
