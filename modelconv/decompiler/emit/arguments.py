"""The lines that convert a method's arguments to their declared types, as TorchScript did.

They are written only where the method could tell 2 from 2.0, or a tuple from a list.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from modelconv.decompiler import syntax
from modelconv.decompiler.emit.expressions import Expressions
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.emit.support import ENUM_TABLES
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import PACKED_SEQUENCE
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.source import INDENT, lines
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Var
from modelconv.script.ir.types import BOOL, ENUM_KINDS, INT, Kind, Type, required

_CONVERTERS = {
    Kind.FLOAT: "torch.sym_float",  # unlike `float`, it lets export and fx follow the value
    Kind.COMPLEX: "complex",
    Kind.BOOL: "bool",
    Kind.DEVICE: "torch.device",
}
_CONTAINERS = (Kind.LIST, Kind.DICT)
# These give their operand, or a part of it, as it is.
_PASSING = words("""
    __getitem__ prim::TupleIndex get keys values items slice python::and python::or
    python::enumerate python::list python::zip
""")
# These give the same for a value as for its conversion.
_BLIND = words("len __contains__ __not__ Bool Int Float lt le gt ge div")
_NAMED_FOR = {"dtype": Kind.DTYPE, "layout": Kind.LAYOUT, "memory_format": Kind.MEMORY_FORMAT}


def conversions(function: Function, printer: Expressions) -> Iterator[str]:
    for parameter in () if _is_private(function, printer) else function.parameters:
        variable = parameter.variable
        name, kind = variable.name, required(variable.type)
        if (
            kind == INT
            and walk.reads(function.body)[name]
            and (coded := _coded_kind(function, variable, printer.plan.library))
        ):
            yield f"{INDENT * 2}{name} = {ENUM_TABLES[coded][1]}.get({name}, {name})"
            continue
        # Few callers pass a bool or a tensor for an int, so the inner methods trust theirs.
        is_open = _is_entry(function, printer) if kind == INT else _is_loose(kind)
        uses = _uses(
            function, variable, _holds_int if kind == INT else _is_loose, printer.plan.library
        )
        if is_open and not all(_is_blind(user, value) for user, value in uses):
            tests = [f"{name} is not None"] * (kind != variable.type)
            # The model's own calls pass a list itself, and see what is written to it.
            if kind.holds(*_CONTAINERS) and not _is_entry(function, printer):
                if any(map(_is_loose, kind.args)) or kind.kind is Kind.TUPLE:
                    tests.append(f"not has_type({name}, {printer.names.annotation(kind)})")
                elif kind.kind is Kind.LIST:
                    tests.append(f"not isinstance({name}, list)")
                else:
                    continue
            yield from [f"{INDENT * 2}if {' and '.join(tests)}:"] * bool(tests)
            text = (
                f"torch.sym_int({name})" if kind == INT else _converted(name, kind, printer.names)
            )
            yield from lines(2 + bool(tests), f"{name} = ", source.raw(text))


def _is_private(function: Function, printer: Expressions) -> bool:
    """Whether only the model's own code calls it, which gives the declared types."""
    if printer.node is None:
        return function.name == "__init__"
    is_hook = any(name == function.name for _, name in printer.node.hooks)
    if not re.match("_[^_]", function.name) or is_hook:
        return False
    return (printer.node.path, function.name) in printer.plan.methods_called(
        printer.node.methods.values()
    )


def _is_entry(function: Function, printer: Expressions) -> bool:
    """Whether only a caller from outside runs it."""
    plan, root = printer.plan, printer.plan.root
    return printer.node is root and ((), function.name) not in plan.methods_called(
        root.methods.values()
    )


def _holds_int(kind: Type) -> bool:
    return kind.holds(Kind.INT)


def _is_loose(kind: Type) -> bool:
    """Whether a caller's value of it may have to be converted, or copied."""
    if kind.kind in (Kind.OPTIONAL, Kind.TUPLE) and not kind.name:
        return any(map(_is_loose, kind.args))
    is_named_tuple = kind.kind is Kind.TUPLE and kind.name != PACKED_SEQUENCE
    return is_named_tuple or kind.kind in (*_CONVERTERS, *_CONTAINERS, Kind.ENUM)


def _converted(value: str, kind: Type, names: Names) -> str:
    if not _is_loose(kind):
        return value
    if kind.kind is Kind.ENUM:
        return f"{names.classes[kind.name]}({value}.value)"
    if kind.kind is Kind.OPTIONAL:
        return f"None if {value} is None else {_converted(value, kind.args[0], names)}"
    if kind.kind is Kind.TUPLE:
        items = [_converted(f"{value}[{n}]", item, names) for n, item in enumerate(kind.args)]
        comma = "," * (len(items) == 1)
        return f"{names.classes.get(kind.name, '')}({', '.join(items)}{comma})"
    if kind.kind not in _CONTAINERS:
        return f"{_CONVERTERS[kind.kind]}({value})"
    if not any(map(_is_loose, kind.args)):
        return f"{kind.kind.name.lower()}({value})"
    item = _converted("item", kind.args[-1], names)
    if kind.kind is Kind.LIST:
        return f"[{item} for item in {value}]"
    return f"{{{_converted('key', kind.args[0], names)}: {item} for key, item in {value}.items()}}"


def _uses(
    function: Function,
    variable: Var,
    follows: Callable[[Type], bool],
    library: Mapping[str, Function],
    seen: set[tuple[str, Var]] | None = None,
) -> Iterator[tuple[Expr | tree.Statement, Expr]]:
    """Each node that takes the argument, or a part of it whose type `follows`, with that part."""
    held, seen = {variable.name}, seen or set()

    def is_held(expr: Expr) -> bool:
        if isinstance(expr, Var):
            return expr.name in held
        return _passes(expr) and follows(expr.type) and any(map(is_held, walk.children(expr)))

    statements, count = walk.statements(function.body), 0
    while count < (count := len(held)):
        for statement in statements:
            if walk.targets(statement) and is_held(walk.expressions(statement)[0]):
                held.update(x.name for x in walk.targets(statement) if follows(x.type))
    for statement in statements:
        yield from ((statement, x) for x in walk.expressions(statement) if is_held(x))
    for node in walk.all_expressions(function.body):
        yield from ((node, x) for x in walk.children(node) if is_held(x))
    for call in walk.function_calls(function.body):
        for parameter, operand in zip(library[call.name].parameters, call.operands, strict=True):
            if (place := (call.name, parameter.variable)) not in seen and is_held(operand):
                seen.add(place)
                yield from _uses(library[call.name], parameter.variable, follows, library, seen)


def _passes(node: Expr) -> bool:
    wrappers = tree.Cast | tree.TupleItem | tree.MakeTuple | tree.MakeList | tree.MakeDict
    return isinstance(node, wrappers) or syntax.operator(node) in _PASSING


def _is_blind(user: Expr | tree.Statement, value: Expr) -> bool:
    """Whether `user` does the same without the conversion. A method makes its own."""
    if isinstance(user, tree.TupleItem):
        return not value.type.name
    if not isinstance(user, Call):
        return not isinstance(
            user, tree.Return | tree.SetAttr | tree.GetAttr | tree.TypeTest | tree.HelperCall
        )
    name, operands = syntax.operator(user), walk.children(user)
    if name in _PASSING | _BLIND and value.type.kind not in (Kind.DEVICE, Kind.ENUM):
        return True
    if name in ("__is__", "__isnot__"):
        return any(syntax.constant(operand) is None for operand in operands)
    if not any(map(syntax.is_tensor, (user, *operands))):
        is_beside_float = any(isinstance(syntax.constant(x), float) for x in operands)
        is_real = syntax.form(user, "number").startswith("math.") or name in ("eq", "ne", "pow")
        is_arithmetic = is_beside_float and name in ("add", "sub", "mul")
        return value.type.kind is Kind.FLOAT and (is_real or is_arithmetic)
    if value in user.written or name in ("tensor", "as_tensor", "prim::NumToTensor"):
        return False
    kinds = {required(argument.type).kind for argument, x in syntax.given(user) if x == value}
    is_floating = syntax.is_tensor(operands[0]) and operands[0].type.facts.floating
    return bool(kinds) and Kind.VARIABLE not in kinds and (is_floating or Kind.NUMBER not in kinds)


def _coded_kind(function: Function, variable: Var, library: Mapping[str, Function]) -> Kind | None:
    """What an int stands for, since a parameter such as a dtype is saved as one."""
    for user, _ in _uses(function, variable, _holds_int, library):
        beside = walk.children(user) if isinstance(user, Call) and user.type == BOOL else ()
        kinds = [x.value.type for x in beside if isinstance(x, tree.Cast)]
        kinds += [user.type] if isinstance(user, tree.Cast) else []
        if found := [kind for kind in map(required, kinds) if kind.kind in ENUM_KINDS]:
            return found[0].kind
    return next((kind for word, kind in _NAMED_FOR.items() if word in variable.name), None)
