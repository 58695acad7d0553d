"""Real data for `--input`: a .npy or .npz file, or a .pt file that holds only tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from modelconv.errors import OptionError
from modelconv.runtime.running import reason
from modelconv.script.ir import types
from modelconv.script.ir.tree import Parameter
from modelconv.script.ir.types import Kind
from modelconv.text import printable, some_of

_NUMPY_SUFFIXES = (".npy", ".npz")
_NUMBERS = (Kind.INT, Kind.FLOAT, Kind.NUMBER, Kind.BOOL)


@dataclass(frozen=True)
class Given:
    """One argument from a file."""

    value: object


def with_data(texts: Sequence[str], parameters: Sequence[Parameter]) -> list[str | Given]:
    """The texts, with the arguments that each data file holds in the place of its name."""
    items: list[str | Given] = []
    for text in texts:
        left = parameters[len(items) :]
        takes_text = bool(left) and _kind(left[0]) is Kind.STR
        if takes_text or not text.lower().endswith((*_NUMPY_SUFFIXES, ".pt", ".pth")):
            items.append(text)
            continue
        try:
            values = _arguments(_read(text), left)
        except OptionError as error:
            raise OptionError(
                f"--input '{printable(text)}': {error.cause}", error.advice
            ) from error
        for index, value in enumerate(values):
            is_number = index < len(left) and _kind(left[index]) in _NUMBERS
            is_one = isinstance(value, torch.Tensor) and not value.dim()
            items.append(Given(value.item() if is_number and is_one else value))  # type: ignore[attr-defined]
    return items


def _kind(parameter: Parameter) -> Kind:
    return types.required(parameter.variable.type).kind


def _read(path: str) -> object:
    try:
        if not path.lower().endswith(_NUMPY_SUFFIXES):
            return torch.load(path, map_location="cpu", weights_only=True)
        with open(path, "rb") as file:
            data = np.load(file, allow_pickle=False)
            if isinstance(data, np.ndarray):
                return _tensor(data)
            return {name: _tensor(array) for name, array in data.items()}
    except OSError as error:
        raise OptionError(f"cannot read it: {error.strerror or error}") from error
    except Exception as error:  # Both loaders raise errors of every kind for a bad file.
        advice = "Save plain arrays with numpy.save or numpy.savez, or tensors with torch.save."
        raise OptionError(f"it holds no plain data: {reason(error)}", advice) from error


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _arguments(data: object, parameters: Sequence[Parameter]) -> list[object]:
    """A container is one argument if the next parameter is such a container, and else several."""
    kind = _kind(parameters[0]) if parameters else Kind.TENSOR
    if isinstance(data, Mapping):
        names = [parameter.variable.name for parameter in parameters[: len(data)]]
        if set(data) == set(names):
            return [data[name] for name in names]
        if kind is Kind.DICT:
            return [data]
        if len(data) > 1 and list(data) != [f"arr_{index}" for index in range(len(data))]:
            cause = (
                f"it holds {some_of([*map(str, data)])}, and the parameters are {some_of(names)}"
            )
            raise OptionError(cause, "Name the arrays after them, or save them without names.")
        data = tuple(data.values())
    if not isinstance(data, tuple | list):
        return [data]
    is_one = kind in (Kind.LIST, Kind.TUPLE) and not (data and isinstance(data[0], tuple | list))
    return [data] if is_one else list(data)
