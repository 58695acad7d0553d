"""Guesses at the tensors that `forward` takes, and their texts for `--input`."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from modelconv.frozen import frozen
from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.evaluate.shapes.values import Demands, Shaped
from modelconv.script.ir import types
from modelconv.script.ir.tree import Program
from modelconv.script.ir.types import Kind, Type
from modelconv.text import printable

_USUAL_SHAPES = (
    (1, 16),
    (1, 3, 224, 224),
    (1, 1, 28, 28),
    (1, 16, 16),
    (4,),
    (3, 224, 224),
    (1, 3, 16, 64, 64),
    (),
)
_USUAL_VALUES = {Kind.INT: 1, Kind.FLOAT: 0.5, Kind.NUMBER: 1, Kind.BOOL: False}
_SAMPLING_RATE = re.compile(r"sr|sampl(e|ing)_rate")
_MASK = re.compile(r"mask|^(argument|input)_?\d*$")
_MOST_TENSORS = 16


@frozen
class Guess:
    shape: tuple[int, ...]
    dtype: DType | None = None
    # Its values are the whole numbers from the first up to the second.
    bounds: tuple[int, int] | None = None

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 3 or (len(self.shape) == 3 and self.shape[0] == 3)


Inputs: TypeAlias = tuple[Guess, ...]
# Axes that have one size, each as the index of its tensor and its own.
Group: TypeAlias = tuple[tuple[int, int], ...]


def resized(inputs: Inputs, group: Group, size: int) -> Inputs:
    shapes = [list(guess.shape) for guess in inputs]
    for index, axis in group:
        shapes[index][axis] = size
    return tuple(replace(x, shape=tuple(y)) for x, y in zip(inputs, shapes, strict=True))


def usual_dtype(program: Program) -> DType:
    """The dtype that most of the weights have."""
    dtypes = (tensor.dtype for _, tensor in program.modules[()].module.state())
    counts = Counter(dtype for dtype in dtypes if dtype in FLOATING_DTYPES)
    return max(counts, key=counts.__getitem__, default=DType.float32)


def item_name(container: str, key: object) -> str:
    return f"{container}[{key!r}]"


class _List(list[Any]):
    """A list or a dict among the arguments has a name, so that a run can tell what it lacks."""

    argument = ""


class _Dict(dict[Any, Any]):
    argument = ""


class Signature:
    """The parameters of `forward` that need a value, with a number for each tensor in them.

    `keys` has, by the name of a list or a dict, the items that the code was seen to read.
    """

    def __init__(self, program: Program, keys: Mapping[str, tuple[object, ...]]) -> None:
        self.keys = keys
        self._dtype = usual_dtype(program)
        # The tensors, and the parameters for which no value can be made up.
        self.names: list[str] = []
        self.beyond: list[str] = []
        parameters = program.modules[()].methods["forward"].parameters
        variables = (x.variable for x in parameters if x.default is None)
        self._builders = [self._builder(x.name, x.type) for x in variables]
        if len(self.names) > _MOST_TENSORS:
            self.beyond.append(self.names[_MOST_TENSORS])

    def _builder(self, name: str, kind: Type) -> Callable[[Sequence[Any]], Any]:
        """A function that makes this argument of the list of tensors."""
        if kind.kind in (Kind.TENSOR, Kind.UNION) and types.TENSOR in types.alternatives(kind):
            self.names.append(name)
            index = len(self.names) - 1
            return lambda tensors: tensors[index]
        if kind.kind is Kind.TUPLE:
            items = [self._builder(item_name(name, i), item) for i, item in enumerate(kind.args)]
            return lambda tensors: tuple(build(tensors) for build in items)
        keys = self.keys.get(name, ())
        if kind.kind is Kind.LIST:
            keys = tuple(range(min(len(keys), _MOST_TENSORS) + 1))
        elif kind.kind is not Kind.DICT or not all(str(key).isidentifier() for key in keys):
            if kind.kind not in (*_USUAL_VALUES, Kind.OPTIONAL):
                self.beyond.append(name)
            is_rate = kind == types.INT and _SAMPLING_RATE.fullmatch(name)
            return lambda _: 16000 if is_rate else _USUAL_VALUES.get(kind.kind)
        entries = {key: self._builder(item_name(name, key), kind.args[-1]) for key in keys}

        def container(tensors: Sequence[Any]) -> Any:
            values = {key: build(tensors) for key, build in entries.items()}
            made = _List(values.values()) if kind.kind is Kind.LIST else _Dict(values)
            made.argument = name
            return made

        return container

    def arguments(self, tensors: Sequence[object]) -> list[object]:
        return [build(tensors) for build in self._builders]

    def shaped(self, inputs: Inputs) -> list[Shaped]:
        return [Shaped(x.shape, demands=Demands(self._dtype, x.dtype)) for x in inputs]

    def starts(self) -> Iterator[Inputs]:
        if not self.beyond:
            yield from dict.fromkeys((Guess(shape),) * len(self.names) for shape in _USUAL_SHAPES)

    def other_ranks(self, inputs: Inputs) -> Iterator[Inputs]:
        for index, guess in enumerate(inputs):
            shapes = (*(x.shape for x in inputs), guess.shape[:1], *_USUAL_SHAPES)
            for shape in (shape for shape in shapes if len(shape) != len(guess.shape)):
                yield (*inputs[:index], replace(guess, shape=shape), *inputs[index + 1 :])

    def groups(self, inputs: Inputs, *, squares: bool = True) -> list[Group]:
        """The axes to resize: first those that are likely to go together, and last ones first."""
        alike = defaultdict(list)
        sides: list[Group] = []
        for index, guess in enumerate(inputs):
            last = len(guess.shape) - 1
            if squares and guess.is_image and guess.shape[-1] == guess.shape[-2]:
                sides.append(((index, last - 1), (index, last)))
            for axis in range(last, -1, -1):
                alike[axis, guess.shape[axis]].append((index, axis))
        together = [tuple(axes) for axes in alike.values()]
        alone = [(axis,) for axes in together for axis in axes]
        every_side = [tuple(axis for pair in sides for axis in pair)] if sides else []
        return list(dict.fromkeys([*every_side, *sides, *together, *alone]))

    def typed(self, shaped: Iterable[Shaped]) -> Inputs:
        """The inputs of a run, each with a dtype, and with bounds if it holds indices."""
        found = [
            Guess(x.shape, asked.dtype, (0, asked.rows) if asked.rows else None)
            for x in shaped
            if (asked := x.demands)
        ]
        tokens = {guess.shape for guess in found if guess.dtype is DType.int64}
        # What comes with tokens, in their shape, is their mask, unless its name says otherwise.
        return tuple(
            Guess(x.shape, DType.int64, (1, 2))
            if x.dtype is None and x.shape in tokens and _MASK.search(name)
            else replace(x, dtype=x.dtype or self._dtype)
            for x, name in zip(found, self.names, strict=True)
        )

    def texts(self, inputs: Inputs, names: Mapping[Group, str] | None = None) -> tuple[str, ...]:
        """One for each `--input`. The axes that have `names` are dynamic."""
        sizes = [list(map(str, guess.shape)) for guess in inputs]
        for group, name in (names or {}).items():
            for index, axis in group:
                size = inputs[index].shape[axis]
                sizes[index][axis] = f"{name}={max(size, 2)}"
        tensors = [
            ",".join(shape)
            + (f":{guess.dtype.name}" if guess.dtype else "")
            + (":{}..{}".format(*guess.bounds) if guess.bounds else "")
            for guess, shape in zip(inputs, sizes, strict=True)
        ]
        return tuple(map(_text, self.arguments(tensors)))


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "{" + "; ".join(f"{key}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{'; '.join(map(_text, value))}]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def as_options(texts: Iterable[str]) -> str:
    return " ".join(f"--input {shlex.quote(printable(text))}" for text in texts)
