"""Captures one call of a model, with the state that it keeps from call to call."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, StatelessSymbolicContext
from torch.utils._sympy.printers import PythonPrinter

from modelconv.errors import ModelConvError
from modelconv.graphs.capture.branches import join
from modelconv.graphs.capture.loops import MOST_ROUNDS
from modelconv.graphs.capture.merging import Merge, Rows, Side, Snapshot
from modelconv.graphs.capture.numbers import SymbolTape, evaluated
from modelconv.graphs.capture.rounds import Rounds, Slot
from modelconv.graphs.capture.tape import CaptureError, Step, memory, needed, replay, traced
from modelconv.graphs.capture.tracer import Lessons, Tracer
from modelconv.graphs.recurrent import layers_kept_whole
from modelconv.graphs.symbols import expression
from modelconv.runtime.examples import Example
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import map_leaves, tensors
from modelconv.script.evaluate.plain import Table
from modelconv.script.ir.tree import Program
from modelconv.text import printable
from modelconv.verification.compare import FixedAxisError, fixed_axis
from modelconv.verification.state import members_of, parts

ONE_SIZE = "a graph of this model holds only for one size, here"
_MOST_SITES_FOLLOWED = 4
_MOST_STATE_ITEMS = 2**26
# How the state is held: with one path for every call, with another for the first, or not at all.
_ONE_PATH, _TWO_PATHS, _FORGOTTEN = range(3)


class State(NamedTuple):
    """A tensor that lasts from call to call. One that is written in place is its own `next`."""

    name: str
    value: torch.Tensor
    next: torch.Tensor
    start: torch.Tensor


@dataclass
class Graph:
    """All tensors are fakes, but for `State.start` and the second of each pair in `saved`."""

    steps: list[Step]
    arguments: Any
    result: Any
    saved: list[tuple[torch.Tensor, torch.Tensor]]
    state: list[State]
    # Python expressions over `S`, the sizes by their axes' names, that hold for the example.
    conditions: list[str]
    # It has no branch, loop or unfolded gradient, so gradients can be taken of it.
    is_plain: bool
    # It keeps branches or loops in which it could have followed the example.
    has_choices: bool
    # It has only the example's side of some branch.
    follows: bool
    # Members that each call sets before it reads them.
    scratch: list[str]
    places: Mapping[str, str]
    # The sizes at which it runs out of room, in words.
    limits: list[str]
    # Why it holds no state, if the model has some.
    lost_state: Exception | None = None

    def run(self, arguments: Any, saved: Sequence[Any], state: Sequence[Any]) -> tuple[Any, Any]:
        """The result and the next state."""
        given = [
            *zip(tensors(self.arguments), tensors(arguments), strict=True),
            *zip((fake for fake, _ in self.saved), saved, strict=True),
            *zip((x.value for x in self.state), state, strict=True),
        ]
        return replay(self.steps, given, (self.result, [x.next for x in self.state]))  # type: ignore[no-any-return]


def capture(
    program: Program,
    builder: TensorBuilder,
    example: Example,
    restated: Sequence[Table],
    follows_all: bool = False,
) -> Graph:
    """What fails is tried again in a simpler way. An error has its `place` in the saved code."""
    lessons, holding = Lessons(follows_all=follows_all), _ONE_PATH
    lost_state = None
    while True:
        tape = SymbolTape(doubts_small_sizes=not lessons.follows_all)
        with (
            tape.mode,
            enable_python_dispatcher(),  # as torch.export does: its kernels take symbolic sizes
            layers_kept_whole(unless=example.gradients),
            torch.set_grad_enabled(example.gradients),
        ):
            call = _Call(Tracer(program, builder, restated, tape, lessons), example)
            try:
                return replace(call.graph(holding), lost_state=lost_state)
            except _CarriedError:
                continue
            except FixedAxisError as error:
                # A side that the example does not take may have fixed the size that it tests.
                if error.axis not in call.tested_axes() or lessons.follows_all:
                    raise
                lessons.follows_all = True
                continue
            except (ModelConvError, MemoryError):
                raise
            except Exception as error:
                vars(error).setdefault("place", tape.place)
                failure, tracer = error, call.tracer
        if tracer.open and len(lessons.followed) < _MOST_SITES_FOLLOWED:
            lessons.followed.add(tracer.open[-1])
        elif call.has_run and holding == _ONE_PATH:
            holding = _TWO_PATHS
        elif (tracer.open or tracer.kept) and not lessons.follows_all:
            lessons.follows_all = True
        elif call.has_run and holding == _TWO_PATHS:
            lost_state = failure
            holding = _FORGOTTEN  # which is right for a cache, and the check finds out
        else:
            raise failure


class _CarriedError(Exception):
    """A member that an earlier call seemed only to set is read by a later one."""


class _Call:
    def __init__(self, tracer: Tracer, example: Example) -> None:
        self.tracer, self._tape = tracer, tracer.tape
        self._axes: dict[Any, str] = {}
        self._scratch: set[tuple[Any, str]] = set()
        self._names = {id(x): name for name, x in reversed(parts(members_of(tracer)).items())}
        self._limits: list[str] = []
        # A call has run, so a failure now is one of its state.
        self.has_run = False
        specs = iter(example.leaves())
        with self._tape.really():
            arguments = example.arguments()
        self._arguments = map_leaves(lambda x: self._argument(x, next(specs)), arguments)

    def graph(self, holding: int) -> Graph:
        tape, tracer = self._tape, self.tracer
        start, base = tape.region(), tape.regions[0]
        if holding == _FORGOTTEN:
            with tape.inside(start):
                result, state = self._once()[1], list[State]()
            base.steps += start.steps
        else:
            result, state = self._two_paths() if holding == _TWO_PATHS else self._one_path()
        start.steps, self.has_run = base.steps, False
        state += self._written_in_place(tape.written(start))
        self._check_axes()
        arguments = tensors(self._arguments)
        wanted = result, [x.next for x in state], arguments
        steps, outer = needed(base.steps, wanted)
        saved = [tape.saved[id(x)] for x in outer if id(x) in tape.saved]
        if unfolds := bool({"grad", "backward"} & tracer.places.keys()):
            steps = self._unfolded(steps, outer, wanted)
        guards = list(dict.fromkeys(guard.expr for guard in tape.shapes.guards))
        tested = [expression(x) if x.node.hint else ~expression(x) for x in tape.tested]
        if tracer.has_limited_loops:
            self._limits.append(f"a loop that collects results fails after {MOST_ROUNDS:,} rounds")
        return Graph(
            [*self._guarding(guards), *steps],
            self._arguments,
            result,
            saved,
            state,
            [self._as_text(x) for x in dict.fromkeys((*guards, *tested))],
            not (tracer.has_control_flow or unfolds),
            bool(tracer.kept),
            tracer.has_followed,
            [".".join((*kind.names, name)) for kind, name in self._scratch],
            tracer.places,
            self._limits,
        )

    def tested_axes(self) -> set[str]:
        symbols = (x for condition in self._tape.tested for x in condition.node._expr.free_symbols)
        return {self._axes[symbol] for symbol in symbols if symbol in self._axes}

    def _argument(self, value: Any, spec: object) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        axes = spec.axes if isinstance(spec, TensorSpec) else value.shape
        kinds = [DimDynamic.DYNAMIC if isinstance(x, str) else DimDynamic.STATIC for x in axes]
        source = ConstantSource(f"argument{id(value)}")
        context: Any = StatelessSymbolicContext(kinds)
        fake = self._tape.add(
            self._tape.mode.from_tensor(value, source=source, symbolic_context=context)
        )
        for index, axis in enumerate(axes):
            if isinstance(axis, str):
                size = self._tape.record(torch.Tensor.size, fake, index)
                self._tape.sizes[expression(size)], self._axes[expression(size)] = size, axis
        return fake

    def _once(self, _: object = None) -> tuple[None, Any]:
        tracer = self.tracer
        tracer.set_first.clear()
        result = map_leaves(_as_result, tracer(*self._arguments))
        self._tape.read(traced(result))
        self.has_run = True
        if self._scratch & tracer.lessons.carried:
            raise _CarriedError
        for key, (owner, before) in tracer.set_first.items():
            if key not in tracer.lessons.carried:
                owner.members[key[1]] = before
                self._scratch.add(key)
        self._tape.read(traced([*members_of(tracer).values()]))
        return None, result

    def _rounds(self) -> Rounds:
        return Rounds(self._tape, self.tracer.snapshot, self._once, is_call=True)

    def _one_path(self) -> tuple[Any, list[State]]:
        slots, region, _, result = self._rounds().settle(None)
        if any(slot.varying for slot in slots):
            raise CaptureError("its state changes its shape")
        self._tape.regions[0].steps += region.steps
        as_tensor, state = self._tape.as_tensor, []
        for slot in slots:
            start = self._tape.computed(lambda x: x, as_tensor(slot.first))
            state.append(State(slot.name, slot.stand_in, as_tensor(slot.next), start))
        return result, state

    def _two_paths(self) -> tuple[Any, list[State]]:
        """For state that the first call gives another shape or kind, as when it starts empty."""
        tape = self._tape
        with tape.inside(tape.region()) as first:
            first_result = self._once()[1]
        slots, later, _, result = self._rounds().settle(None, since=first)
        empty = Snapshot(())
        merge = Merge(tape, Side(empty, first_result, first), Side(empty, result, later))
        rooms = [[self._room(slot, axis) for axis in sorted(slot.varying)] for slot in slots]
        values = [*map(self._held, slots, rooms)]
        is_first = tape.add(torch.empty((), dtype=torch.bool))
        pairs = [*(x[1:] for x in merge.pairs), *((slot.first, slot.next) for slot in slots)]
        merged = join(tape.from_tensor(is_first, bool), (first, later), pairs, tape)
        self.tracer.has_control_flow = True
        with tape.really():
            start = torch.tensor(True)
        state = [State("is_first_call", is_first, tape.as_tensor(False), start)]
        carried = merged[len(merge.pairs) :]
        for slot, room, held, value in zip(slots, rooms, values, carried, strict=True):
            names = [slot.name, *(f"{slot.name}.size{axis}" for axis in sorted(slot.varying))]
            following = tape.record(slot.packed, tape.as_tensor(value), room)
            with tape.really():
                starts = [torch.zeros(x.shape, dtype=x.dtype) for x in held]
            state += map(State, names, held, following, starts)
        return merge.apply(merged), state

    def _room(self, slot: Slot, axis: int) -> int:
        room = max(MOST_ROUNDS, 8 * (self._tape.hint(slot.first.size(axis)) or 0))
        self._limits.append(
            printable(f"the state '{slot.name}' has room for {room:,} along axis {axis}")
        )
        return room

    def _held(self, slot: Slot, room: list[int]) -> list[torch.Tensor]:
        """The tensors that hold a slot between calls."""
        sizes = dict(zip(sorted(slot.varying), room, strict=True))
        shape = torch.Size(sizes.get(i, x) for i, x in enumerate(slot.stand_in.shape))
        if room and shape.numel() > _MOST_STATE_ITEMS:
            raise CaptureError(f"its state '{slot.name}' can take too many shapes")
        held = [
            torch.empty(shape, dtype=slot.stand_in.dtype),
            *(torch.empty((), dtype=torch.int64) for _ in room),
        ]
        step = Step(
            lambda *xs: slot.unpacked(iter(xs))[0], tuple(map(self._tape.add, held)), slot.stand_in
        )
        self._tape.regions[0].steps.append(step)
        return held

    def _written_in_place(self, roots: list[torch.Tensor]) -> list[State]:
        saved, state = self._tape.saved, []
        for root in (x for x in roots if id(x) in saved):
            name = self._names.get(id(root), "constant")
            if sum(memory(fake) == memory(root) for fake, _ in saved.values()) > 1:
                raise CaptureError(
                    f"it writes to '{name}', which shares memory with another tensor"
                )
            state.append(State(name, root, root, saved[id(root)][1]))
        return state

    def _check_axes(self) -> None:
        for symbol, size in self._tape.sizes.items():
            if (fixed := expression(size)).is_number:
                raise fixed_axis(self._axes[symbol], f"{ONE_SIZE} {fixed}")

    def _unfolded(self, steps: list[Step], outer: list[Any], wanted: object) -> list[Step]:
        """One step of ordinary operators, which stands for these and for their backward pass."""
        results = traced(wanted)

        def run(*given: Any) -> Any:
            return replay(steps, zip(outer, given, strict=True), results)

        self._tape.shapes.pending_fresh_unbacked_symbols.clear()  # make_fx would look for them
        table: Any = {x: y for x, y in decomposition_table.items() if "backward" in str(x)}
        module = make_fx(run, table)(*(x.detach().requires_grad_(x.requires_grad) for x in outer))
        detach = torch.ops.aten.detach.default
        for node in module.graph.find_nodes(op="call_function", target=detach):
            node.replace_all_uses_with(node.args[0])
        module.graph.eliminate_dead_code()
        module.recompile()
        return [Step(module.forward, tuple(outer), results)]

    def _guarding(self, guards: list[Any]) -> list[Step]:
        """Steps that hold the exported graph to what the capture assumed of the sizes."""
        sizes = self._tape.sizes

        def check(guard: Any, *values: Any) -> None:
            torch._check(evaluated(guard, list(sizes), *values))

        steps = [self._tape.producers[id(size)] for size in sizes.values()]
        for guard in (x for x in guards if x.free_symbols <= sizes.keys()):
            steps.append(Step(partial(check, guard), (*sizes.values(),), None))
        return steps

    def _as_text(self, condition: Any) -> str:
        names = {str(symbol): f"S[{axis!r}]" for symbol, axis in self._axes.items()}
        return re.sub(r"\w+", lambda x: names.get(x[0], x[0]), PythonPrinter().doprint(condition))


def _as_result(leaf: object) -> object:
    if isinstance(leaf, Rows):
        raise CaptureError("it returns a list whose length the input decides")
    return leaf
