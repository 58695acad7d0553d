"""Running a model repeatably and quietly, and putting its failures in a line."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from modelconv.runtime.values import copied, tensors
from modelconv.silence import warnings_ignored
from modelconv.text import printable

Arguments: TypeAlias = tuple[Any, ...]
Runnable: TypeAlias = Callable[..., object]

_LONGEST_REASON = 200
_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_LARGEST_COUNT = 1000
_COUNTING = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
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


def run(model: Runnable, arguments: Arguments) -> tuple[object, bool]:
    """The result for a fixed seed, and whether the model drew random numbers."""
    gradients = any(tensor.requires_grad for tensor in tensors(arguments))
    with torch.set_grad_enabled(gradients), torch.random.fork_rng(devices=[]):
        start = torch.default_generator.manual_seed(0).get_state()
        result = copied(model(*arguments))
        return result, not torch.equal(start, torch.get_rng_state())


class Path(TorchFunctionMode):
    """Records the functions that a run calls, and the answers of `is_contiguous()`."""

    def __init__(self) -> None:
        self.functions: list[Runnable] = []
        # A graph keeps these as they were in its example.
        self.contiguity: list[bool] = []

    def __torch_function__(
        self, function: Runnable, _: object, arguments: Arguments = (), named: Any = None
    ) -> object:
        result = function(*arguments, **(named or {}))
        self.functions.append(function)
        if function is torch.Tensor.is_contiguous:
            self.contiguity.append(bool(result))
        return result


class WideIntegers(TorchDispatchMode):
    """Ends a run that takes a large integer for a size or a count, and notes casts to floats."""

    def __init__(self, most_steps: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._steps_left = most_steps
        self.became_floats = False

    def __torch_dispatch__(
        self, function: Any, _: object, arguments: Arguments = (), named: Any = None
    ) -> object:
        self._steps_left -= 1
        integers = [x for x in tensors(arguments) if x.dtype in _INTEGERS and x.numel()]
        is_large = any(x.to_dense().abs().max() > _LARGEST_COUNT for x in integers)
        indexes = "index" in str(function) or "gather" in str(function)
        counts = not indexes and not _COUNTING.isdisjoint(function.tags)
        if self._steps_left < 0 or (is_large and counts):
            raise OverflowError("an integer is too large")
        result = function(*arguments, **(named or {}))
        if any(x.is_floating_point() for x in tensors(result)) and not indexes:
            self.became_floats |= is_large or any(x.to_dense().min() < 0 for x in integers)
        return result


def causes(error: BaseException) -> list[BaseException]:
    """The error and those that it was raised from, outermost first."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def reason(error: BaseException) -> str:
    """The gist of an error whose text may run to pages."""
    root = causes(error)[-1]
    lines = [line.strip() for line in str(root).splitlines() if line.strip()]
    if not lines:
        return type(root).__name__
    # The TorchScript interpreter puts its own traceback first.
    line = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]
    cut = f"{line[:_LONGEST_REASON]}..." if len(line) > _LONGEST_REASON else line.rstrip(".")
    return printable(cut)
