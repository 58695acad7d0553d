"""What a writer is told beside the model, and what it tells in return."""

from collections.abc import Callable
from dataclasses import dataclass

from modelconv.frozen import frozen

Progress = Callable[[int], None]


def ignore_progress(nbytes: int) -> None:
    """The progress callback of a caller who shows none."""


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    # Arguments of `forward`, for the formats that run the model once ...
    example_inputs: tuple[object, ...] | None = None
    # ... or their descriptions, such as "batch,3,224,224:float32".
    inputs: tuple[str, ...] = ()
    # Every axis of theirs that can be is to be dynamic.
    dynamic: bool = False
    # The method that they run, if it is not `forward`.
    method: str | None = None
    # For floats, in the check of the output.
    tolerance: float | None = None
    # Called with the number of bytes written since its last call.
    progress: Progress = ignore_progress


@frozen
class Written:
    """What a writer has to tell the user, in plain words."""

    # How the output differs from the source in form, such as the rules that fired.
    changes: tuple[str, ...] = ()
    # Where it may behave differently.
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
