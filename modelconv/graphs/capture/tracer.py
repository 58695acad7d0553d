"""The evaluator on fake tensors, with branches and loops that only a call will decide."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from modelconv.graphs.capture.branches import join
from modelconv.graphs.capture.loops import Loop
from modelconv.graphs.capture.merging import UNSET, Merge, MismatchError, Side, Snapshot
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.operators import OnFakes
from modelconv.graphs.capture.rounds import Rounds
from modelconv.graphs.capture.tape import CaptureError, traced
from modelconv.graphs.symbols import SYMBOLS, has_hint
from modelconv.runtime.tensors import TensorBuilder
from modelconv.script.evaluate.machine import Object, RaisedError, Scope
from modelconv.script.evaluate.plain import Compute, Table
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind

# A loop of more rounds than this stays a loop, even if their number is known.
_MOST_UNROLLED = 64
_MOST_DUPLICATIONS = 3
_RESULT = "the result"


@dataclass
class Lessons:
    """What failed attempts to capture a model have shown."""

    # Branches on sizes that take the example's side, and loops that are unrolled, by `site`.
    followed: set[int] = field(default_factory=set)
    follows_all: bool = False
    # Branches whose sides differ too much to be joined before the end of the function.
    long: set[int] = field(default_factory=set)
    # Members that a call may read before it sets them.
    carried: set[tuple[object, str]] = field(default_factory=set)


class Tracer(OnFakes):
    def __init__(
        self,
        program: Program,
        builder: TensorBuilder,
        restated: Sequence[Table],
        tape: SymbolTape,
        lessons: Lessons,
    ) -> None:
        self.lessons = lessons
        self._functions: list[Function] = []
        self._duplications = 0
        self._uses: dict[int, Counter[str]] = {}
        # The members that this call has set for certain, with the values that they had before.
        self.set_first: dict[tuple[object, str], tuple[Object, Any]] = {}
        # The sites that could be followed instead: all that were kept, and those in progress.
        self.kept: set[int] = set()
        self.open: list[int] = []
        self.has_control_flow = self.has_limited_loops = self.has_followed = False
        super().__init__(program, builder, restated, tape)

    def snapshot(self, value: object) -> Snapshot:
        selves = (("self", x) for x in self.selves)
        return Snapshot([("", self.modules[()]), ("", value), *selves])

    def member(self, owner: Any, name: str) -> Any:
        is_in_a_call = self._functions and isinstance(owner, Object)
        if is_in_a_call and (owner.type, name) not in self.set_first:
            self.lessons.carried.add((owner.type, name))
        return super().member(owner, name)

    def set_member(self, owner: Any, name: str, value: Any) -> None:
        is_certain = len(self.tape.regions) == 2 and owner.type.kind is Kind.MODULE
        if is_certain and name in owner.members:
            self.set_first.setdefault((owner.type, name), (owner, owner.members[name]))
        super().set_member(owner, name, value)

    def call(self, owner: Any, function: Function, operands: Sequence[Any]) -> Any:
        self._functions.append(function)
        try:
            return super().call(owner, function, operands)
        finally:
            self._functions.pop()

    def value(self, expr: Expr, scope: Scope) -> Any:
        found = super().value(expr, scope)
        for region in self.tape.regions if isinstance(found, SYMBOLS) else ():
            found = region.known.get(id(found), found)
        return found

    def block(self, block: Block, scope: Scope) -> tuple[Any] | None:
        pending = list(reversed(block))
        while pending:
            statement = pending.pop()
            if not isinstance(statement, tree.If):
                returned = self.statement(statement, scope)
            else:
                returned = self._branch(statement, pending, scope)
            if returned:
                return returned
        return None

    def statement(self, statement: Statement, scope: Scope) -> tuple[Any] | None:
        if (line := getattr(statement, "line", 0)) and isinstance(owner := self.selves[-1], Object):
            path = ".".join(owner.type.names) if owner.type.kind is Kind.MODULE else owner.type.name
            self.tape.place = f"{path or 'the root module'}, line {line} of its saved code"
        match statement:
            case tree.For() | tree.While():
                return self._loop(statement, scope)
            case tree.With():
                detaches = self.detaches
                returned = super().statement(statement, scope)
                self.detaches = detaches
                return returned
        return super().statement(statement, scope)

    def _shared_variables(self, block: Block) -> list[str]:
        """Those that it assigns, and that the code around it uses too."""
        function = self._functions[-1]
        if id(function) not in self._uses:
            parameters = Counter(x.variable.name for x in function.parameters)
            self._uses[id(function)] = _uses(function.body) + parameters
        outside = self._uses[id(function)] - _uses(block)
        return [name for name in walk.assignments(block) if name in outside]

    def _follows(self, site: int) -> bool:
        return self.lessons.follows_all or site in self.lessons.followed

    @contextmanager
    def _keeping(self, site: int, is_optional: bool) -> Iterator[None]:
        """After a failure, `open` still has the site."""
        depth = len(self.open)
        self.open += [site] * is_optional
        try:
            yield
        except RaisedError:
            del self.open[depth:]
            raise
        del self.open[depth:]

    def _branch(self, statement: tree.If, pending: list[Statement], scope: Scope) -> Any:
        """Join both sides, or else put the one that is taken before the `pending` statements."""
        condition, site = self.value(statement.condition, scope), id(statement)
        hint = self.tape.hint(condition)
        if isinstance(condition, SYMBOLS) and (hint is None or not self._follows(site)):
            if any(isinstance(x, tree.Return) for x in walk.statements((statement,))):
                return self._to_the_end(statement, condition, pending, scope)
            if site not in self.lessons.long:
                try:
                    return self._both(statement, condition, (), pending, scope)
                except MismatchError:
                    is_doubted = hint is not None and not has_hint(condition)
                    if is_doubted or not pending or self._duplications >= _MOST_DUPLICATIONS:
                        raise
                    self.lessons.long.add(site)
                    if site in self.open:
                        del self.open[self.open.index(site) :]
            self._duplications += 1
            try:
                return self._to_the_end(statement, condition, pending, scope)
            finally:
                self._duplications -= 1
        if isinstance(condition, SYMBOLS):
            self.has_followed |= not any(map(_raises, statement.body + statement.orelse))
        pending += reversed(statement.body if self.tape.follow(condition) else statement.orelse)
        return None

    def _to_the_end(
        self, statement: tree.If, condition: Any, pending: list[Statement], scope: Scope
    ) -> Any:
        rest = tuple(reversed(pending))
        pending.clear()
        return self._both(statement, condition, rest, pending, scope)

    def _both(
        self, branch: tree.If, condition: Any, rest: Block, pending: list[Statement], scope: Scope
    ) -> Any:
        """`rest` is run as a part of each side."""
        tape, hint, site = self.tape, self.tape.hint(condition), id(branch)
        blocks = {True: branch.body + rest, False: branch.orelse + rest}
        names = self._shared_variables((branch, *rest))
        before, sides = self.snapshot(tuple(scope.values())), {}
        with self._keeping(site, hint is not None):
            # A side that raises is likely to be short, and spares the work on the other.
            for side in sorted(blocks, key=lambda x: not any(map(_raises, blocks[x]))):
                inner, region = scope.copy(), tape.region()
                region.known[id(condition)] = side
                try:
                    with tape.inside(region):
                        if hint is (not side):
                            region.known |= tape.on_the_other_side(condition)
                        returned = self.block(blocks[side], inner)
                except RaisedError as error:
                    if hint is side:
                        raise CaptureError("it raises on a path that no input takes") from error
                    tape.assume(tape.negated(condition) if side else condition, error)
                    tape.regions[-1].known[id(condition)] = not side
                    pending += reversed(blocks[not side])
                    return None
                finally:
                    after = before.again()
                variables = {} if returned else {name: inner.get(name, UNSET) for name in names}
                sides[side] = Side(after, {_RESULT: returned, **variables}, region)
            return self._join(condition, site, sides[True], sides[False], scope)

    def _join(self, condition: Any, site: int, left: Side, right: Side, scope: Scope) -> Any:
        merge = Merge(self.tape, left, right)
        pairs, steps = [pair[1:] for pair in merge.pairs], self.tape.regions[-1].steps
        count = len(steps)
        values = join(condition, (left.region, right.region), pairs, self.tape)
        scope.update(merge.apply(values))
        if pairs or len(steps) > count:
            self.has_control_flow |= any(map(_has_tensors, steps[count:]))
            self.kept |= {site} if self.tape.hint(condition) is not None else set()
            self.tape.tested += [condition] * has_hint(condition)
        return scope.pop(_RESULT)

    def _loop(self, statement: tree.For | tree.While, scope: Scope) -> tuple[Any] | None:
        tape, site = self.tape, id(statement)
        count = self.value(statement.count, scope) if isinstance(statement, tree.For) else None

        def test(scope: Scope, index: Any) -> Any:
            if isinstance(statement, tree.While):
                return self.value(statement.condition, scope)
            return tape.compute("lt", bool, index, count)

        def step(scope: Scope, index: Any) -> tuple[Any] | None:
            if isinstance(statement, tree.For):
                scope[statement.target.name] = index
            return self.block(statement.body, scope)

        def one_round(scope: Scope, index: Any) -> tuple[Any, Any]:
            if step(scope, index):
                raise CaptureError("it returns from inside a loop whose rounds the input decides")
            index = tape.compute("add", int, index, 1)
            return index, test(scope, index)

        index, peeled = 0, 0
        if count is not None and self._follows(site) and has_hint(count):
            count = tape.follow(count)
        while (condition := test(scope, index)) is not False:
            is_known = condition is True and not isinstance(count, SYMBOLS)
            is_long = is_known and (index if count is None else count) > _MOST_UNROLLED
            is_optional = is_known or tape.hint(condition) is not None
            if is_optional and self._follows(site):
                if not tape.follow(condition):
                    break
            elif is_long or not is_known:
                before = self.snapshot(tuple(scope.values()))
                try:
                    with self._keeping(site, is_optional):
                        self._roll(statement, condition, index, one_round, scope)
                    self.kept |= {site} if is_optional else set()
                    return None
                except MismatchError:
                    # The first round may make what the others only pass on.
                    if (peeled := peeled + 1) > 2 or tape.hint(condition) is not True:
                        raise
                    before.again()
                    self.open = [x for x in self.open if x != site]
                    tape.follow(condition)
            if returned := step(scope, index):
                return returned
            index += 1
        return None

    def _roll(
        self, statement: Statement, condition: Any, index: int, one: Compute, scope: Scope
    ) -> None:
        names, as_tensor = self._shared_variables((statement,)), self.tape.as_tensor

        def run(carried: tuple[Any, Any, Scope]) -> tuple[Any, Any]:
            index, goes_on = one(inner := scope | carried[2], carried[1])
            variables = {name: inner.get(name, UNSET) for name in names}
            return (self.tape.record(torch.clone, as_tensor(goes_on)), index, variables), goes_on

        def snapshot(value: object) -> Snapshot:
            return self.snapshot((*value[2].values(), *scope.values()))  # type: ignore[index]

        first = as_tensor(condition), index, {name: scope.get(name, UNSET) for name in names}
        loop = Loop(Rounds(self.tape, snapshot, run).settle(first), self.tape)
        scope.update(loop.record()[2])
        self.has_control_flow = True
        self.has_limited_loops |= loop.is_limited


def _uses(block: Block) -> Counter[str]:
    return walk.reads(block) + walk.assignments(block)


def _raises(statement: Statement) -> bool:
    return isinstance(statement, tree.Raise)


def _has_tensors(step: Any) -> bool:
    return any(isinstance(x, torch.Tensor) for x in traced(step.result))
