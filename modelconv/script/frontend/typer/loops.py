"""The values that a loop carries round."""

from __future__ import annotations

from modelconv.script.frontend.typer.context import Untypable, require_small
from modelconv.script.frontend.typer.scope import Deferred
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Expr, Var
from modelconv.script.operators import build


def carried_value(name: str, value: Expr | Deferred | None) -> Expr:
    if value is None or isinstance(value, Deferred):
        raise Untypable(name, "it changes its type in a loop")
    return value


def widened(variable: Var, value: Expr) -> Var:
    kind = types.join(variable.type, value.type)
    require_small(kind)
    return Var(variable.name, kind)


def at_once(targets: list[Var], values: list[Expr]) -> list[tree.Statement]:
    """Assignments that all read their values before any of them takes effect."""
    done: set[str] = set()
    for target, value in zip(targets, values, strict=True):
        if any(isinstance(x, Var) and x.name in done for x in walk.subexpressions(value)):
            return [tree.Unpack(tuple(targets), build.make_tuple(*values))]
        done.add(target.name)
    return list(map(tree.Assign, targets, values))
