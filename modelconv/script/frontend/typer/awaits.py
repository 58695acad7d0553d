"""An awaitable ran when it was first waited for, and saw what had been written until then."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TypeGuard

from modelconv.script.frontend.parser import dotted
from modelconv.script.frontend.typer.context import Context


def delayed(block: Sequence[ast.stmt], context: Context) -> Sequence[ast.stmt]:
    """The block with each `name = awaitable(...)` moved down to the first use of `name`."""
    called = (getattr(getattr(x, "value", None), "func", None) for x in block)
    if not any(isinstance(x, ast.Name) and x.id == "awaitable" for x in called):
        return block
    done: list[ast.stmt] = []
    pending: dict[str, ast.stmt] = {}

    def release(user: ast.stmt) -> None:
        nodes = list(ast.walk(user))
        waited = [x.args[0] for x in nodes if _calls(x, "ops.prim.awaitable_wait")]
        for node in nodes:
            if isinstance(node, ast.Name) and node.id in pending:
                if node not in waited or hasattr(user, "body"):
                    context.warn(
                        "an awaitable that is passed on, or may not be waited for, runs early"
                    )
                done.append(pending.pop(node.id))

    for statement in block:
        match statement:
            case ast.Assign([ast.Name(name)], value) if _calls(value, "awaitable"):
                pending[name] = statement
                continue
        if pending:
            release(statement)
        done.append(statement)
    return done or block


def _calls(node: ast.AST, name: str) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and bool(node.args) and dotted(node.func) == name.split(".")
