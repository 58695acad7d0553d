"""Finds the sizes of its example that a trace wrote into the code.

An axis is fixed by the trace if other sizes fail, and would fit with other numbers in the code.
One that the weights fix anyway is no news.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from modelconv.script.evaluate.shapes.dry_run import SIZE_ARGUMENTS
from modelconv.script.evaluate.shapes.values import Key, Literal
from modelconv.script.frontend.refusals import module_title
from modelconv.script.inputs.search import OutOfTime, Search, others, size_of
from modelconv.script.inputs.signature import Group, Inputs
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Program
from modelconv.text import printable

# Every conversion to code waits for this.
_MOST_STEPS = 100_000
# A script around a trace mostly wants an input that the search does not find.
_STEPS_IN_A_SCRIPT = 20_000
_MOST_REPAIRS = 12


def warnings_for(program: Program) -> tuple[str, ...]:
    if "forward" not in program.modules[()].methods or not _may_fix_sizes(program):
        return ()
    search = Search(program, _MOST_STEPS if _is_straight(program, ()) else _STEPS_IN_A_SCRIPT)
    if (inputs := search.find()) is None:
        return ()
    blamed: dict[Key, tuple[Group, Literal]] = {}
    with suppress(OutOfTime):
        for group in reversed(_suspects(search, inputs)):
            literal = _culprit(search, inputs, group)
            if literal is None or not _is_straight(program, literal.path):
                continue
            # Of the axes that one number fixes, it most likely stands for the one of its size.
            if literal.key not in blamed or literal == size_of(inputs, group):
                blamed[literal.key] = group, literal
    return tuple(_warning(search, inputs, *found) for found in blamed.values())


def _may_fix_sizes(program: Program) -> bool:
    """Whether a module that can be a trace gives sizes to an operator."""
    traces = (_code_of(program, path) for path in program.modules if _is_straight(program, path))
    bodies = (method.body for code in traces for method in code)
    calls = (x for body in bodies for x in walk.calls(body) if "pool" not in x.short_name)
    return any(x.name in SIZE_ARGUMENTS for call in calls for x in call.schema.arguments)


def _is_straight(program: Program, path: tuple[str, ...]) -> bool:
    """Whether the module can be a trace. An author who writes a size means it."""
    return not any(_is_scripted(x) for method in _code_of(program, path) for x in method.body)


def _is_scripted(statement: tree.Statement) -> bool:
    """A trace has no branches, and asks for one size at a time."""
    if isinstance(statement, tree.Assign) and isinstance(statement.value, tree.Call):
        return bool(statement.line) and statement.value.type == types.list_of(types.INT)
    return bool(walk.blocks(statement))


def _code_of(program: Program, path: tuple[str, ...]) -> list[tree.Function]:
    methods = program.modules[path].methods.values()
    return [*methods, *walk.called(methods, program.functions).values()]


def _suspects(search: Search, inputs: Inputs) -> list[Group]:
    """The groups that take no other size, without those that are part of an earlier one."""
    seen: set[tuple[int, int]] = set()
    fixed = []
    for group in search.signature.groups(inputs, squares=False):
        trials = map(search.attempt, others(inputs, group))
        if not seen.issuperset(group) and all(not (x.fits or x.guessed) for x in trials):
            fixed.append(group)
        seen.update(group)
    return fixed


def _culprit(search: Search, inputs: Inputs, group: Group) -> Literal | None:
    size = size_of(inputs, group)
    found = (_repaired(search, other, size, {}) for other in reversed(others(inputs, group)))
    return next((literals[0] for literals in found if literals), None)


def _repaired(
    search: Search, inputs: Inputs, size: int, repairs: dict[Key, int], done: int = 0
) -> list[Literal] | None:
    """The literals to change so that `inputs` fit. Each must get the run past `done` steps."""
    run = search.dry_run(inputs, repairs)
    if run.misfit is None:
        return []
    progress = 100 * run.steps + run.misfit.passed
    if progress <= done or len(repairs) >= _MOST_REPAIRS:
        return None
    for literal, value in _likeliest_first(run.misfit.cures, size):
        if literal.key not in repairs:
            rest = _repaired(search, inputs, size, {**repairs, literal.key: value}, progress)
            if rest is not None:
                return [literal, *rest]
    return None


def _likeliest_first(cures: Sequence[tuple[Literal, int]], size: int) -> list[tuple[Literal, int]]:
    """A 1 could be multiplied to make up for any axis, so it stands only for one of size 1."""
    plausible = (cure for cure in cures if cure[0] != 1 or size == 1)
    return sorted(plausible, key=lambda cure: cure[0] != size)


def _warning(search: Search, inputs: Inputs, group: Group, literal: Literal) -> str:
    (index, axis), (number, operator, _) = group[0], literal.key
    return printable(
        f"the trace fixed the size {number} in `{operator}` ({module_title(literal.path)}, line"
        f" {literal.line} of its saved code), so axis {axis} of {search.signature.names[index]}"
        f" must have the size {size_of(inputs, group)} in an input like {list(inputs[index].shape)}"
    )
