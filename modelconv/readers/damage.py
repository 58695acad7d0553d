"""How the readers report damage, at once or when the bytes are asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

from modelconv.errors import DamagedError, ModelConvError
from modelconv.model import DType, Storage, Tensor

FETCH_AGAIN = "Copy or download the file again."
OR_SALVAGE = (
    f"{FETCH_AGAIN} If it is the only copy, convert it with --to state-dict --salvage"
    " (or safetensors) to get the weights that are intact."
)
BEYOND_SALVAGE = "No tensor can be read past this damage. Restore the file from a copy."


def damaged(cause: str) -> DamagedError:
    """Damage to a part of the file, which may have left the rest intact."""
    return DamagedError(cause, OR_SALVAGE)


def salvaged(
    salvage: bool, kind: type[ModelConvError] = ModelConvError
) -> tuple[type[ModelConvError], ...]:
    """The errors to catch where only `salvage` goes on past damage."""
    return (kind,) if salvage else ()


def changed(name: str) -> DamagedError:
    return DamagedError(
        f"{name} changed while the model was being read", "Try again when nothing writes to it."
    )


@contextmanager
def indispensable() -> Iterator[None]:
    """Damage met inside leaves nothing to salvage, so its error must not advise that."""
    try:
        yield
    except ModelConvError as error:
        if error.advice == OR_SALVAGE:
            error.advice = BEYOND_SALVAGE
        raise


def unreadable(name: str, error: OSError) -> ModelConvError:
    return ModelConvError(
        f"cannot read {name}: {error.strerror or error}", "Check the path and its permissions."
    )


def lost_tensor(name: str, error: ModelConvError) -> Tensor:
    """What stands in a salvaged model for a tensor that is gone: reading it says why."""

    def chunks() -> Iterator[bytes]:
        raise DamagedError(error.cause, error.advice)

    return Tensor(Storage(name, 1, chunks), DType.uint8, (), ())
