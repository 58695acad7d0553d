"""What must hold of the tree between any two passes. The tests check it after each."""

from __future__ import annotations

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Program
from modelconv.script.ir.types import Kind, Type

Exits = tuple[type[tree.Statement], ...]


def verify(program: Program, is_upgraded: bool) -> None:
    """Raise AssertionError for a name that is undefined, a missing type or an unresolved call."""
    for function in walk.functions(program):
        verify_function(function)
    for node in walk.nodes(program):
        assert _is_resolved(node, program, is_upgraded), f"{node} is not resolved"


def verify_function(function: tree.Function, exits: Exits = (tree.Return,)) -> None:
    """A branch that ends in one of `exits` need not assign what the others do."""
    _defined_after(function.body, {each.variable.name for each in function.parameters}, exits)
    for node in walk.all_expressions(function.body):
        assert _is_whole(node.type), f"{node} has no type"


def _defined_after(block: Block, defined: set[str], exits: Exits) -> set[str] | None:
    """The variables that have a value at the end of the block; None if that is never reached."""
    defined = set(defined)
    for statement in block:
        read = {x.name for expr in walk.expressions(statement) for x in walk.variables(expr)}
        assert read <= defined, f"{read - defined} is read before it is assigned"
        assigned = {target.name for target in walk.targets(statement)}
        ends = [
            _defined_after(inner, defined | assigned, exits) for inner in walk.blocks(statement)
        ]
        if isinstance(statement, tree.For | tree.While):
            continue
        reached = [end for end in ends or [assigned] if end is not None]
        if not reached or isinstance(statement, exits):
            return None
        defined |= set.intersection(*reached)
    return defined


def _is_whole(kind: Type) -> bool:
    return (
        isinstance(kind, Type) and kind.kind is not Kind.VARIABLE and all(map(_is_whole, kind.args))
    )


def _is_resolved(node: Expr, program: Program, is_upgraded: bool) -> bool:
    if isinstance(node, tree.MethodCall):
        return len(program.method(node.owner.type, node.name).parameters) == len(node.operands)
    if not isinstance(node, tree.Call):
        return True
    pairs = zip(node.schema.arguments, node.operands, strict=not node.schema.variadic)
    return all(x or a.has_default for a, x in pairs) and not (is_upgraded and node.schema.old)
