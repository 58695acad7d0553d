"""Small questions about the typed tree, and the nodes that only this writer adds to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import TypeGuard, TypeVar

from modelconv.frozen import node
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Argument, Block, Call, Const, Expr, Function, Statement
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators.records import record

_Typed = TypeVar("_Typed", bound=Expr)
ModulePath = tuple[str, ...]
NONE = Const(None, types.NONE)
INDEXING = ("slice", "select")
NEW_LISTS = tuple("chunk items keys list size slice split split_with_sizes unbind values".split())
RESHAPES = ("contiguous", "permute", "reshape", "transpose", "view")
# By their codes. Code may ask for a few dtypes that no weight can have.
ENUM_NAMES = {
    **types.ENUMS,
    Kind.DTYPE: types.ENUMS[Kind.DTYPE]
    | {8: "complex32", 27: "uint16", 28: "uint32", 29: "uint64"},
}
# The name of a target that is never read.
IGNORED = "_"


class _Unknown:
    """What `constant` gives for a value that is known only at run time."""


UNKNOWN = _Unknown()


@node
class LayerCall(tree.MethodCall):
    """A call of the `forward` that the owner inherits from a layer of torch.nn."""

    # The names of the last operands, which are passed by name.
    keywords: tuple[str, ...] = ()


@node
class Element(tree.MethodCall):
    """A call of the module that a loop has come to. `owner` is the list.

    The last operand is the loop's variable: the module itself, or else its index.
    """


# Like `return`, these end their block, and to most passes that is all there is to know of them.
BREAK, CONTINUE = JUMPS = [tree.Return(Const(x, Type(Kind.OPAQUE))) for x in ("break", "continue")]


def leaves(block: Block) -> bool:
    """Whether its end is never reached."""
    match block[-1:]:
        case [tree.If(_, body, orelse)]:
            return leaves(body) and leaves(orelse)
    return bool(block) and isinstance(block[-1], tree.Return | tree.Raise)


def parts(expr: Expr) -> tuple[Expr, ...]:
    """The items of a tuple that is written out; any other value is its own only part."""
    return expr.items if isinstance(expr, tree.MakeTuple) else (expr,)


def module(path: ModulePath) -> Expr:
    """A module by its path from the root, which means the same in every method."""
    return tree.Self(types.module_at(path))


def calling_layer(statement: Statement, path: ModulePath, *operands: Expr) -> Statement:
    """The statement with a call of the layer as its value."""
    return walk.map_expressions(
        statement, lambda x: LayerCall(module(path), "forward", operands, x.type)
    )


def path_of(expr: Expr | None) -> ModulePath | None:
    return expr.type.names if expr is not None and expr.type.kind is Kind.MODULE else None


def member_of(expr: Expr | None) -> tuple[ModulePath, str] | None:
    """The module and the name, if `expr` reads a module's member."""
    if type(expr) is tree.GetAttr and expr.owner.type.kind is Kind.MODULE:
        return expr.owner.type.names, expr.name
    return None


def make_call(name: str, result: Type, **operands: Expr) -> Call:
    arguments = tuple(Argument(key, operand.type) for key, operand in operands.items())
    return Call(tree.Schema(name, "", arguments, result), tuple(operands.values()), result)


def operator(expr: Expr | None) -> str:
    """The name of the operator that `expr` calls, without `aten::`; empty for other nodes."""
    return expr.schema.operator if type(expr) is Call else ""


def form(expr: Expr | None, label: str) -> str:
    """The Python form with this label in the record of the operator that `expr` calls, if any."""
    return record(expr.schema.name).form(label) if isinstance(expr, Call) else ""


def updates(expr: Expr | None) -> TypeGuard[Call]:
    """Whether Python writes this call as `x += y`, or with another such sign."""
    return isinstance(expr, Call) and expr.schema.mutates and bool(form(expr, "sign"))


def calls(expr: Expr | None, *names: str) -> TypeGuard[Call]:
    return type(expr) is Call and expr.schema.operator in names


def is_tensor(expr: Expr) -> bool:
    return expr.type.kind is Kind.TENSOR


def constant(expr: Expr | None) -> object:
    """The value of a literal, with a list as a tuple, or else UNKNOWN."""
    if type(expr) is Const:
        return expr.value
    if type(expr) is tree.MakeList:
        items = tuple(map(constant, expr.items))
        return UNKNOWN if UNKNOWN in items else items
    return constant(expr.value) if type(expr) is tree.Cast else UNKNOWN


def items(expr: Expr) -> tuple[Expr, ...]:
    """Those of a list that is written out; any other value is its own only item."""
    return expr.items if isinstance(expr, tree.MakeList) else (expr,)


def operand(call: Call, name: str) -> Expr:
    """What the argument `name` receives, be it the default."""
    given = call.get(name)
    if given is not None:
        return given
    argument = next(argument for argument in call.schema.arguments if argument.name == name)
    kind = types.required(argument.type)
    if isinstance(argument.default, tuple):
        return tree.MakeList(tuple(Const(x, kind.args[0]) for x in argument.default), kind)
    return Const(argument.default, types.INT if kind.kind is Kind.LIST else kind)


def value(call: Call, name: str) -> object:
    return constant(operand(call, name))


def collapsed(found: object) -> object:
    """`3` for `(3, 3)`."""
    if isinstance(found, tuple) and len(set(found)) == 1:
        return found[0]
    return found


def per_axis(value: object, count: int) -> tuple[int, ...]:
    """`(3, 3)` for `3`; empty for anything but known sizes."""
    values = value if isinstance(value, tuple) else (value,)
    values = values * count if len(values) == 1 else values
    return values if len(values) == count and all(type(x) is int for x in values) else ()


def is_default(argument: Argument, given: Expr | None) -> bool:
    if given is None:
        return True
    if not argument.has_default or (found := constant(given)) is UNKNOWN:
        return False
    if argument.size is not None:
        return collapsed(found) == collapsed(argument.default)
    return found == argument.default


def given(call: Call) -> list[tuple[Argument, Expr]]:
    """The arguments that are not at their defaults, with their operands."""
    pairs = zip(call.schema.arguments, call.operands, strict=False)
    return [(a, x) for a, x in pairs if x and not (a.has_default and is_default(a, x))]


def only_gives(call: Call, *names: str) -> bool:
    """Whether every argument but these is at its default."""
    return all(argument.name in names for argument, _ in given(call))


def plain_defaults(function: tree.Function) -> dict[str, Expr]:
    """The defaults of a free function's last parameters, as far as they are literals."""
    last = takewhile(lambda x: isinstance(x.default, Const), reversed(function.parameters))
    return {x.variable.name: x.default for x in last if x.default}


def tensor_indices(call: Call) -> list[Expr | None] | None:
    """The items of `indices`, with None for a whole axis. None unless the code shows each."""
    indices = call.get("indices")
    if not isinstance(indices, tree.MakeList):
        return None
    found: list[Expr | None] = []
    for index in indices.items:
        while isinstance(index, tree.Cast) and index.type.kind is Kind.OPTIONAL:
            index = index.value
        if constant(index) is not None and not is_tensor(index):
            return None
        found.append(index if is_tensor(index) else None)
    return found


def modules_used(statement: Statement) -> set[ModulePath]:
    kinds = [expr.type for expr in walk.all_expressions((statement,))]
    return {kind.names for kind in kinds if kind.kind is Kind.MODULE}


def definitions(function: Function) -> Counter[str]:
    """How often each variable is given a value, as a parameter or by a statement."""
    return Counter(walk.assigned(function.body) + [x.variable.name for x in function.parameters])


def replace_statements(block: Block, change: Callable[[Statement], Block | None]) -> Block:
    """Put what `change` gives in the place of each statement. On None, look inside that one."""
    done: list[Statement] = []
    for statement in block:
        if (new := change(statement)) is None:
            new = (walk.map_blocks(statement, lambda inner: replace_statements(inner, change)),)
        done += new
    return tuple(done)


def rebuild(block: Block, add: Callable[[list[Statement], Statement], Block | None]) -> Block:
    """Build each block anew, the inner ones first. On None from `add`, the statement stays.

    `add` also gets the statements before that one, of which it may take the last back.
    """
    done: list[Statement] = []
    for statement in block:
        statement = walk.map_blocks(statement, lambda inner: rebuild(inner, add))
        new = add(done, statement)
        done += (statement,) if new is None else new
    return tuple(done)


def substitute(statement: Statement, values: Mapping[str, Expr]) -> Statement:
    """Put these values for their variables, in all but the statement's blocks."""
    if not values:
        return statement
    return walk.map_expressions(statement, lambda expr: walk.substitute(expr, values))


def without_facts(function: Function) -> Function:
    """For code that others come to share, of whose tensors the same need not hold."""

    def plain(expr: _Typed) -> _Typed:
        return replace(expr, type=expr.type.knowing(types.Facts()))

    body = walk.rename_variables(walk.rewrite_block(function.body, plain), plain)
    parameters = tuple(replace(x, variable=plain(x.variable)) for x in function.parameters)
    return replace(function, parameters=parameters, body=body)


def depth(expr: Expr) -> int:
    return 1 + max(map(depth, walk.children(expr)), default=0)


def shell(expr: Expr) -> object:
    """The node without its operands."""
    if isinstance(expr, tree.Const):
        return repr(expr.value)
    return walk.map_children(expr, lambda _: NONE)
