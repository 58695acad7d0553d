"""Which variables hold a value that is still needed, at each point of a function."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from modelconv.decompiler.effects import Effects
from modelconv.decompiler.syntax import IGNORED, JUMPS
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Function, Statement, Var

Live = set[str]
# Beside more live variables than this, one gets a name of its own, as listing all is quadratic.
_CROWD = 64


def _read_by(statement: Statement) -> list[str]:
    own = walk.expressions(statement)[0] if walk.blocks(statement) else statement
    return [variable.name for variable in walk.variables(own)]


def _live_before(block: Block, after: Live) -> Live:
    """As `Liveness` finds it, but with every statement kept and nothing recorded."""
    live = set(after)
    for statement in reversed(block):
        assigned = {target.name for target in walk.targets(statement)}
        match statement:
            case Assign() | tree.Unpack():
                live -= assigned
            case tree.If():
                live = _live_before(statement.body, live) | _live_before(statement.orelse, live)
            case tree.For() | tree.While():
                live |= _live_before(statement.body, set()) - assigned
            case tree.With():
                live = _live_before(statement.body, live) - assigned
            case tree.Return() | tree.Raise():
                live.clear()
        live.update(_read_by(statement))
    return live


class Liveness:
    """A function without its dead assignments, and which variables cannot share a name."""

    def __init__(self, function: Function, effects: Effects, finds_clashes: bool = True) -> None:
        self._effects, self._finds_clashes = effects, finds_clashes
        self.clashes: defaultdict[str, set[str]] = defaultdict(set)
        # Those that clash with every other.
        self.crowded: set[str] = set()
        # For each loop around the statement at hand, what is live between its rounds and after it.
        self._loops: list[Live] = []
        live: Live = set()
        body = self._block(function.body, live)
        parameters = {parameter.variable.name for parameter in function.parameters}
        live |= parameters
        for name in parameters:
            self._clash(name, live)
        self.function = function.having(body)

    def _clash(self, name: str, others: Live, copied: str = "") -> None:
        if not self._finds_clashes:
            return
        if len(others) > _CROWD:
            self.crowded.add(name)
            return
        for other in others - {name, copied}:
            self.clashes[name].add(other)
            self.clashes[other].add(name)

    def _block(self, block: Block, live: Live) -> Block:
        """The statements that are needed. `live` goes from what follows them to what precedes."""
        kept = []
        for statement in reversed(block):
            if (needed := self._statement(statement, live)) is not None:
                kept.append(needed)
                live.update(_read_by(needed))
        return tuple(reversed(kept))

    def _statement(self, statement: Statement, live: Live) -> Statement | None:
        if type(statement) is Assign and (name := statement.target.name) in live:
            # A copy may share the name of its source.
            self._clash(name, live, statement.value.name if type(statement.value) is Var else "")
            live.remove(name)
            return statement
        match statement:
            case tree.Unpack(targets, value) if any(target.name in live for target in targets):
                targets = tuple(t if t.name in live else Var(IGNORED, t.type) for t in targets)
                assigned = {target.name for target in targets} - {IGNORED}
                for name in assigned:
                    self._clash(name, live)
                live -= assigned
                return statement if targets == statement.targets else tree.Unpack(targets, value)
            case Assign(_, value) | tree.Unpack(_, value) | tree.Evaluate(value):
                # A helper may be called for the error that it raises.
                check = isinstance(statement, tree.Evaluate) and isinstance(value, tree.HelperCall)
                if not (check or self._effects.writes(value)):
                    return None
                return statement if isinstance(statement, tree.Evaluate) else tree.Evaluate(value)
            case tree.If():
                sides = [other := set(live), live]
                statement = walk.map_blocks(statement, lambda x: self._block(x, sides.pop()))
                live |= other
            case tree.For() | tree.While():
                return self._loop(statement, live)
            case tree.With(manager, target, body):
                body = self._block(body, live)
                if target is None or target.name not in live:
                    return tree.With(manager, None, body)
                self._clash(target.name, live)
                live.remove(target.name)
                return tree.With(manager, target, body)
            case tree.Return() | tree.Raise():
                live.clear()
                live |= self._loops[-1] if statement in JUMPS else set()
        return statement

    def _loop(self, loop: tree.For | tree.While, live: Live) -> Statement:
        after = live | _live_before(loop.body, set()) - {x.name for x in walk.targets(loop)}
        # What a `for` goes over is read once, before its first round.
        each_round = after.union(_read_by(loop))
        in_body = set(after if isinstance(loop, tree.For) else each_round)
        self._loops.append(set(in_body))
        body = self._block(loop.body, in_body)
        self._loops.pop()
        if isinstance(loop, tree.While):
            live |= in_body
            return replace(loop, body=body)
        self._clash(loop.target.name, each_round | in_body)
        target = loop.target if loop.target.name in in_body else Var(IGNORED, loop.target.type)
        live |= in_body - {loop.target.name}
        return tree.For(target, loop.count, body)


def drop_dead_code(function: Function, effects: Effects) -> Function:
    return Liveness(function, effects, finds_clashes=False).function
