"""Visiting and rebuilding the typed tree.

Compiling spends most of its time here. A node never changes, so it remembers what lies inside it,
and a rewrite that changes nothing gives back the node itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import is_
from typing import Any, TypeVar

from modelconv.script.ir import tree
from modelconv.script.ir.tree import Block, Call, Expr, Statement, Var
from modelconv.script.ir.types import LIBRARY

Rewrite = Callable[[Expr], Expr]
_Node = TypeVar("_Node")
_LEAVES = frozenset(
    {tree.Const, Var, tree.Self, tree.TensorConstant, tree.Uninitialized, tree.NewObject}
)
# The fields with the expressions that each statement evaluates, in that order, and with its blocks.
_EVALUATED: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((tree.Assign, tree.Return, tree.Unpack, tree.Evaluate), ("value",)),
    **dict.fromkeys((tree.If, tree.While), ("condition",)),
    tree.For: ("count",),
    tree.SetAttr: ("value", "owner"),
    tree.Raise: ("message",),
    tree.With: ("manager",),
}
_BLOCKS: dict[type, tuple[str, ...]] = dict.fromkeys((tree.For, tree.While, tree.With), ("body",))
_BLOCKS[tree.If] = ("body", "orelse")


def children(expr: Expr) -> tuple[Expr, ...]:
    """The direct operands, in the order of evaluation."""
    if type(expr) is Call:
        return tuple(filter(None, expr.operands))
    if type(expr) in _LEAVES:
        return ()
    match expr:
        case tree.GetAttr() | tree.TupleItem():
            return (expr.owner,)
        case tree.MakeList() | tree.MakeTuple():
            return expr.items
        case tree.MethodCall():
            return (expr.owner, *expr.operands)
        case tree.MakeDict():
            return tuple(x for pair in zip(expr.keys, expr.values, strict=True) for x in pair)
        case tree.Cast() | tree.TypeTest() | tree.ToList():
            return (expr.value,)
        case tree.HelperCall():
            return expr.operands
    raise AssertionError(f"{expr!r} should be unreachable, as it is no known node")


def map_children(expr: Expr, change: Rewrite) -> Expr:
    if type(expr) is Call:
        operands = tuple([x and change(x) for x in expr.operands])
        is_same = all(map(is_, expr.operands, operands))
        return expr if is_same else Call(expr.schema, operands, expr.type)
    old = children(expr)
    new = tuple(map(change, old))
    if all(map(is_, old, new)):
        return expr
    match expr:
        case tree.GetAttr():
            return tree.GetAttr(new[0], expr.name, expr.type)
        case tree.MakeList() | tree.MakeTuple():
            return type(expr)(new, expr.type)
        case tree.MethodCall():
            return replace(expr, owner=new[0], operands=new[1:])
        case tree.TupleItem():
            return replace(expr, owner=new[0])
        case tree.MakeDict():
            return tree.MakeDict(new[::2], new[1::2], expr.type)
        case tree.Cast() | tree.TypeTest() | tree.ToList():
            return replace(expr, value=new[0])
        case tree.HelperCall():
            return replace(expr, operands=new)
    raise AssertionError(f"{expr!r} should be unreachable, as it is no known node")


def subexpressions(expr: Expr) -> tuple[Expr, ...]:
    """`expr` and everything inside it."""
    if type(expr) in _LEAVES:
        return (expr,)
    inside: tuple[Expr, ...] | None = expr.__dict__.get("_inside")
    if inside is None:
        found: list[Expr] = []
        for child in children(expr):
            found += (child,) if type(child) in _LEAVES else subexpressions(child)
        inside = expr.__dict__["_inside"] = tuple(found)
    return (expr, *inside)


def rewrite(expr: Expr, change: Rewrite) -> Expr:
    """Apply `change` to every node, from the leaves up."""
    return _rewritten(change, expr)


def _rewritten(change: Rewrite, expr: Expr) -> Expr:
    is_leaf = type(expr) in _LEAVES
    return change(expr if is_leaf else map_children(expr, partial(_rewritten, change)))


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement itself evaluates, leaving out the blocks inside it."""
    if type(statement) is tree.Assign:
        return (statement.value,)
    assert type(statement) in _EVALUATED, f"{statement!r} should be unreachable"
    return tuple([getattr(statement, name) for name in _EVALUATED[type(statement)]])


def map_expressions(statement: Statement, change: Rewrite) -> Statement:
    if type(statement) is tree.Assign:  # by far the commonest, and `replace` is slow
        is_same = (value := change(statement.value)) is statement.value
        return statement if is_same else tree.Assign(statement.target, value, statement.line)
    old = expressions(statement)
    new: tuple[Any, ...] = tuple(map(change, old))
    if new[0] is old[0] and new[-1] is old[-1]:
        return statement
    return replace(statement, **dict(zip(_EVALUATED[type(statement)], new, strict=True)))


def blocks(statement: Statement) -> tuple[Block, ...]:
    names = _BLOCKS.get(type(statement))
    return tuple([getattr(statement, name) for name in names]) if names else ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    for name in _BLOCKS.get(type(statement), ()):
        new: Any = change(old := getattr(statement, name))
        statement = statement if are_same(new, old) else replace(statement, **{name: new})
    return statement


def are_same(left: Sequence[_Node], right: Sequence[_Node]) -> bool:
    return len(left) == len(right) and all(map(is_, left, right))


def targets(statement: Statement) -> tuple[Var, ...]:
    if type(statement) is tree.Assign:
        return (statement.target,)
    match statement:
        case tree.For():
            return (statement.target,)
        case tree.Unpack():
            return statement.targets
        case tree.With(target=Var() as target):
            return (target,)
    return ()


def statements(block: Block) -> list[Statement]:
    """Every statement, nested ones included, in the order of the text."""
    found: list[Statement] = []
    for statement in block:
        found.append(statement)
        if type(statement) in _BLOCKS:
            for inner in blocks(statement):
                found += statements(inner)
    return found


def all_expressions(block: Block) -> list[Expr]:
    found: list[Expr] = []
    for statement in block:
        inside: list[Expr] | None = statement.__dict__.get("_inside")
        if inside is None:
            inside = [node for expr in expressions(statement) for node in subexpressions(expr)]
            for inner in blocks(statement):
                inside += all_expressions(inner)
            statement.__dict__["_inside"] = inside
        found += inside
    return found


def calls(block: Block) -> list[Call]:
    return [expr for expr in all_expressions(block) if type(expr) is Call]


def rewrite_block(block: Block, change: Rewrite) -> Block:
    """Apply `change` to every expression node in a block, from the leaves up."""
    visit, inner = partial(_rewritten, change), partial(rewrite_block, change=change)
    return tuple([map_blocks(map_expressions(each, visit), inner) for each in block])


def variables(expr: Expr) -> list[Var]:
    return [found for found in subexpressions(expr) if type(found) is Var]


def reads(block: Block) -> Counter[str]:
    return Counter([expr.name for expr in all_expressions(block) if type(expr) is Var])


def assignments(block: Block) -> Counter[str]:
    return Counter([var.name for each in statements(block) for var in targets(each)])


def rename_variables(block: Block, rename: Callable[[Var], Var]) -> Block:
    def renamed(expr: Expr) -> Expr:
        return rename(expr) if isinstance(expr, Var) else expr

    done = []
    for statement in block:
        statement = map_expressions(statement, lambda expr: rewrite(expr, renamed))
        statement = map_blocks(statement, lambda inner: rename_variables(inner, rename))
        if isinstance(statement, tree.Assign | tree.For | tree.With) and statement.target:
            statement = replace(statement, target=rename(statement.target))
        elif isinstance(statement, tree.Unpack):
            statement = replace(statement, targets=tuple(map(rename, statement.targets)))
        done.append(statement)
    return tuple(done)


def methods(program: tree.Program) -> Iterator[tuple[tree.Owner, tree.Function]]:
    """The methods of every module and script class, and the functions, each with its owner."""
    for path, code in program.modules.items():
        yield from ((path, method) for method in code.methods.values())
    for name, script_class in program.classes.items():
        yield from ((name, method) for method in script_class.methods.values())
    yield from ((LIBRARY.name, function) for function in program.functions.values())


def map_functions(
    program: tree.Program, change: Callable[[tree.Owner, tree.Function], tree.Function]
) -> tree.Program:
    """Submodules come before their owners, and a free function after all that call it."""

    def changed(table: Mapping[str, tree.Function], owner: tree.Owner) -> dict[str, tree.Function]:
        return {name: change(owner, function) for name, function in table.items()}

    modules = {
        path: replace(code, methods=changed(code.methods, path))
        for path, code in reversed(list(program.modules.items()))
    }
    classes = {n: replace(x, methods=changed(x.methods, n)) for n, x in program.classes.items()}
    free = changed(dict(reversed(list(program.functions.items()))), LIBRARY.name)
    return replace(
        program,
        modules=dict(reversed(modules.items())),
        classes=classes,
        functions=dict(reversed(free.items())),
    )


def function_calls(block: Block) -> list[tree.FunctionCall]:
    return [expr for expr in all_expressions(block) if type(expr) is tree.FunctionCall]


def rewrite_calls(function: tree.Function, change: Rewrite) -> tree.Function:
    """Rewrite a function, if it calls any free one."""
    if not function_calls(function.body):
        return function
    return replace(function, body=rewrite_block(function.body, change))


def called(
    callers: Iterable[tree.Function], library: Mapping[str, tree.Function]
) -> dict[str, tree.Function]:
    """The free functions that these reach, each after those that it calls."""
    found: dict[str, tree.Function] = {}

    def visit(caller: tree.Function) -> None:
        for call in function_calls(caller.body):
            if call.name not in found:
                visit(library[call.name])
                found[call.name] = library[call.name]

    for caller in callers if library else ():
        visit(caller)
    return found


def without_uncalled(program: tree.Program) -> tree.Program:
    callers = functions(replace(program, functions={}))
    return replace(program, functions=called(callers, program.functions))


def functions(program: tree.Program) -> Iterator[tree.Function]:
    return (method for _, method in methods(program))


def nodes(program: tree.Program) -> Iterator[Expr]:
    """Every expression of every method, the defaults of parameters included."""
    for function in functions(program):
        for parameter in function.parameters:
            yield from subexpressions(parameter.default) if parameter.default else ()
        yield from all_expressions(function.body)
