"""Moves the value of a variable to the place that uses it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, Statement, Var

# Whether to inline a definition, given the statement before and after.
Policy = Callable[[Assign, Statement, Statement], bool]

# These keep the work linear and the recursion shallow.
_MAX_DISTANCE = 200
_MAX_DEPTH = 16


def propagate(function: Function, effects: Effects) -> Function:
    """Replace every use of a variable that only names a literal, a member or another variable."""
    counts = syntax.definitions(function)
    values: dict[str, Expr] = {}
    # A temporary takes the name of its copy.
    names: dict[str, str] = {}

    def never_changes(value: Expr) -> bool:
        match value:
            case Var():
                return counts[value.name] == 1
            case tree.GetAttr():
                return effects.of(value) is Effect.NONE
            case tree.Cast():
                return never_changes(value.value)
        return isinstance(value, tree.Const | tree.Self | tree.TensorConstant | tree.Uninitialized)

    def visit(block: Block, in_loop: bool) -> Block:
        kept = []
        for statement in block:
            statement = syntax.substitute(statement, values)
            if (
                isinstance(statement, Assign)
                and counts[statement.target.name] == 1
                and never_changes(statement.value)
                # In a loop, the copy may outlive the round that made it.
                and not (in_loop and any(walk.variables(statement.value)))
            ):
                values[statement.target.name] = value = statement.value
                if isinstance(value, Var) and value.name[0] == "_" and stem(statement.target.name):
                    names.setdefault(value.name, statement.target.name)
                continue
            looping = in_loop or isinstance(statement, tree.For | tree.While)
            kept.append(walk.map_blocks(statement, partial(visit, in_loop=looping)))
        return tuple(kept)

    body = visit(function.body, False)
    for parameter in function.parameters:
        names.pop(parameter.variable.name, None)
    if names:
        body = walk.rename_variables(body, lambda x: Var(names.get(x.name, x.name), x.type))
    return replace(function, body=body)


class _Placed:
    """A statement, with what another must know to move past it."""

    def __init__(self, statement: Statement, effects: Effects) -> None:
        self.statement = statement
        self._effects = effects

    @cached_property
    def effect(self) -> Effect:
        return self._effects.of_block((self.statement,))

    @cached_property
    def assigned(self) -> set[str]:
        return set(walk.assignments((self.statement,)))


class Inliner:
    """Inlines the variables that are assigned once and read once, in the same block."""

    def __init__(self, function: Function, effects: Effects, wanted: Policy) -> None:
        self._function = function
        self._effects = effects
        self._wanted = wanted
        uses = walk.reads(function.body)
        self._single = {x for x, n in syntax.definitions(function).items() if n == uses[x] == 1}

    def run(self) -> Function:
        return replace(self._function, body=self._block(self._function.body))

    def _block(self, block: Block) -> Block:
        done: list[_Placed | None] = []
        defined: dict[str, tuple[int, Assign]] = {}
        for statement in block:
            statement = walk.map_blocks(statement, self._block)
            own = () if isinstance(statement, tree.While) else walk.expressions(statement)
            used = [defined[v.name] for e in own for v in walk.variables(e) if v.name in defined]
            for index, definition in sorted(used, key=lambda pair: -pair[0]):
                if len(done) - index > _MAX_DISTANCE:
                    break
                merged = self._merge(definition, done[index + 1 :], statement)
                if merged is not None:
                    statement, done[index] = merged, None
            if isinstance(statement, Assign) and statement.target.name in self._single:
                defined[statement.target.name] = (len(done), statement)
            done.append(_Placed(statement, self._effects))
        return tuple(placed.statement for placed in done if placed is not None)

    def _merge(
        self, definition: Assign, between: list[_Placed | None], user: Statement
    ) -> Statement | None:
        name, value = definition.target.name, definition.value
        merged = syntax.substitute(user, {name: value})
        if not self._wanted(definition, user, merged):
            return None
        if max(map(syntax.depth, walk.expressions(merged))) > _MAX_DEPTH:
            return None
        effect = self._effects.of(value)
        needed = {variable.name for variable in walk.variables(value)}
        for placed in filter(None, between):
            if effect.conflicts(placed.effect) or needed & placed.assigned:
                return None
        beside = max(self._beside(expr, name) for expr in walk.expressions(user))
        return None if effect.conflicts(beside) else merged

    def _beside(self, expr: Expr, name: str) -> Effect:
        """The effect of the parts of `expr` that do not wait for the variable.

        Their order is not relied on, since a public spelling may take its operands in another.
        """
        if all(variable.name != name for variable in walk.variables(expr)):
            return self._effects.of(expr)
        # An operand of `and` may be skipped, which a write must not be.
        least = Effect.READS if syntax.calls(expr, "python::and", "python::or") else Effect.NONE
        return max([least, *(self._beside(child, name) for child in walk.children(expr))])
