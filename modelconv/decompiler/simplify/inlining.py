"""Moves the value of a variable to the place that uses it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, Statement, Var

# Whether to inline a definition in the statement that reads it.
Policy = Callable[[Assign, Statement], bool]

# These keep the work linear and the recursion shallow.
_MAX_DISTANCE = 200
_MAX_DEPTH = 16
_FIXED = (tree.Const, tree.Self, tree.TensorConstant, tree.Uninitialized)


def propagate(function: Function, effects: Effects) -> Function:
    """Replace every use of a variable that only names a literal, a member or another variable."""
    values: dict[str, Expr] = {}
    body = _propagated(syntax.definitions(function), effects, values, False, function.body)
    # A temporary takes the name of its first copy.
    names = {
        value.name: copy
        for copy, value in reversed(values.items())
        if isinstance(value, Var) and value.name[0] == "_" and stem(copy)
    }
    for parameter in function.parameters:
        names.pop(parameter.variable.name, None)
    if names:
        body = walk.rename_variables(body, lambda x: Var(names.get(x.name, x.name), x.type))
    return function.having(body)


def _propagated(
    counts: Counter[str], effects: Effects, values: dict[str, Expr], in_loop: bool, block: Block
) -> Block:
    kept = []
    for statement in block:
        statement = syntax.substitute(statement, values)
        if (
            type(statement) is Assign
            and counts[statement.target.name] == 1
            and _never_changes(statement.value, counts, effects)
            # In a loop, the copy may outlive the round that made it.
            and not (in_loop and walk.variables(statement.value))
        ):
            values[statement.target.name] = statement.value
            continue
        if walk.blocks(statement):
            looping = in_loop or isinstance(statement, tree.For | tree.While)
            visit = partial(_propagated, counts, effects, values, looping)
            statement = walk.map_blocks(statement, visit)
        kept.append(statement)
    return tuple(kept)


def _never_changes(value: Expr, counts: Counter[str], effects: Effects) -> bool:
    if type(value) is tree.Cast:
        return _never_changes(value.value, counts, effects)
    if type(value) is Var:
        return counts[value.name] == 1
    return (
        effects.of(value) is Effect.NONE if type(value) is tree.GetAttr else type(value) in _FIXED
    )


class Inliner:
    """Inlines the variables that are assigned once and read once, in the same block."""

    def __init__(self, function: Function, effects: Effects, wanted: Policy) -> None:
        self._function = function
        self._effects = effects
        self._wanted = wanted
        uses = walk.reads(function.body)
        self._single = {x for x, n in syntax.definitions(function).items() if n == uses.get(x) == 1}
        # By the id of each statement that something was to move past: its effect and its targets.
        self._passed: dict[int, tuple[Effect, list[str], Statement]] = {}

    def run(self) -> Function:
        return self._function.having(self._block(self._function.body))

    def _block(self, block: Block) -> Block:
        done: list[Statement | None] = []
        defined: dict[str, tuple[int, Assign]] = {}
        for statement in block:
            statement = walk.map_blocks(statement, self._block)
            own = () if type(statement) is tree.While else walk.expressions(statement)
            used = [defined[v.name] for e in own for v in walk.variables(e) if v.name in defined]
            for index, definition in sorted(used, reverse=True):
                if len(done) - index > _MAX_DISTANCE:
                    break
                if self._wanted(definition, statement) and (
                    merged := self._merge(definition, done[index + 1 :], statement)
                ):
                    statement, done[index] = merged, None
            if type(statement) is Assign and statement.target.name in self._single:
                defined[statement.target.name] = (len(done), statement)
            done.append(statement)
        return tuple(filter(None, done))

    def _merge(
        self, definition: Assign, between: list[Statement | None], user: Statement
    ) -> Statement | None:
        name, value = definition.target.name, definition.value
        effect = self._effects.of(value)
        needed = {variable.name for variable in walk.variables(value)}
        for other in filter(None, between):
            if id(other) not in self._passed:
                block = (other,)
                self._passed[id(other)] = self._effects.of_block(block), walk.assigned(block), other
            its_effect, assigned, _ = self._passed[id(other)]
            if effect.conflicts(its_effect) or not needed.isdisjoint(assigned):
                return None
        if effect and any(effect.conflicts(self._beside(x, name)) for x in walk.expressions(user)):
            return None
        merged = syntax.substitute(user, {name: value})
        large = (x for x in walk.expressions(merged) if len(walk.operations(x)) >= _MAX_DEPTH)
        return None if any(syntax.depth(x) > _MAX_DEPTH for x in large) else merged

    def _beside(self, expr: Expr, name: str) -> Effect:
        """The effect of the parts of `expr` that do not wait for the variable.

        Their order is not relied on, since a public spelling may take its operands in another.
        """
        if name not in [variable.name for variable in walk.variables(expr)]:
            return self._effects.of(expr)
        # An operand of `and` may be skipped, which a write must not be.
        least = Effect.READS if syntax.calls(expr, "python::and", "python::or") else Effect.NONE
        return max(
            [least, *(self._beside(x, name) for x in walk.children(expr) if walk.operations(x))]
        )
