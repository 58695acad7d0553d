"""Where the bytes go, as TensorFlow's `__LOG_MEMORY__` lines. Outside a step, hooks do nothing."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Iterator, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias, TypeVar

from modelconv.errors import OutputError

if TYPE_CHECKING:
    import torch

Target: TypeAlias = str | os.PathLike[str] | TextIO
Piece = TypeVar("Piece", bound=Sized)

MARKER = "__LOG_MEMORY__"
RAW_ALLOCATOR = "modelconv"
_IRREGULAR_DTYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}
_current: ContextVar[Step | None] = ContextVar("memory_log_step", default=None)
_step_ids = itertools.count(1)


class Log:
    """Where lines go. A file stays open while a logged tensor lives, to take its release."""

    def __init__(self, target: Target) -> None:
        if isinstance(target, str | os.PathLike):
            target = _create(os.fspath(target))
            weakref.finalize(self, _close, target)
        self._stream = target

    def write(self, lines: str) -> None:
        try:
            self._stream.write(lines)
        except (OSError, ValueError) as error:
            raise OutputError(f"cannot write the memory log: {error}") from error


def _create(path: str) -> TextIO:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as earlier:
                if earlier.read(len(MARKER)) not in (b"", MARKER.encode()):
                    advice = "Give the memory log another name."
                    raise OutputError("exists, and is no memory log", advice, path)
            if not os.path.islink(path):
                os.unlink(path)  # late releases of the earlier log must not land in this one
        return open(path, "w", encoding="ascii", buffering=1)
    except OSError as error:
        raise OutputError(f"cannot write the memory log: {error.strerror}", file=path) from error


def _close(stream: TextIO) -> None:
    with suppress(OSError):  # a line that failed was reported when it was written
        stream.close()


class Step:
    """The work on one file."""

    def __init__(self, log: Log, step_id: int) -> None:
        self.id = step_id
        self.peak_bytes = 0
        self.until_end = ExitStack()
        self._log = log
        self._held_bytes = 0
        # Steps of different processes meet in one log, so the step is part of each id.
        self._allocation_ids = itertools.count((step_id << 32) + 1)
        self._storages: dict[int, dict[str, Any]] = {}

    def emit(self, name: str, **fields: Any) -> None:
        from google.protobuf.text_format import MessageToString

        import modelconv._protos.memory_log_pb2 as messages

        for key, value in fields.items():
            if isinstance(value, str):  # a file's name need not be valid Unicode
                fields[key] = value.encode(errors="backslashreplace").decode()
        message = getattr(messages, name)(**fields)
        text = MessageToString(message, as_one_line=True, as_utf8=False)
        self._log.write(f"{MARKER} {name} {{ {text} }}\n")

    def _allocate(self, nbytes: int) -> int:
        self._held_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self._held_bytes)
        return next(self._allocation_ids)

    @contextmanager
    def holding(self, operation: str, nbytes: int) -> Iterator[None]:
        fields = {
            "step_id": self.id,
            "operation": operation,
            "allocation_id": self._allocate(nbytes),
            "allocator_name": RAW_ALLOCATOR,
        }
        self.emit("MemoryLogRawAllocation", num_bytes=nbytes, **fields)
        try:
            yield
        finally:
            self._held_bytes -= nbytes
            self.emit("MemoryLogRawDeallocation", **fields)

    def tensor(self, name: str, value: torch.Tensor) -> None:
        dtype = str(value.dtype).removeprefix("torch.")
        described: dict[str, Any] = {
            "dtype": "DT_" + _IRREGULAR_DTYPES.get(dtype, dtype.upper()),
            "shape": {"dim": [{"size": size} for size in value.shape]},
        }
        fields = {"step_id": self.id, "kernel_name": name or "tensor", "tensor": described}
        storage = value.untyped_storage()
        address, nbytes = storage.data_ptr(), storage.nbytes()
        if address and nbytes:
            is_new = address not in self._storages
            if is_new:
                self._storages[address] = {
                    "requested_bytes": nbytes,
                    "allocated_bytes": nbytes,
                    "allocator_name": f"torch_{value.device}",
                    "allocation_id": self._allocate(nbytes),
                    "ptr": address,
                }
                weakref.finalize(storage, self._release_storage, address)
            described["allocation_description"] = self._storages[address]
            if is_new:
                self.emit("MemoryLogTensorAllocation", **fields)
        self.emit("MemoryLogTensorOutput", **fields)

    def _release_storage(self, address: int) -> None:
        allocation = self._storages.pop(address)
        self._held_bytes -= allocation["allocated_bytes"]
        fields = {key: allocation[key] for key in ("allocation_id", "allocator_name")}
        with suppress(OutputError):  # the caller may have closed its stream long ago
            self.emit("MemoryLogTensorDeallocation", **fields)


@contextmanager
def step(target: Target | None, handle: str, step_id: int = 0) -> Iterator[Step | None]:
    """Log the work on the file `handle` to `target`. With no target, give None."""
    if target is None:
        yield None
        return
    current = Step(Log(target), step_id or next(_step_ids))
    current.emit("MemoryLogStep", step_id=current.id, handle=handle)
    with current.until_end:
        current.until_end.callback(_current.reset, _current.set(current))
        yield current


def holding(operation: str, nbytes: int) -> AbstractContextManager[None]:
    """Log a buffer that lives as long as the `with` block."""
    current = _current.get()
    return current.holding(operation, nbytes) if current and nbytes else nullcontext()


def hold(operation: str, nbytes: int) -> None:
    """Log a buffer that lives until the work on this file ends."""
    if current := _current.get():
        current.until_end.enter_context(holding(operation, nbytes))


def pieces(operation: str, source: Iterator[Piece]) -> Iterator[Piece]:
    """Log each piece of a stream as a buffer that lives until the next is asked for."""
    return _logged(operation, source) if _current.get() else source


def _logged(operation: str, source: Iterator[Piece]) -> Iterator[Piece]:
    for piece in source:
        with holding(operation, len(piece)):
            yield piece


def tensor(name: str, value: torch.Tensor) -> None:
    """Log a tensor that was built: its storage once, its use, and later its release."""
    if current := _current.get():
        current.tensor(name, value)
