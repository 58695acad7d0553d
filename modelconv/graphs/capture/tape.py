"""The record of what the code does to fake tensors and symbolic numbers, and its replay."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from modelconv.graphs.symbols import SYMBOLS
from modelconv.runtime.values import leaves, map_leaves

TRACED: Any = (torch.Tensor, *SYMBOLS)


class CaptureError(Exception):
    """A graph cannot hold this. The text says why."""


class Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    result: Any
    writes: tuple[torch.Tensor, ...] = ()
    # It runs even if nothing reads its result: an assertion, or a draw of random numbers.
    is_kept: bool = False
    place: str = ""


@dataclass
class Region:
    """One side of a branch, the body of a loop, or a whole call."""

    start: int
    steps: list[Step] = field(default_factory=list)
    # What stands here for conditions and sizes, by their ids.
    known: dict[int, Any] = field(default_factory=dict)


def traced(value: object) -> list[Any]:
    return [leaf for _, leaf in leaves(value, "") if isinstance(leaf, TRACED)]


def memory(value: object) -> int:
    """What a tensor shares with its views. A container has only itself."""
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return value.untyped_storage()._cdata if is_dense else id(value)  # type: ignore[attr-defined]


def needed(
    steps: Sequence[Step], wanted: object, kept: bool = True
) -> tuple[list[Step], list[Any]]:
    """The steps that `wanted` depends on, and the values that they take from outside."""
    open_ = {id(x): x for x in traced(wanted)}
    memories, found = set(map(memory, open_.values())), []
    for step in reversed(steps):
        made = [open_.pop(id(x)) for x in traced(step.result) if id(x) in open_]
        if made or (kept and step.is_kept) or any(memory(x) in memories for x in step.writes):
            found.append(step)
            for operand in traced(step.operands):
                open_[id(operand)] = operand
                memories.add(memory(operand))
    return found[::-1], list(open_.values())


def replay(steps: Sequence[Step], given: Iterable[tuple[Any, Any]], wanted: object) -> Any:
    """`wanted`, if each traced value of `given` stands for the one beside it."""
    values = {id(old): new for old, new in given}

    def current(leaf: object) -> object:
        return values[id(leaf)] if isinstance(leaf, TRACED) else leaf

    for step in steps:
        try:
            result = step.function(*map_leaves(current, step.operands))
        except Exception as error:
            vars(error).setdefault("place", step.place)
            raise
        for (_, old), (_, new) in zip(leaves(step.result, ""), leaves(result, ""), strict=True):
            if isinstance(old, TRACED):
                values[id(old)] = new
    return map_leaves(current, wanted)


class Tape:
    """Values are told apart by their ids, so it keeps every one alive."""

    def __init__(self) -> None:
        self.shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.shapes, allow_non_fake_inputs=True)
        # Where the evaluator is in the saved code.
        self.place = ""
        # Each fake that stands for a saved tensor, with that tensor.
        self.saved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.producers: dict[int, Step] = {}
        self._clock = itertools.count(1)
        self.regions = [Region(0)]
        self._births: dict[int, tuple[int, Any]] = {}
        # For each memory, the tensor that first had it, and the steps that made views of it.
        self._roots: dict[int, torch.Tensor] = {}
        self._views: dict[int, list[tuple[int, Step]]] = defaultdict(list)
        # The tensors that no input decides, and the steps that made them.
        self._constants: set[int] = set()
        self._constant_steps: list[Step] = []
        self._varying: set[int] = set()
        # Memories that are one in the source and two in the graph.
        self._ties: dict[int, list[Any]] = defaultdict(list)
        self._stale: set[int] = set()

    def add(self, value: Any, real: torch.Tensor | None = None) -> Any:
        """Take in a value that no step makes: an argument, or the fake of a saved tensor."""
        if id(value) not in self._births:
            self._births[id(value)] = next(self._clock), value
            if isinstance(value, torch.Tensor):
                self._roots.setdefault(memory(value), value)
                value.constant = None  # type: ignore[attr-defined]  # A discarded run may write to it.
        if real is not None:
            self.saved[id(value)] = value, real
            self._constants.add(id(value))
        return value

    def constant(self, real: torch.Tensor) -> Any:
        return self.add(self.mode.from_tensor(real, static_shapes=True), real)

    def folded(self, function: Callable[..., Any], *constants: Any) -> Any:
        """Like `record`, but the graph only holds the result."""

        def held(leaf: object) -> object:
            return self.record(torch.clone, self.constant(leaf)) if torch.is_tensor(leaf) else leaf

        return map_leaves(held, self.computed(function, *constants))

    def record(
        self,
        function: Callable[..., Any],
        *operands: Any,
        writes: Sequence[torch.Tensor] = (),
        is_kept: bool = False,
    ) -> Any:
        """Call `function` on the fakes now, and again in every replay that needs its result."""
        operands = map_leaves(lambda x: x, operands)  # The code may change its lists later.
        self.read(traced(operands))
        result = map_leaves(_settled, function(*operands))
        made = map_leaves(lambda x: x, result)
        self._append(Step(function, operands, made, tuple(writes), is_kept, self.place))
        return result

    def _append(self, step: Step) -> None:
        made = traced(step.result)
        if not (made or step.writes or step.is_kept):
            return
        self.regions[-1].steps.append(step)
        is_constant = not step.is_kept and all(map(self.is_constant, traced(step.operands)))
        for written in step.writes:
            self.write(written)
            if not is_constant or self.is_outer(self.root(written), self.regions[-1]):
                self._varying.add(memory(written))
        fresh = [x for x in made if id(x) not in self._births]
        for value in fresh:
            if memory(value) in self._roots:
                self._views[memory(value)].append((next(self._clock), step))
            self.producers[id(self.add(value))] = step
        if is_constant:
            self._constants.update(map(id, fresh))
            self._constant_steps.append(step)

    def root(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._roots[memory(tensor)]

    def region(self) -> Region:
        return Region(next(self._clock))

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self.regions.append(region)
        try:
            yield region
        finally:
            self.regions.pop()

    def is_outer(self, value: object, region: Region) -> bool:
        return not isinstance(value, TRACED) or self._births[id(value)][0] < region.start

    def written(self, *regions: Region) -> list[torch.Tensor]:
        """The whole tensors from outside that these regions write to."""
        pairs = ((self.root(x), r) for r in regions for s in r.steps for x in s.writes)
        return list({id(root): root for root, r in pairs if self.is_outer(root, r)}.values())

    def on_copies(self, region: Region, roots: Sequence[torch.Tensor]) -> list[Step]:
        """Its steps, writing to copies of `roots`. Their views are made anew, to see the writes."""
        copies = [Step(torch.clone, (root,), root) for root in roots]
        views = sorted(
            x for root in roots for x in self._views[memory(root)] if x[0] < region.start
        )
        return [*copies, *(step for _, step in views), *region.steps]

    def is_constant(self, value: object) -> bool:
        return id(value) in self._constants and memory(value) not in self._varying

    def really(self) -> AbstractContextManager[object]:
        """Inside it, torch makes real tensors."""
        return unset_fake_temporarily()

    def computed(self, function: Callable[..., Any], *constants: Any) -> Any:
        """`function` of the real values of constant tensors."""
        steps, _ = needed(self._constant_steps, constants)
        with self.really(), no_python_dispatcher(), torch.no_grad():
            return function(*replay(steps, self.saved.values(), constants))

    def tie(self, copy: object, *originals: object) -> None:
        """Note that in the source, `copy` may be one of the `originals` itself."""
        for original in originals:
            self._ties[memory(copy)].append(original)
            self._ties[memory(original)].append(copy)

    def write(self, value: object) -> None:
        seen, pending = {memory(value)}, [value]
        while pending:
            tied = [x for x in self._ties.get(memory(pending.pop()), ()) if memory(x) not in seen]
            seen.update(map(memory, tied))
            pending += tied
        self._stale |= seen - {memory(value)}

    def read(self, values: Iterable[object]) -> None:
        if self._stale and any(memory(x) in self._stale for x in values):
            raise CaptureError(
                "it writes to a tensor or a list that a branch or a loop has given a second name,"
                " and then reads it by the other"
            )


def _settled(value: Any) -> Any:
    """A symbol that turns out to be a number becomes one."""
    if isinstance(value, torch.SymInt | torch.SymFloat) and value.node.expr.is_number:
        return value.node.pytype(value.node.expr)
    return value
