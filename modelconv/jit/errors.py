"""Errors of ours that are also of the class that torch raised, which its callers catch."""

from functools import cache
from typing import Any

from modelconv.errors import ModelConvError


def also(builtin: type, error: ModelConvError) -> ModelConvError:
    if isinstance(error, builtin):
        return error
    kind: type = type(error)
    return _both(kind, builtin)(error.cause, error.advice, error.file)


@cache
def _both(kind: type, builtin: type) -> type[ModelConvError]:
    def reduce(error: ModelConvError) -> tuple[Any, ...]:
        return also, (builtin, kind(error.cause, error.advice, error.file))

    members = {"__module__": kind.__module__, "__reduce__": reduce}
    return type(kind.__name__, (kind, builtin), members)
