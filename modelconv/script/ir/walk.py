"""Visiting and rebuilding the typed tree.

Compiling spends most of its time here. A node never changes, so it remembers what lies inside it,
and a rewrite that changes nothing gives back the node itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import is_
from typing import TypeVar, assert_never

from modelconv.script.ir import tree
from modelconv.script.ir.tree import Block, Call, Expr, Statement, Var

Rewrite = Callable[[Expr], Expr]
_Node = TypeVar("_Node")
_LEAVES = frozenset(
    {tree.Const, Var, tree.Self, tree.TensorConstant, tree.Uninitialized, tree.NewObject}
)
_WITH_BLOCKS = frozenset({tree.If, tree.For, tree.While, tree.With})


def children(expr: Expr) -> tuple[Expr, ...]:
    """The direct operands, in the order of evaluation."""
    if type(expr) in _LEAVES:
        return ()
    match expr:
        case Call():
            return tuple([operand for operand in expr.operands if operand is not None])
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
    old = children(expr)
    new = tuple(map(change, old))
    if all(map(is_, old, new)):
        return expr
    match expr:
        case Call():
            given = iter(new)
            operands = tuple([None if x is None else next(given) for x in expr.operands])
            return Call(expr.schema, operands, expr.type)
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
            found += subexpressions(child)
        inside = expr.__dict__["_inside"] = tuple(found)
    return (expr, *inside)


def rewrite(expr: Expr, change: Rewrite) -> Expr:
    """Apply `change` to every node, from the leaves up."""
    if type(expr) not in _LEAVES:
        expr = map_children(expr, partial(_rewritten, change))
    return change(expr)


def _rewritten(change: Rewrite, expr: Expr) -> Expr:
    return change(expr) if type(expr) in _LEAVES else rewrite(expr, change)


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement itself evaluates, leaving out the blocks inside it."""
    match statement:
        case tree.Assign() | tree.Return() | tree.Unpack() | tree.Evaluate():
            return (statement.value,)
        case tree.If() | tree.While():
            return (statement.condition,)
        case tree.For():
            return (statement.count,)
        case tree.SetAttr():
            return (statement.value, statement.owner)
        case tree.Raise():
            return (statement.message,)
        case tree.With():
            return (statement.manager,)
    assert_never(statement)


def map_expressions(statement: Statement, change: Rewrite) -> Statement:
    old = expressions(statement)
    new = tuple(map(change, old))
    if new[0] is old[0] and new[-1] is old[-1]:
        return statement
    match statement:
        case tree.Assign():
            return tree.Assign(statement.target, new[0], statement.line)
        case tree.Return() | tree.Unpack() | tree.Evaluate():
            return replace(statement, value=new[0])
        case tree.If() | tree.While():
            return replace(statement, condition=new[0])
        case tree.For():
            return replace(statement, count=new[0])
        case tree.SetAttr():
            return replace(statement, value=new[0], owner=new[1])
        case tree.Raise():
            return replace(statement, message=new[0])
        case tree.With():
            return replace(statement, manager=new[0])
    assert_never(statement)


def blocks(statement: Statement) -> tuple[Block, ...]:
    if type(statement) in _WITH_BLOCKS:
        match statement:
            case tree.If():
                return (statement.body, statement.orelse)
            case tree.For() | tree.While() | tree.With():
                return (statement.body,)
    return ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if type(statement) in _WITH_BLOCKS:
        match statement:
            case tree.If():
                body, orelse = change(statement.body), change(statement.orelse)
                if not (are_same(body, statement.body) and are_same(orelse, statement.orelse)):
                    return tree.If(statement.condition, body, orelse)
            case tree.For() | tree.While() | tree.With():
                if not are_same(body := change(statement.body), statement.body):
                    return replace(statement, body=body)
    return statement


def are_same(left: Sequence[_Node], right: Sequence[_Node]) -> bool:
    return len(left) == len(right) and all(map(is_, left, right))


def targets(statement: Statement) -> tuple[Var, ...]:
    match statement:
        case tree.Assign() | tree.For():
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
        if type(statement) in _WITH_BLOCKS:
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
    """The methods of every module and script class, each with its owner."""
    for path, code in program.modules.items():
        yield from ((path, method) for method in code.methods.values())
    for name, script_class in program.classes.items():
        yield from ((name, method) for method in script_class.methods.values())


def functions(program: tree.Program) -> Iterator[tree.Function]:
    return (method for _, method in methods(program))


def nodes(program: tree.Program) -> Iterator[Expr]:
    """Every expression of every method, the defaults of parameters included."""
    for function in functions(program):
        for parameter in function.parameters:
            yield from subexpressions(parameter.default) if parameter.default else ()
        yield from all_expressions(function.body)
