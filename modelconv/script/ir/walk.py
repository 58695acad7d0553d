"""Visiting and rebuilding the typed tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import assert_never

from modelconv.script.ir import tree
from modelconv.script.ir.tree import Block, Expr, Statement, Var

Rewrite = Callable[[Expr], Expr]
_LEAVES = tree.Const, Var, tree.Self, tree.TensorConstant, tree.Uninitialized, tree.NewObject


def children(expr: Expr) -> tuple[Expr, ...]:
    """The direct operands, in the order of evaluation."""
    if isinstance(expr, _LEAVES):
        return ()
    match expr:
        case tree.Call():
            return tuple([operand for operand in expr.operands if operand is not None])
        case tree.MakeList() | tree.MakeTuple():
            return expr.items
        case tree.GetAttr() | tree.TupleItem():
            return (expr.owner,)
        case tree.MakeDict():
            return tuple(x for pair in zip(expr.keys, expr.values, strict=True) for x in pair)
        case tree.Cast() | tree.TypeTest() | tree.ToList():
            return (expr.value,)
        case tree.HelperCall():
            return expr.operands
        case tree.MethodCall():
            return (expr.owner, *expr.operands)
    assert_never(expr)


def map_children(expr: Expr, change: Rewrite) -> Expr:
    if isinstance(expr, _LEAVES):
        return expr
    match expr:
        case tree.Call():
            operands = tuple([None if x is None else change(x) for x in expr.operands])
            return tree.Call(expr.schema, operands, expr.type)
        case tree.MakeList() | tree.MakeTuple():
            return type(expr)(tuple(map(change, expr.items)), expr.type)
        case tree.GetAttr():
            return tree.GetAttr(change(expr.owner), expr.name, expr.type)
        case tree.TupleItem():
            return tree.TupleItem(change(expr.owner), expr.index, expr.type)
        case tree.MakeDict():
            items = tuple(map(change, children(expr)))
            return tree.MakeDict(items[::2], items[1::2], expr.type)
        case tree.Cast() | tree.TypeTest() | tree.ToList():
            return replace(expr, value=change(expr.value))
        case tree.HelperCall():
            return replace(expr, operands=tuple(map(change, expr.operands)))
        case tree.MethodCall():
            owner = change(expr.owner)
            return replace(expr, owner=owner, operands=tuple(map(change, expr.operands)))
    assert_never(expr)


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """`expr` and everything inside it."""
    pending = [expr]
    while pending:
        yield (found := pending.pop())
        if not isinstance(found, _LEAVES):
            pending += children(found)[::-1]


def rewrite(expr: Expr, change: Rewrite) -> Expr:
    """Apply `change` to every node, from the leaves up."""

    def visit(node: Expr) -> Expr:
        return change(node if isinstance(node, _LEAVES) else map_children(node, visit))

    return visit(expr)


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement itself evaluates, leaving out the blocks inside it."""
    match statement:
        case tree.Assign() | tree.Unpack() | tree.Evaluate() | tree.Return():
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
    match statement:
        case tree.Assign():
            return tree.Assign(statement.target, change(statement.value), statement.line)
        case tree.With():
            return replace(statement, manager=change(statement.manager))
        case tree.If() | tree.While():
            return replace(statement, condition=change(statement.condition))
        case tree.For():
            return replace(statement, count=change(statement.count))
        case tree.SetAttr():
            return replace(statement, value=change(statement.value), owner=change(statement.owner))
        case tree.Raise():
            return replace(statement, message=change(statement.message))
        case tree.Unpack() | tree.Evaluate() | tree.Return():
            return replace(statement, value=change(statement.value))
    assert_never(statement)


def blocks(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case tree.If():
            return (statement.body, statement.orelse)
        case tree.For() | tree.While() | tree.With():
            return (statement.body,)
    return ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case tree.If():
            return tree.If(statement.condition, change(statement.body), change(statement.orelse))
        case tree.For() | tree.While() | tree.With():
            return replace(statement, body=change(statement.body))
    return statement


def targets(statement: Statement) -> tuple[Var, ...]:
    match statement:
        case tree.Assign() | tree.For():
            return (statement.target,)
        case tree.Unpack():
            return statement.targets
        case tree.With(target=Var() as target):
            return (target,)
    return ()


def statements(block: Block) -> Iterator[Statement]:
    """Every statement, nested ones included, in the order of the text."""
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(blocks(statement)):
            pending.extend(reversed(inner))


def all_expressions(block: Block) -> Iterator[Expr]:
    for statement in statements(block):
        for expr in expressions(statement):
            yield from subexpressions(expr)


def rewrite_block(block: Block, change: Rewrite) -> Block:
    """Apply `change` to every expression node in a block, from the leaves up."""
    return tuple(
        map_blocks(
            map_expressions(statement, lambda expr: rewrite(expr, change)),
            lambda inner: rewrite_block(inner, change),
        )
        for statement in block
    )


def variables(expr: Expr) -> Iterator[Var]:
    return (found for found in subexpressions(expr) if isinstance(found, Var))


def reads(block: Block) -> Counter[str]:
    return Counter(expr.name for expr in all_expressions(block) if isinstance(expr, Var))


def assignments(block: Block) -> Counter[str]:
    return Counter(var.name for each in statements(block) for var in targets(each))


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
