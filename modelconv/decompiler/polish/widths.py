"""About how much room an expression will take, before its variables have their names."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.spelling.source import INDENT, WIDTH
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Statement, Var
from modelconv.script.ir.types import ENUM_KINDS, Kind, required

# Those that Python writes without a name, and the columns that each adds to its operands.
_SYMBOLS = {"__getitem__": 2, "_set_item": 5, "__contains__": 4, "__not__": 4, "Bool": 0}


def line_count(statement: Statement, depth: int) -> int:
    """1 if it fits, 3 if its operands fit on a line together, or else a line for each."""
    room, value = WIDTH - len(INDENT) * depth, walk.expressions(statement)[0]
    if _head(statement) + width(value) <= room:
        return 1
    operands = _terms(value)
    if sum(operands) + 2 * len(operands) <= room - len(INDENT):
        return 3
    return 2 + sum(1 if x < room - len(INDENT) else 4 for x in operands)


def _head(statement: Statement) -> int:
    if isinstance(statement, tree.SetAttr):
        return width(statement.owner) + len(statement.name) + len(". = ")
    if isinstance(statement, tree.Evaluate) or syntax.updates(walk.expressions(statement)[0]):
        return 0
    return sum([width(x) + len(" = ") for x in walk.targets(statement)]) or len("return ")


def continues(expr: Expr, first: Expr) -> bool:
    """Whether `expr` goes on from `first` with the same sign, as in `a & b & c`."""
    sign = syntax.form(expr, "sign")
    return bool(sign) and sign == syntax.form(first, "sign") and walk.children(expr)[0] is first


def _terms(expr: Expr) -> list[int]:
    """The pieces that get a line each."""
    first = next(iter(walk.children(expr)), expr)
    return _terms(first) + _operands(expr)[1:] if continues(expr, first) else _operands(expr)


def _operands(expr: Expr) -> list[int]:
    if isinstance(expr, Call) and not expr.schema.variadic:
        return [
            width(x) + (len(a.name) + 1) * a.has_default
            for a, x in syntax.given(expr)
            if a.name not in ("layout", "pin_memory")
        ]
    return list(
        map(width, expr.operands if isinstance(expr, tree.MethodCall) else walk.children(expr))
    )


def width(expr: Expr) -> int:
    if type(expr) is Var:
        return len(stem(expr.name)) or 1 + (not syntax.is_tensor(expr))
    if not isinstance(expr, tree.Compound):
        return _width(expr)
    if not expr.width:
        object.__setattr__(expr, "width", _width(expr))
    return expr.width


def _width(expr: Expr) -> int:
    match expr:
        case Call() if sign := syntax.form(expr, "sign"):
            return sum(_operands(expr)) + len(sign) + 2
        case tree.Const():
            is_named = required(expr.type).kind in ENUM_KINDS
            return len("torch.float32" if is_named else repr(expr.value))
        case tree.Self():
            return len(".".join(("self", *expr.type.names[-1:])))
        case tree.GetAttr():
            # Modules of one class must come out alike, whatever they are called.
            is_member = expr.owner.type.kind is Kind.MODULE
            return (len("self") if is_member else width(expr.owner)) + 1 + len(expr.name)
        case tree.Cast():
            return width(expr.value)
        case Call() if syntax.calls(expr, *syntax.INDEXING):
            tensor, *bounds = walk.children(expr)
            return (
                width(tensor)
                + 4
                + sum(
                    min(width(x), 2) if isinstance(x, tree.Const) else width(x) for x in bounds[1:3]
                )
            )
    operands = _operands(expr)
    listed = sum(operands) + 2 * max(len(operands), 1)
    match expr:
        case Call() if syntax.operator(expr) in _SYMBOLS:
            return sum(operands) + _SYMBOLS[syntax.operator(expr)]
        case Call() if (
            syntax.calls(expr, "to")
            and syntax.only_gives(expr, "self", "dtype")
            and isinstance(expr.get("dtype"), tree.Const)
        ):
            return operands[0] + len(".float()")
        case Call():
            callee = syntax.form(expr, "").partition(" ")[0] or f".{expr.short_name}"
            is_spread = "spread" in syntax.form(expr, "")
            return listed + len(callee) - 2 * callee.startswith(".") - 2 * is_spread
        case tree.FunctionCall() | tree.HelperCall():
            return listed + len(expr.name.rpartition(".")[2])
        case tree.MethodCall():
            is_module = expr.owner.type.kind is Kind.MODULE and expr.name == "forward"
            return listed + (width(expr.owner) if is_module else len(f"self.{expr.name}"))
    return listed + len(expr.type.name.rpartition(".")[2])
