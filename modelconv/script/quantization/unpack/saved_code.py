"""Reading calls out of saved code without compiling it, since weights outlive refused code."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from modelconv.script.frontend.allow_list import operator_name
from modelconv.script.frontend.parser import dotted, spelled
from modelconv.script.operators.records import record


def operator(node: ast.AST | None) -> str:
    """The operator that `node` calls, without `aten::`; empty for anything else."""
    parts = dotted(node.func) if isinstance(node, ast.Call) else None
    return (operator_name(parts or []) or "").removeprefix("aten::")


def member(node: ast.AST | None) -> str:
    """The name in `self.NAME`; empty for anything else."""
    match node:
        case ast.Attribute(ast.Name("self"), name):
            return spelled(name)
        case ast.Call(ast.Name("getattr"), [ast.Name("self"), ast.Constant(str(name))]):
            return name
    return ""


def number(node: ast.AST | None) -> int | float | None:
    match node:
        case ast.Constant(int() | float() as value) if abs(value) < 2**63:
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if value < 2**63:
            return -value
    return None


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Method:
    """A method, with what each variable stands for that is assigned only once."""

    def __init__(self, definition: ast.FunctionDef) -> None:
        self.definition = definition
        # The operands of each call that packed weights, before it was restated.
        self.packings: dict[ast.Call, list[ast.expr]] = {}
        self._values: dict[str, ast.expr | None] = {x.arg: None for x in definition.args.args}
        for node in ast.walk(definition):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._values[node.id] = None if node.id in self._values else node
        for node in ast.walk(definition):
            match node:
                case ast.Assign([ast.Name(name)], value) if self._values[name]:
                    self._values[name] = value

    def value(self, node: ast.expr) -> ast.expr:
        """The expression that a variable was given; anything else as it is."""
        return self._values.get(node.id) or node if isinstance(node, ast.Name) else node

    def viewed(self, node: ast.expr) -> ast.expr:
        """The expression of which `node` is an item or a view, as far as that can be followed."""
        seen = set()
        while (node := self.value(node)) not in seen:
            seen.add(node)
            if isinstance(node, ast.Subscript):
                node = node.value
            elif isinstance(node, ast.Call) and record(f"aten::{operator(node)}").may_alias:
                node = next(iter(node.args), node)
        return node

    def calls(self) -> Iterator[ast.Call]:
        """Its calls, in the order in which they run."""
        found = (node for node in ast.walk(self.definition) if isinstance(node, ast.Call))
        return iter(sorted(found, key=lambda call: (call.end_lineno, call.end_col_offset)))
