"""Rolls repeated steps back into a loop, over a list of modules or over time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from itertools import compress, islice
from typing import TypeVar, cast

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.plan import Node, Plan, is_numbered
from modelconv.decompiler.syntax import IGNORED
from modelconv.frozen import changing
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Const, Expr, Function, Statement, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build

_MAX_PERIOD = 80
# How many of a statement's next likes are tried as the start of the second step.
_MAX_GUESSES = 6
_MIN_TIME_STEPS = 3
_T = TypeVar("_T")
Column = tuple[Var, ...]


@changing
class _Step:
    """A statement as its shape, with the variables and numbers that fill it, in order."""

    statement: Statement
    shape: object
    reads: list[Var] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    # For each number, the list of modules that it picks from, or None for a tensor.
    lists: list[Node | None] = field(default_factory=list)


def _list_of(plan: Plan, expr: Expr) -> Node | None:
    """The list that holds the module, if `expr` is a plain call of one."""
    if not isinstance(expr, tree.MethodCall) or expr.name != "forward":
        return None
    if not (path := syntax.path_of(expr.owner)) or not path[-1].isdecimal():
        return None
    node, parent = plan.nodes[path], plan.nodes[path[:-1]]
    is_list = parent.container in ("ModuleList", "Sequential") and is_numbered(parent.children)
    is_special = isinstance(expr, syntax.LayerCall) and (node.methods or expr.keywords)
    return parent if is_list and not (node.hooks or is_special) else None


def _is_index(expr: Expr) -> bool:
    return syntax.calls(expr, "select") and isinstance(expr.operands[-1], Const)


def _step(plan: Plan, statement: Statement) -> _Step:
    step = _Step(statement, object())

    def shape(expr: Expr) -> object:
        operands = walk.children(expr)
        if isinstance(expr, Var):
            step.reads.append(expr)
            return expr.type
        if parent := _list_of(plan, expr):
            step.numbers.append(int(operands[0].type.names[-1]))
            step.lists.append(parent)
            return parent.path, *map(shape, operands[1:])
        if _is_index(expr):
            step.numbers.append(cast(int, syntax.constant(operands[-1])))
            step.lists.append(None)
            return "select", *map(shape, operands[:-1])
        if isinstance(expr, tree.Call):
            given = (x and shape(x) for x in expr.operands)
            return expr.schema.name, expr.schema.overload, *given
        return syntax.shell(expr), *map(shape, operands)

    if isinstance(statement, Assign | tree.Unpack | tree.Evaluate):
        kinds = tuple(target.type for target in walk.targets(statement))
        step.shape = type(statement), kinds, shape(statement.value)
    return step


def roll(function: Function, effects: Effects) -> Function:
    plan, values = effects.plan, walk.all_expressions(function.body)
    if sum(bool(_list_of(plan, x) or _is_index(x)) for x in values) < 2:
        return function
    new = function.having(_Roller(plan, function).body())
    rolled = {x.target.name for x in new.body if isinstance(x, tree.For)}
    rolled -= {*walk.assignments(function.body)}
    return new if rolled and are_alike(plan, function, new, rolled=rolled) else function


class _Roller:
    def __init__(self, plan: Plan, function: Function) -> None:
        self._plan = plan
        self._steps = [_step(plan, statement) for statement in function.body]
        numbers: dict[object, int] = {}
        self._shapes = [numbers.setdefault(step.shape, len(numbers)) for step in self._steps]
        self._uses, self._assignments = walk.reads(function.body), syntax.definitions(function)
        # The lists that are stacked or joined, by their last item.
        self._stacked: defaultdict[Expr, list[tree.MakeList]] = defaultdict(list)
        for statement in function.body:
            match statement:
                case Assign(_, tree.Call(_, [tree.MakeList([*_, Var() as last]) as items, *_])):
                    self._stacked[last] += [items] * syntax.calls(statement.value, "stack", "cat")
        # What the statements after a loop read in place of a variable or such a list.
        self._successors: dict[str | int, Var] = {}
        self._defined = {parameter.variable.name for parameter in function.parameters}

    def body(self) -> Block:
        done: list[Statement] = []
        start, budget = 0, 20 * len(self._steps) + 2000
        while start < len(self._steps):
            for period, rounds in self._repeats(start) if budget > 0 else ():
                budget -= period * rounds
                if rounds > 1 and (loop := self._loop(start, period, rounds)):
                    done += loop
                    stop = start + period * rounds
                    break
            else:
                done.append(self._after_loops(self._steps[start].statement))
                stop = start + 1
            for step in self._steps[start:stop]:
                self._defined.update(var.name for var in walk.targets(step.statement))
            start = stop
        return tuple(done)

    def _after_loops(self, statement: Statement) -> Statement:
        if not self._successors:
            return statement
        statement = walk.map_expressions(statement, self._successor)
        return walk.map_blocks(statement, lambda block: tuple(map(self._after_loops, block)))

    def _successor(self, expr: Expr) -> Expr:
        key = expr.name if isinstance(expr, Var) else id(expr)
        return self._successors.get(key) or walk.map_children(expr, self._successor)

    def _repeats(self, start: int) -> Iterator[tuple[int, int]]:
        """Lengths of a step from here on, each with how often it is repeated."""
        shapes = self._shapes
        later = range(start + 1, min(start + _MAX_PERIOD, len(shapes)))
        for second in islice((n for n in later if shapes[n] == shapes[start]), _MAX_GUESSES):
            period, rounds = second - start, 1
            while self._follows(start + (rounds - 1) * period, period):
                rounds += 1
            yield period, rounds

    def _follows(self, start: int, period: int) -> bool:
        """Whether the next step has the same shapes, and numbers that are the same or one more."""
        middle, end = start + period, start + 2 * period
        if self._shapes[start:middle] != self._shapes[middle:end]:
            return False
        pairs = zip(self._steps[start:middle], self._steps[middle:end], strict=True)
        changes = {y - x for a, b in pairs for x, y in zip(a.numbers, b.numbers, strict=True)}
        return 1 in changes and changes <= {0, 1}

    def _loop(self, start: int, period: int, count: int) -> Block | None:
        rounds = [
            self._steps[at : at + period] for at in range(start, start + count * period, period)
        ]
        # What each round makes, reads and counts. A column is one place in all of the rounds.
        made = _columns([var for x in each for var in walk.targets(x.statement)] for each in rounds)
        reads = _columns([var for step in each for var in step.reads] for each in rounds)
        numbers = _columns([n for step in each for n in step.numbers] for each in rounds)
        names = {var.name for column in (*made, *reads) for var in column} - {IGNORED}
        counted = {column for column in numbers if len(set(column)) > 1}
        first = min(counted)[0]
        if first < 0 or counted != {tuple(range(first, first + count))}:
            return None
        if any(self._assignments[name] != 1 for name in names):
            return None
        # The last round becomes the body, so it must name all that an earlier round handed on.
        named = [self._named(column) for column in made]
        made = [column for column in named if column[-1].name != IGNORED]
        counts = [column in counted for column in numbers]
        lists = list(compress((x for step in rounds[0] for x in step.lists), counts))
        is_whole = all(node and len(node.children) == count for node in lists)
        carried, stacked = _carried(made, reads), self._stacked_results(made, reads)
        if carried is None or stacked is None or not (is_whole or count >= _MIN_TIME_STEPS):
            return None
        if not (is_whole or carried or stacked):
            return None
        is_each = is_whole and len(lists) == 1
        hint = "layer" if is_each else "_" if any(lists) else "t"
        target = self._plan.temporary(Type(Kind.OPAQUE) if is_each else types.INT, hint)
        states = {
            x: self._plan.temporary(_plain(x[0].type), made[k][-1].name) for x, k in carried.items()
        }
        before: list[Statement] = [Assign(var, self._successor(x[0])) for x, var in states.items()]
        given = iter([states.get(column) or self._successor(column[-1]) for column in reads])
        varying = iter(counts)
        results_of_round = (column[-1] for column in named)
        body = [
            walk.map_expressions(
                _assigning(step.statement, results_of_round),
                lambda x: self._filled(x, given, varying, target),
            )
            for step in rounds[-1]
        ]
        for items, column in stacked:
            results = self._successors[id(items)] = self._plan.temporary(items.type, "outputs")
            earlier = tuple(map(self._successor, items.items[:-count]))
            before.append(Assign(results, replace(items, items=earlier)))
            body.append(tree.Evaluate(build.today("append", results, column[-1])))
            self._assignments.update(var.name for var in column)
        for column, place in carried.items():
            body.append(Assign(states[column], made[place][-1]))
            self._successors[made[place][-1].name] = states[column]
        steps: Expr = Const(first + count, types.INT)
        if is_each and lists[0]:
            steps = syntax.module(lists[0].path)
        elif first:
            steps = build.make_tuple(Const(first, types.INT), steps)
        return (*before, tree.For(target, steps, tuple(body)))

    def _named(self, column: Column) -> Column:
        used = [var for var in column if var.name != IGNORED]
        if not used or column[-1].name != IGNORED:
            return column
        return (*column[:-1], self._plan.temporary(column[-1].type, used[-1].name))

    def _stacked_results(
        self, made: list[Column], reads: list[Column]
    ) -> list[tuple[tree.MakeList, Column]] | None:
        """The lists that end in a result of each round. None if such a result has another use."""
        inside = Counter(var.name for column in reads for var in column)
        found = []
        for column in made:
            outside = {self._uses[var.name] - inside[var.name] for var in column[:-1]}
            if outside == {0}:
                continue
            lists = [x for x in self._stacked[column[-1]] if x.items[-len(column) :] == column]
            if outside != {1} or not lists:
                return None
            for item in lists[0].items[: -len(column)]:
                name = item.name if isinstance(item, Var) else ""
                if name not in self._defined or self._assignments[name] != 1:
                    return None
            found.append((lists[0], column))
        return found

    def _filled(
        self, expr: Expr, given: Iterator[Expr], varying: Iterator[bool], target: Var
    ) -> Expr:
        """Put the loop's variables into an expression of the last round, in `_step`'s order."""
        if isinstance(expr, Var):
            return next(given)
        parent = _list_of(self._plan, expr)
        varies = (parent is not None or _is_index(expr)) and next(varying)
        expr = walk.map_children(expr, lambda child: self._filled(child, given, varying, target))
        if not varies:
            return expr
        if isinstance(expr, tree.Call):
            return replace(expr, operands=(*expr.operands[:-1], target))
        assert parent is not None
        operands = (*walk.children(expr)[1:], target)
        return syntax.Element(syntax.module(parent.path), "forward", operands, expr.type)


def _assigning(statement: Statement, targets: Iterator[Var]) -> Statement:
    if isinstance(statement, tree.Unpack):
        return replace(statement, targets=tuple(islice(targets, len(statement.targets))))
    return replace(statement, target=next(targets)) if isinstance(statement, Assign) else statement


def _columns(rows: Iterable[list[_T]]) -> list[tuple[_T, ...]]:
    return list(zip(*rows, strict=True))


def _plain(kind: Type) -> Type:
    return kind.knowing(types.Facts())


def _carried(made: list[Column], reads: list[Column]) -> dict[Column, int] | None:
    """The reads of what the round before made, each with its place among `made`.

    None unless every other read is of this round's work, or of one value from before the loop.
    """
    own = {var for column in made for var in column}
    earlier = {column[:-1]: place for place, column in enumerate(made)}
    carried = {}
    for column in reads:
        if column in made or (len(set(column)) == 1 and column[0] not in own):
            continue
        if column[0] in own or column[1:] not in earlier:
            return None
        carried[column] = earlier[column[1:]]
    return carried
