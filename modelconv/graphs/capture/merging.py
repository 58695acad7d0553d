"""Sets two states of the machine side by side, and finds the values in which they differ.

The two are the ends of a branch's sides, or the start and the end of a round or of a call.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch

from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.tape import TRACED, CaptureError, Region
from modelconv.graphs.symbols import DTYPES, kind_of
from modelconv.runtime.values import dtype_name, spell
from modelconv.script.evaluate.machine import Object
from modelconv.script.ir.types import Kind
from modelconv.text import printable

# Gives the merged value, when called with a value for each pair.
Builder: TypeAlias = Callable[[Sequence[Any]], Any]
# The value of a variable on a path where it is never read.
UNSET = object()


class MismatchError(CaptureError):
    """No one value of a graph can stand for both."""


@dataclass(frozen=True)
class Rows:
    """The only item of a list whose length the input decides. It holds the real items, stacked."""

    tensor: torch.Tensor
    # None for a list of tensors.
    kind: type | None


def rows_in(value: object) -> Rows | None:
    is_one = isinstance(value, list) and len(value) == 1 and isinstance(value[0], Rows)
    return value[0] if is_one else None  # type: ignore[index]


def as_rows(items: list[Any], tape: SymbolTape) -> Rows:
    if rows := rows_in(items):
        return rows
    is_tensor = isinstance(items[0], torch.Tensor)
    if not is_tensor and kind_of(items[0]) not in DTYPES:
        raise MismatchError("the input decides the length of a list of other things than tensors")
    tensors = [*map(tape.as_tensor, items)]
    if len({(x.dtype, x.dim()) for x in tensors}) > 1:
        raise MismatchError("the input decides the length of a list of unlike tensors")
    rows = Rows(tape.record(torch.stack, tensors), None if is_tensor else kind_of(items[0]))
    for item in items if is_tensor else ():
        tape.tie(rows.tensor, item)
    return rows


class Snapshot:
    """The contents of every list, dict and object that can be reached from some named values."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.containers: dict[int, tuple[str, Any]] = {}
        pending = list(roots)[::-1]
        while pending:
            name, value = pending.pop()
            if isinstance(value, Object):
                name, value = f"{name}." * bool(name), value.members
            elif not isinstance(value, list | dict | tuple):
                continue
            if id(value) not in self.containers:
                if not isinstance(value, tuple):
                    self.containers[id(value)] = name, value
                pending += [(_inside(name, key), x) for key, x in _entries(value)][::-1]
        self._contents = {key: x.copy() for key, (_, x) in self.containers.items()}

    def again(self) -> Snapshot:
        """The same containers as they are now. They then get their old contents back."""
        later = copy.copy(self)
        later._contents = {key: x.copy() for key, (_, x) in self.containers.items()}
        for key, (_, container) in self.containers.items():
            _refill(container, self._contents[key])
        return later

    def contents(self, container: Any) -> Any:
        return self._contents.get(id(container), container)


def _entries(container: Any) -> Iterator[tuple[Any, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


def _inside(name: str, key: object) -> str:
    return f"{name}{key}" if name[-1:] in ("", ".") else f"{name}[{key!r}]"


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(contents)


class Side(NamedTuple):
    snapshot: Snapshot
    value: Any
    # Where the steps go that bring its values into the form of the other side's.
    region: Region


class Pair(NamedTuple):
    name: str
    left: Any
    right: Any


class Merge:
    """`pairs` are the tensors and numbers that differ, and those for which `always` holds.

    `firsts` has what each stand-in of the left side stands for before the first round.
    """

    def __init__(
        self,
        tape: SymbolTape,
        left: Side,
        right: Side,
        always: Callable[[object], bool] = lambda _: False,
        firsts: Mapping[int, Any] | None = None,
    ) -> None:
        self._tape, self._always = tape, always
        self._sides, self._firsts = (left, right), firsts or {}
        self.pairs: list[Pair] = []
        self._builders: dict[tuple[int, int], Builder] = {}
        self._built: dict[tuple[int, int], Any] = {}
        self._value = self._merged(left.value, right.value, "")
        self._changed = []
        for name, container in left.snapshot.containers.values():
            one, other = left.snapshot.contents(container), right.snapshot.contents(container)
            self._changed.append((container, self._contents(one, other, name)))

    def apply(self, values: Sequence[Any]) -> Any:
        """Put a value in the place of each pair. Returns the merged value of the two sides."""
        self._built.clear()
        for container, build in self._changed:
            _refill(container, build(values))
        return self._value(values)

    def _merged(self, left: Any, right: Any, name: str) -> Builder:
        key = id(left), id(right)
        if key not in self._builders:
            self._builders[key] = partial(
                self._once, key, self._new(left, right, name), left, right
            )
        return self._builders[key]

    def _once(self, key: tuple[int, int], build: Builder, *arguments: Any) -> Any:
        """What was one object on both sides stays one."""
        if key not in self._built:
            self._built[key] = build(arguments[-1])
        return self._built[key]

    def _new(self, left: Any, right: Any, name: str) -> Builder:
        some = right if left is UNSET else left
        other = some if left is UNSET or right is UNSET else right
        if isinstance(some, Rows) and isinstance(other, Rows) and some.kind is other.kind:
            build = self._merged(
                getattr(left, "tensor", left), getattr(right, "tensor", right), name
            )
            return lambda values: Rows(build(values), some.kind)
        if isinstance(some, tuple) and isinstance(other, tuple):
            items = self._contents(left, right, name)
            return lambda values: tuple(items(values))
        is_object = isinstance(some, Object) and some.type.kind is Kind.CLASS
        if (is_object or isinstance(some, list | dict)) and type(other) is type(some):
            return self._container(left, right, some, name)
        if isinstance(some, TRACED) or isinstance(other, TRACED):
            is_same = left is right and not self._always(some)
        else:
            is_same = some is other or (type(some) is type(other) and repr(some) == repr(other))
        if is_same:
            return lambda _: some
        kinds = {_kind(x) for x in (some, other)}
        if len(kinds) > 1 or None in kinds:
            choice = f"{name or 'a value'} is {_shown(left)} or {_shown(right)}"
            raise MismatchError(printable(f"the input decides whether {choice}"))
        self.pairs.append(Pair(name, left, right))
        return partial(lambda index, values: values[index], len(self.pairs) - 1)

    def _container(self, left: Any, right: Any, some: Any, name: str) -> Builder:
        is_object = isinstance(some, Object)
        given = [x.members if isinstance(x, Object) else x for x in (left, right)]
        old = [x for x in given if id(x) in self._sides[0].snapshot.containers]
        if old and (left is right or left is UNSET or right is UNSET):
            return lambda _: some
        one, other = (side.snapshot.contents(x) for side, x in zip(self._sides, given, strict=True))
        contents = self._contents(one, other, f"{name}." if is_object else name)

        def build(values: Sequence[Any]) -> Any:
            self._tape.tie(made := contents(values), *old)
            return Object(some.type, made) if is_object else made

        return build

    def _contents(self, left: Any, right: Any, name: str) -> Builder:
        if left is UNSET or right is UNSET:
            entries = _entries(right if left is UNSET else left)
            pairs = [(k, (UNSET, x) if left is UNSET else (x, UNSET)) for k, x in entries]
        else:
            is_open = isinstance(left, list) and bool(rows_in(left) or rows_in(right))
            if isinstance(left, list) and (is_open or len(left) != len(right)):
                left, right = self._as_rows(left, right)
            if len(left) != len(right) or (isinstance(left, dict) and list(left) != list(right)):
                raise MismatchError(f"the input decides which items {name or 'a container'} has")
            pairs = [(key, (x, right[key])) for key, x in _entries(left)]
        builders = {key: self._merged(*pair, _inside(name, key)) for key, pair in pairs}
        if isinstance(left, dict) or isinstance(right, dict):
            return lambda values: {key: build(values) for key, build in builders.items()}
        return lambda values: [build(values) for build in builders.values()]

    def _as_rows(self, *lists: list[Any]) -> list[list[Rows]]:
        rows = {}
        for index, items in enumerate(lists):
            if items:
                items = items if index else [self._firsts.get(id(x), x) for x in items]
                with self._tape.inside(self._sides[index].region):
                    rows[index] = as_rows(items, self._tape)
        for index, side in enumerate(self._sides):
            if index not in rows:
                like = rows[1 - index]
                with self._tape.inside(side.region):
                    rows[index] = Rows(zeros_like(like.tensor, self._tape, 0), like.kind)
        return [[rows[0]], [rows[1]]]


def zeros_like(value: Any, tape: SymbolTape, rows: int | None = None) -> Any:
    """A value of the same kind for a path that has none, and that cannot see `value` itself."""
    if not isinstance(value, torch.Tensor):
        return kind_of(value)()
    sizes = [x if isinstance(x, int) else tape.of_sizes(x.node.expr) for x in value.shape]
    sizes = [1 if x is None else x for x in sizes]
    shape = sizes if rows is None else [rows, *sizes[1:]]
    return tape.record(partial(torch.zeros, dtype=value.dtype), shape)


def _kind(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.dim()
    return kind_of(value) if kind_of(value) in DTYPES else None


def _shown(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dim()}-D tensor of {dtype_name(value)}"
    if isinstance(value, Object):
        return "an object"
    return "a number" if _kind(value) else spell(value)
