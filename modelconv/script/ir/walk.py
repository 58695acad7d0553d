"""Visiting and rebuilding the typed tree.

Compiling spends most of its time here. A node never changes, so it remembers what lies inside it,
and a rewrite that changes nothing gives back the node itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from typing import Any, TypeVar

from modelconv.script.ir import tree
from modelconv.script.ir.tree import Block, Call, Expr, Statement, Var
from modelconv.script.ir.types import LIBRARY

Rewrite = Callable[[Expr], Expr]
_Node = TypeVar("_Node")
_LEAVES = frozenset(
    {tree.Const, Var, tree.Self, tree.TensorConstant, tree.Uninitialized, tree.NewObject}
)
# How to get the operands of each other kind of expression, and to make it anew with others.
_Kind = tuple[Callable[[Any], tuple[Expr, ...]], Callable[[Any, tuple[Expr, ...]], Expr]]
_KINDS: dict[type, _Kind] = {
    Call: (lambda x: children(x), lambda x, new: Call(x.schema, new, x.type)),
    tree.GetAttr: (lambda x: (x.owner,), lambda x, new: tree.GetAttr(new[0], x.name, x.type)),
    tree.TupleItem: (lambda x: (x.owner,), lambda x, new: replace(x, owner=new[0])),
    tree.HelperCall: (attrgetter("operands"), lambda x, new: replace(x, operands=new)),
    tree.MethodCall: (
        lambda x: (x.owner, *x.operands),
        lambda x, new: replace(x, owner=new[0], operands=new[1:]),
    ),
    tree.MakeDict: (
        lambda x: tuple(chain(*zip(x.keys, x.values, strict=True))),
        lambda x, new: tree.MakeDict(new[::2], new[1::2], x.type),
    ),
    **dict.fromkeys(
        (tree.MakeList, tree.MakeTuple), (attrgetter("items"), lambda x, new: type(x)(new, x.type))
    ),
    **dict.fromkeys(
        (tree.Cast, tree.TypeTest, tree.ToList),
        (lambda x: (x.value,), lambda x, new: replace(x, value=new[0])),
    ),
}
# The fields with the expressions that each statement evaluates, in that order.
_EVALUATED: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((tree.Assign, tree.Return, tree.Unpack, tree.Evaluate), ("value",)),
    **dict.fromkeys((tree.If, tree.While), ("condition",)),
    tree.For: ("count",),
    tree.SetAttr: ("value", "owner"),
    tree.Raise: ("message",),
    tree.With: ("manager",),
}
_BLOCKS = frozenset({tree.If, tree.For, tree.While, tree.With})


def children(expr: Expr) -> tuple[Expr, ...]:
    """The direct operands, in the order of evaluation."""
    if type(expr) is Call:
        return tuple(filter(None, expr.operands))
    return () if type(expr) in _LEAVES else (_KINDS.get(type(expr)) or _kind_of(expr))[0](expr)


def _kind_of(expr: Expr) -> _Kind:
    for kind in type(expr).__mro__:
        if kind in _KINDS:
            return _KINDS[kind]
    raise AssertionError(f"{expr!r} should be unreachable, as it is no known node")


def map_children(expr: Expr, change: Rewrite) -> Expr:
    if type(expr) is Call:
        operands = tuple([x and change(x) for x in expr.operands])
        is_same = all(map(is_, expr.operands, operands))
        return expr if is_same else Call(expr.schema, operands, expr.type)
    if type(expr) in _LEAVES:
        return expr
    parts, rebuilt = _KINDS.get(type(expr)) or _kind_of(expr)
    new = tuple(map(change, old := parts(expr)))
    return expr if all(map(is_, old, new)) else rebuilt(expr, new)


def _inside(node: Any) -> tuple[Expr, ...]:
    """All that lies in a compound expression or a statement, in the order of the text."""
    found: list[Expr] = []
    for child in expressions(node) if type(node) in _EVALUATED else children(node):
        found.append(child)
        if type(child) not in _LEAVES:
            found += child.inside or _inside(child)  # type: ignore[union-attr]
    for block in blocks(node) if type(node) in _BLOCKS else ():
        found += all_expressions(block)
    inside = node.inside = tuple(found)
    return inside


def _variables(node: Any) -> tuple[Var, ...]:
    if (found := node.variables) is None:
        found = node.variables = tuple([x for x in node.inside or _inside(node) if type(x) is Var])
    return found  # type: ignore[no-any-return]


def _operations(node: Any) -> tuple[Expr, ...]:
    if (found := node.operations) is None:
        inside = node.inside or _inside(node)
        found = node.operations = tuple([x for x in inside if type(x) not in _LEAVES])
    return found  # type: ignore[no-any-return]


def subexpressions(expr: Expr) -> tuple[Expr, ...]:
    """`expr` and everything inside it."""
    if isinstance(expr, tree.Compound):
        return (expr, *(expr.inside or _inside(expr)))
    return (expr,)


def operations(expr: Expr) -> tuple[Expr, ...]:
    """As `subexpressions`, without the leaves: literals, variables and the like."""
    return () if type(expr) in _LEAVES else (expr, *_operations(expr))


def variables(node: Expr | Statement) -> tuple[Var, ...]:
    """Those that it reads. For a statement, those in its blocks too."""
    if type(node) is Var:
        return (node,)
    return () if type(node) in _LEAVES else _variables(node)


def rewrite(expr: Expr, change: Rewrite, leaves: bool = True) -> Expr:
    """Apply `change` to every node, from the leaves up; without `leaves`, to all but those."""
    if type(expr) in _LEAVES:
        return change(expr) if leaves else expr
    new: list[Any] | None = None
    old = expr.operands if type(expr) is Call else children(expr)
    for index, child in enumerate(old):
        if child is None:
            continue
        if type(child) not in _LEAVES:
            changed = rewrite(child, change, leaves)
        else:
            changed = change(child) if leaves else child
        if changed is not child:
            new = new or list(old)
            new[index] = changed
    return change(_kind_of(expr)[1](expr, tuple(new)) if new else expr)


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """With these values for their variables."""
    if type(expr) is Var:
        return values.get(expr.name, expr)
    for variable in () if type(expr) in _LEAVES else _variables(expr):
        if variable.name in values:
            return map_children(expr, lambda child: substitute(child, values))
    return expr


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What a statement itself evaluates, leaving out the blocks inside it."""
    if type(statement) is tree.Assign:  # by far the commonest
        return (statement.value,)
    assert type(statement) in _EVALUATED, f"{statement!r} should be unreachable"
    first, *others = _EVALUATED[type(statement)]
    found = (getattr(statement, first),)
    return (*found, getattr(statement, *others)) if others else found


def map_expressions(statement: Statement, change: Rewrite) -> Statement:
    if type(statement) is tree.Assign:
        is_same = (value := change(statement.value)) is statement.value
        return statement if is_same else tree.Assign(statement.target, value, statement.line)
    for name in _EVALUATED[type(statement)]:
        new: Any = change(old := getattr(statement, name))
        statement = statement if new is old else replace(statement, **{name: new})
    return statement


def blocks(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is tree.If:
        return statement.body, statement.orelse
    return (statement.body,) if type(statement) in _BLOCKS else ()  # type: ignore[union-attr]


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if type(statement) not in _BLOCKS:
        return statement
    if type(statement) is tree.If:
        body, orelse = change(statement.body), change(statement.orelse)
        is_same = are_same(body, statement.body) and are_same(orelse, statement.orelse)
        return statement if is_same else tree.If(statement.condition, body, orelse)
    new: Any = change(old := blocks(statement)[0])
    return statement if are_same(new, old) else replace(statement, body=new)


def map_statements(block: Block, change: Callable[[Statement], Statement]) -> Block:
    """Apply `change` to every statement, nested ones included, in the order of the text."""
    inner = partial(map_statements, change=change)
    return tuple([map_blocks(change(statement), inner) for statement in block])


def are_same(left: Sequence[_Node], right: Sequence[_Node]) -> bool:
    return len(left) == len(right) and all(map(is_, left, right))


def targets(statement: Statement) -> tuple[Var, ...]:
    if type(statement) is tree.Assign:
        return (statement.target,)
    if type(statement) is tree.Unpack:
        return statement.targets
    target: Var | None = getattr(statement, "target", None)
    return (target,) if target else ()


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
        found += statement.inside or _inside(statement)
    return found


def all_operations(block: Block) -> list[Expr]:
    found: list[Expr] = []
    for statement in block:
        found += statement.operations or _operations(statement)
    return found


def calls(block: Block) -> list[Call]:
    return [expr for expr in all_operations(block) if type(expr) is Call]


def rewrite_block(
    block: Block, change: Rewrite, holding: type | None = None, leaves: bool = True
) -> Block:
    """`rewrite` each expression in a block, or only in the statements `holding` such a node."""
    done: list[Statement] = []
    for statement in block:
        if not holding or holding in map(type, statement.inside or _inside(statement)):
            statement = map_expressions(statement, lambda x: rewrite(x, change, leaves))
            statement = map_blocks(statement, lambda x: rewrite_block(x, change, holding, leaves))
        done.append(statement)
    return tuple(done)


def reads(block: Block) -> Counter[str]:
    return Counter([x.name for each in block for x in each.variables or _variables(each)])


def assignments(block: Block) -> Counter[str]:
    return Counter(assigned(block))


def assigned(block: Block) -> list[str]:
    """The name of a variable for each time that it is assigned."""
    found: list[str] = []
    for statement in block:
        if type(statement) is tree.Assign:
            found.append(statement.target.name)
        else:
            found += [target.name for target in targets(statement)]
            for inner in blocks(statement):
                found += assigned(inner)
    return found


def rename_variables(block: Block, rename: Callable[[Var], Var]) -> Block:
    renamed = partial(_renamed, rename)
    done: list[Statement] = []
    for statement in block:
        if type(statement) is tree.Assign:
            value = renamed(statement.value)
            done.append(tree.Assign(rename(statement.target), value, statement.line))
            continue
        statement = map_expressions(statement, renamed)
        statement = map_blocks(statement, lambda inner: rename_variables(inner, rename))
        if isinstance(statement, tree.For | tree.With) and statement.target:
            statement = replace(statement, target=rename(statement.target))
        elif isinstance(statement, tree.Unpack):
            statement = replace(statement, targets=tuple(map(rename, statement.targets)))
        done.append(statement)
    return tuple(done)


def _renamed(rename: Callable[[Var], Var], expr: Expr) -> Expr:
    if type(expr) is Var:
        return rename(expr)
    is_plain = type(expr) in _LEAVES or not _variables(expr)
    return expr if is_plain else map_children(expr, partial(_renamed, rename))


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
        path: replace(code, methods=changed(code.methods, path)) if code.methods else code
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
    return [expr for expr in all_operations(block) if type(expr) is tree.FunctionCall]


def rewrite_calls(function: tree.Function, change: Rewrite) -> tree.Function:
    """Rewrite the statements of a function that call a free one."""
    return function.having(rewrite_block(function.body, change, tree.FunctionCall, leaves=False))


def called(
    callers: Iterable[tree.Function], library: Mapping[str, tree.Function]
) -> dict[str, tree.Function]:
    """The free functions that these reach, each after those that it calls."""
    found: dict[str, tree.Function] = {}
    for caller in callers if library else ():
        _add_called(caller, library, found)
    return found


def _add_called(
    caller: tree.Function, library: Mapping[str, tree.Function], found: dict[str, tree.Function]
) -> None:
    for call in function_calls(caller.body):
        if call.name not in found:
            _add_called(library[call.name], library, found)
            found[call.name] = library[call.name]


def without_uncalled(program: tree.Program) -> tree.Program:
    if not program.functions:
        return program
    callers = functions(replace(program, functions={}))
    return replace(program, functions=called(callers, program.functions))


def functions(program: tree.Program) -> Iterator[tree.Function]:
    return (method for _, method in methods(program))


def nodes(program: tree.Program) -> list[Expr]:
    """Every expression of every method, the defaults of parameters included."""
    found: list[Expr] = []
    for function in functions(program):
        for parameter in function.parameters:
            found += subexpressions(parameter.default) if parameter.default else ()
        found += all_expressions(function.body)
    return found
