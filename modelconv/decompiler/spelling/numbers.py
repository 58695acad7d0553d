"""Operators on numbers, in Python's own terms where those give TorchScript's answer."""

from __future__ import annotations

from collections.abc import Iterable, Set

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.printer import Printer
from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

_NUMBERS = (Kind.INT, Kind.FLOAT, Kind.NUMBER)
_ARITHMETIC = ("add", "sub", "mul", "div")
# These raise in Python, where TorchScript gave NaN or infinity.
_PARTIAL = words("""
    acos acosh asin atanh cos cosh exp expm1 fmod gamma ldexp lgamma log log10 log1p pow sin sinh
    sqrt tan
""")


def varying(function: Function, siblings: Iterable[Function], given: Iterable[str]) -> set[str]:
    """The variables, and members as `.name`, that are more than sizes and settings.

    Arithmetic on the rest is written plainly, since it stays inside each function's domain.
    """
    statements = (x for sibling in siblings for x in walk.statements(sibling.body))
    found = {f".{x.name}" for x in statements if isinstance(x, tree.SetAttr)}
    found.update(given)
    found |= {name for name, count in walk.assignments(function.body).items() if count > 1}
    for statement in walk.statements(function.body):
        if isinstance(statement, tree.For) or varies(walk.expressions(statement)[0], found):
            found.update(target.name for target in walk.targets(statement))
    return found


def varies(expr: Expr, varying: Set[str]) -> bool:
    match expr:
        case Call() if syntax.calls(expr, "size", "numel", "dim"):
            return False
        case tree.MethodCall() | tree.MakeList(()):
            return True
        case tree.Var() if expr.name in varying:
            return True
        case tree.GetAttr() if f".{expr.name}" in varying:
            return True
    is_open = expr.type.kind in (Kind.TENSOR, Kind.CLASS)
    return is_open or any(varies(child, varying) for child in walk.children(expr))


def spell(name: str, call: Call, operands: tuple[Expr, ...], printer: Printer) -> Code | None:
    """None where only the operator itself gives its answer."""
    if name in _ARITHMETIC and len(operands) == 2:
        operands = _without_float(*operands)
    codes = [printer.expr(operand) for operand in operands]
    kinds = {operand.type.kind for operand in operands}
    is_float = call.type.kind is Kind.FLOAT
    if name == "divmod" and kinds == {Kind.INT}:
        return source.call(name, *codes)
    if name == "neg":
        return source.unary("-", codes[0])
    is_varying = any(varies(operand, printer.varying) for operand in operands)
    if name in _PARTIAL:
        if not (is_float and kinds <= set(_NUMBERS)):
            return None
        if is_varying:
            return source.call("or_nan", source.raw(f"math.{name}"), *codes)
        return source.call(f"math.{name}", *codes)
    if name == "div" and Kind.COMPLEX in kinds:
        return None
    if name == "div" and (varies(operands[1], printer.varying) or build.literal(operands[1]) == 0):
        return source.call("quotient", *codes)
    if name == "remainder" and kinds != {Kind.INT}:
        return None  # TorchScript adds the divisor on the way, which rounds
    match name, operands:
        case "prim::min" | "prim::max", [tree.MakeList([_, _, *_] as items)] if (
            call.type == types.INT
        ):
            return source.call(name.removeprefix("prim::"), *map(printer.expr, items))
        case "prim::min" | "prim::max", [Call(_, [whole]) as listed] if (
            whole and syntax.calls(listed, "python::list") and call.type == types.INT
        ):
            return source.call(name.removeprefix("prim::"), printer.expr(whole))
    if name in ("prim::min", "prim::max") and len(operands) == 2:
        return _extreme(name.removeprefix("prim::"), operands, codes)
    if name == "sum" and call.type.kind is not Kind.INT:
        return None  # Python's is an int for no items, and from 3.12 on rounds otherwise
    if name == "floordiv" and kinds != {Kind.INT}:
        # TorchScript rounds the quotient before it takes the floor: 1 // 0.1 is 10 there.
        floor = source.call("math.floor", source.binary(codes[0], "/", codes[1]))
        return source.call("float", floor) if is_float and not is_varying else None
    if name in ("__and__", "__or__") and kinds == {Kind.BOOL} and _is_plain(operands[1]):
        return source.binary(codes[0], name.strip("_"), codes[1])
    if (sign := syntax.form(call, "sign")) and len(codes) == 2:
        return source.binary(codes[0], sign, codes[1])
    if name == "round" and kinds == {Kind.FLOAT}:
        return source.call("round", codes[0], source.raw("0"))
    if (function := syntax.form(call, "number")).startswith("math."):
        is_plain = kinds <= set(_NUMBERS) and call.type.kind is not Kind.NUMBER
        return source.call(function, *codes) if is_plain else None
    if function:
        return source.call(function, *codes)
    if name == "prim::rangelist":
        return source.call("list", source.call("range", *codes))
    if name in ("prim::type", "prim::index"):
        return source.attribute(codes[0], name.removeprefix("prim::"))
    if name == "__range_length":
        return source.call("len", source.call("range", *codes))
    if name == "__derive_index":
        index, start, step = codes
        offset = index if syntax.constant(operands[2]) == 1 else source.binary(index, "*", step)
        return offset if syntax.constant(operands[1]) == 0 else source.binary(start, "+", offset)
    return None


def _extreme(name: str, operands: tuple[Expr, ...], codes: list[Code]) -> Code | None:
    """Beside a NaN, TorchScript gave the second operand. Python gives the first."""
    kinds = {operand.type for operand in operands}
    if kinds == {types.list_of(types.FLOAT)}:
        return None
    if not kinds & {types.FLOAT, types.NUMBER}:
        return source.call(name, *codes)
    if kinds == {types.FLOAT} and any(isinstance(x, tree.Const | tree.Var) for x in operands):
        return source.call(name, *reversed(codes))
    return source.call("extreme", source.raw(name), *codes)


def _is_plain(expr: Expr) -> bool:
    """Whether skipping it, as `and` may, loses nothing."""
    return not any(
        isinstance(found, tree.MethodCall | tree.HelperCall)
        or (isinstance(found, Call) and (found.schema.mutates or syntax.is_tensor(found)))
        for found in walk.subexpressions(expr)
    )


def _without_float(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Both operands, without a conversion that Python makes by itself beside a float."""

    def bare(expr: Expr) -> Expr:
        inner = walk.children(expr)[0] if syntax.calls(expr, "Float") else expr
        return inner if inner.type.kind is Kind.INT else expr

    if right.type.kind is Kind.FLOAT:
        left = bare(left)
    return left, bare(right) if left.type.kind is Kind.FLOAT else right
