"""Which variables hold a value that is still needed, at each point of a function."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Function, Statement, Var
from modelconv.writers.python.polish.effects import Effects

IGNORED = "_"
Live = frozenset[str]


def _read_by(statement: Statement) -> Live:
    found = (walk.variables(expr) for expr in walk.expressions(statement))
    return frozenset(variable.name for variables in found for variable in variables)


def _live_before(block: Block, live: Live) -> Live:
    """As `Liveness` finds it, but with every statement kept and nothing recorded."""
    for statement in reversed(block):
        assigned = {target.name for target in walk.targets(statement)}
        match statement:
            case tree.If():
                live = _live_before(statement.body, live) | _live_before(statement.orelse, live)
            case tree.For() | tree.While():
                live |= _live_before(statement.body, frozenset()) - assigned
            case tree.With():
                live = _live_before(statement.body, live) - assigned
            case tree.Return() | tree.Raise():
                live = frozenset()
            case _:
                live -= assigned
        live |= _read_by(statement)
    return live


class Liveness:
    """A function without its dead assignments, and which variables cannot share a name."""

    def __init__(self, function: Function, effects: Effects) -> None:
        self._effects = effects
        self.clashes: defaultdict[str, set[str]] = defaultdict(set)
        body, live = self._block(function.body, frozenset())
        parameters = frozenset(parameter.variable.name for parameter in function.parameters)
        for name in parameters:
            self._clash(name, live | parameters)
        self.function = replace(function, body=body)

    def _clash(self, name: str, others: Live) -> None:
        for other in others - {name}:
            self.clashes[name].add(other)
            self.clashes[other].add(name)

    def _block(self, block: Block, live: Live) -> tuple[Block, Live]:
        kept = []
        for statement in reversed(block):
            needed, live = self._statement(statement, live)
            if needed is not None:
                kept.append(needed)
                live |= _read_by(needed)
        return tuple(reversed(kept)), live

    def _statement(self, statement: Statement, live: Live) -> tuple[Statement | None, Live]:
        match statement:
            case Assign(target, value) if target.name in live:
                # A copy may share the name of its source.
                self._clash(target.name, live - {value.name} if isinstance(value, Var) else live)
                return statement, live - {target.name}
            case tree.Unpack(targets, value) if live & {target.name for target in targets}:
                targets = tuple(t if t.name in live else Var(IGNORED, t.type) for t in targets)
                assigned = {target.name for target in targets} - {IGNORED}
                for name in assigned:
                    self._clash(name, live)
                return tree.Unpack(targets, value), live - assigned
            case Assign(_, value) | tree.Unpack(_, value) | tree.Evaluate(value):
                # A helper may be called for the error that it raises.
                check = isinstance(statement, tree.Evaluate) and isinstance(value, tree.HelperCall)
                return tree.Evaluate(value) if check or self._effects.writes(value) else None, live
            case tree.If():
                body, in_body = self._block(statement.body, live)
                orelse, in_orelse = self._block(statement.orelse, live)
                return tree.If(statement.condition, body, orelse), in_body | in_orelse
            case tree.For() | tree.While():
                return self._loop(statement, live)
            case tree.With(manager, name, body):
                body, live = self._block(body, live)
                if name is None or name.name not in live:
                    return tree.With(manager, None, body), live
                self._clash(name.name, live)
                return tree.With(manager, name, body), live - {name.name}
            case tree.Return() | tree.Raise():
                return statement, frozenset()
        return statement, live

    def _loop(self, loop: tree.For | tree.While, live: Live) -> tuple[Statement, Live]:
        each_round = _live_before((loop,), live)
        body, in_body = self._block(loop.body, each_round)
        if isinstance(loop, tree.While):
            return replace(loop, body=body), live | in_body
        self._clash(loop.target.name, each_round | in_body)
        target = loop.target if loop.target.name in in_body else Var(IGNORED, loop.target.type)
        return tree.For(target, loop.count, body), live | (in_body - {loop.target.name})
