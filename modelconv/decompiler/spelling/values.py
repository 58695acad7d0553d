"""Operators on numbers, strings, lists and dicts, in Python's own terms."""

from __future__ import annotations

import re
from functools import reduce

from modelconv.decompiler import syntax
from modelconv.decompiler.spelling import indexing, numbers, source, strings
from modelconv.decompiler.spelling.literals import escaped, string
from modelconv.decompiler.spelling.printer import Printer
from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import DEVICE, ENUMS, GENERATOR, INT, Kind, Type
from modelconv.script.operators import build

_SEQUENCES = (Kind.TENSOR, Kind.TUPLE)
_OPPOSITES = {"eq": "!=", "ne": "==", "__is__": "is not", "__isnot__": "is"}
# Only for ints: beside a NaN, both are false.
_ORDERS = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
# The calls that are a function of all their operands.
_FUNCTIONS = {
    **{f"python::{name}": name for name in ("PackedSequence", "as_mask")},
    "prim::Print": "print",
    "dict": "dict",
    "python::list": "list",
    "python::no_grad": "torch.no_grad",
    **{name: f"torch.{name}" for name in ("device", "manual_seed")},
}
_OWN_TEXT = (Kind.FLOAT, Kind.COMPLEX, Kind.NUMBER, Kind.TENSOR, Kind.ANY, Kind.ENUM)
_SIMPLE_FIELD = re.compile(r"[\w.()\[\], *+-]+")


def spell(call: Call, printer: Printer) -> Code | None:
    """The Python form of a call that is no operation on a tensor, or else None."""
    name, operands = syntax.operator(call), walk.children(call)
    if code := strings.spell(call, printer) or _any_type(name, call, operands, printer):
        return code
    if not operands or syntax.is_tensor(operands[0]):
        return None
    is_container = operands[0].type.kind in (Kind.LIST, Kind.DICT, Kind.STR)
    if is_container and (code := _container(name, call, operands, printer)) is not None:
        return code
    if any(syntax.is_tensor(expr) for expr in (call, *operands)):
        return None
    return numbers.spell(name, call, operands, printer)


def _any_type(name: str, call: Call, operands: tuple[Expr, ...], printer: Printer) -> Code | None:
    if name == "list" and operands[0].type.kind is Kind.STR:
        return None  # its items are bytes
    if builtin := syntax.form(call, "conversion"):
        return _conversion(builtin, operands, printer)
    if name.startswith(("python::pack_padded", "python::pad_packed", "python::F.")):
        given = zip(call.schema.arguments, map(printer.expr, operands), strict=True)
        named = (x if a.type.kind in _SEQUENCES else source.keyword(a.name, x) for a, x in given)
        return source.call(name.removeprefix("python::"), *named)
    match name, operands:
        case "__is__" | "__isnot__", _ if _are_numbers(operands):
            left, right = map(printer.expr, operands)
            return source.binary(left, "==" if name == "__is__" else "!=", right)
        case "__not__", [Call() as inner] if syntax.operator(inner) in _OPPOSITES and not (
            syntax.calls(inner, "__is__", "__isnot__") and _are_numbers(walk.children(inner))
        ):
            left, right = map(printer.expr, walk.children(inner))
            return source.binary(left, _OPPOSITES[syntax.operator(inner)], right)
        case "__not__", [Call(_, [items, item]) as inner] if (
            items and item and syntax.calls(inner, "__contains__")
        ):
            return source.binary(printer.expr(item), "not in", printer.expr(items))
        case "__not__", [Call(_, [a, b]) as inner] if (
            a and b and a.type == b.type == INT and syntax.operator(inner) in _ORDERS
        ):
            return source.binary(printer.expr(a), _ORDERS[syntax.operator(inner)], printer.expr(b))
        case "__not__", [condition]:
            return source.unary("not", printer.expr(tested(condition)))
        case "__is__" | "__isnot__" | "python::and" | "python::or", [first, second]:
            sign = syntax.form(call, "sign") or name.removeprefix("python::")
            return source.binary(printer.expr(first), sign, printer.expr(second))
        case "len" | "prim::abs", [item]:
            return source.call(name.removeprefix("prim::"), printer.operand(item))
        case "ScalarImplicit", [tensor]:
            return source.method(printer.expr(tensor), "item")
        case "python::zip" | "python::enumerate", _:
            return source.call(name.removeprefix("python::"), *map(printer.operand, operands))
        case "python::is_there", [module]:
            return source.binary(printer.expr(module), "is not", source.raw("None"))
        case "python::copy", [tensor]:
            return source.method(printer.expr(tensor), "clone")
        case "warn", [message, *_]:
            return source.call("warnings.warn", printer.expr(message), source.raw("stacklevel=2"))
        case "format", [tree.Const(str() as template), *fields]:
            return _format(template, fields, printer)
        case "format", [template, *fields]:
            texts = (_field(field, printer) for field in fields)
            return source.call("filled_in", printer.expr(template), *texts)
        case "percentFormat", [template, values]:
            return _percent_format(template, values, printer)
        case "percentFormat", [template, *fields]:
            return _percent_format(template, build.make_tuple(*fields), printer)
        case "has_torch_function", _:
            return source.raw("False")
        case "str", [item]:
            code = _field(item, printer)
            is_text = _is_written_otherwise(item.type) or _is_text(item)
            return code if is_text else source.call("str", code)
        case "Generator", _ if [x.type for x in operands] == [DEVICE, INT]:
            made = source.call("torch.Generator", printer.operand(operands[0]))
            return source.method(made, "manual_seed", printer.expr(operands[1]))
        case "manual_seed" | "seed" | "initial_seed", [owner, *rest] if owner.type == GENERATOR:
            return source.method(printer.expr(owner), name, *map(printer.expr, rest))
        case "dict", []:
            return source.dict_of(())
        case "Size", [item]:
            return printer.expr(item)
        case "python::name", [item]:
            return printer.operand(item) if syntax.calls(item, "size") else printer.expr(item)
        case "prim::TupleIndex", [items, index]:
            return source.subscript(printer.expr(items), printer.expr(index))
    if name in _FUNCTIONS:
        return source.call(_FUNCTIONS[name], *map(printer.expr, operands))
    return None


def _are_numbers(operands: tuple[Expr, ...]) -> bool:
    return {operand.type.kind for operand in operands} in ({Kind.INT}, {Kind.FLOAT})


def tested(condition: Expr) -> Expr:
    """Without the `bool(...)` that `if`, `while` and `not` imply."""
    if syntax.calls(condition, "python::and", "python::or"):
        return walk.map_children(condition, tested)
    return walk.children(condition)[0] if syntax.calls(condition, "Bool") else condition


def _from_a_size(expr: Expr) -> bool:
    return any(syntax.calls(found, "size", "numel") for found in walk.subexpressions(expr))


def _conversion(builtin: str, operands: tuple[Expr, ...], printer: Printer) -> Code:
    kind = operands[0].type.kind
    # `int` and `float` would fix a size that torch.export keeps symbolic.
    if builtin == "int" and kind is Kind.FLOAT:
        builtin = "math.trunc"
    elif builtin == "float" and kind is Kind.INT and _from_a_size(operands[0]):
        builtin = "torch.sym_float"
    return source.call(builtin, *map(printer.expr, operands))


def _is_written_otherwise(kind: Type, is_inside: bool = False) -> bool:
    """Whether TorchScript's text of such a value may differ from Python's, as `2.` from `2.0`."""
    if kind.kind in _OWN_TEXT or kind.names or (is_inside and kind.kind in (Kind.STR, Kind.DEVICE)):
        return True
    is_inside |= kind.kind is not Kind.OPTIONAL
    return any(_is_written_otherwise(inner, is_inside) for inner in kind.args)


def _is_text(value: Expr) -> bool:
    return value.type.kind is Kind.STR and not syntax.calls(value, "python::name")


def _field(value: Expr, printer: Printer) -> Code:
    code = printer.expr(tree.Cast(value, INT) if value.type.kind in ENUMS else value)
    return source.call("as_text", code) if _is_written_otherwise(value.type) else code


def _percent_format(template: Expr, values: Expr, printer: Printer) -> Code:
    text = syntax.constant(template)
    kinds = re.findall(r"%([^%])", text.replace("%%", "")) if isinstance(text, str) else []
    items = values.items if isinstance(values, tree.MakeTuple) else (values,)
    if len(kinds) != len(items) or items[0].type.kind is Kind.TUPLE:
        return source.binary(printer.expr(template), "%", printer.expr(values))
    fields = (
        _field(x, printer) if kind == "s" else printer.expr(x)
        for kind, x in zip(kinds, items, strict=True)
    )
    return source.binary(printer.expr(template), "%", source.tuple_of(fields))


def _format(template: str, fields: list[Expr], printer: Printer) -> Code:
    """Fill each `{}`. TorchScript gives no other brace a meaning, unlike `str.format`."""
    texts = template.split("{}", len(fields))
    codes = [_field(field, printer) for field in fields[: len(texts) - 1]]
    if not codes:
        return string(template)
    if all(_SIMPLE_FIELD.fullmatch(code.text) for code in codes):
        parts = [escaped(text).replace("{", "{{").replace("}", "}}") for text in texts]
        filled = "".join(f"{{{c.text}}}{part}" for c, part in zip(codes, parts[1:], strict=True))
        return source.raw(f'f"{parts[0]}{filled}"')
    terms = [string(texts[0])] * bool(texts[0])
    for field, code, text in zip(fields, codes, texts[1:], strict=False):
        terms.append(code if _is_text(field) else source.call("str", code))
        terms += [string(text)] * bool(text)
    return reduce(lambda left, right: source.binary(left, "+", right), terms)


def _are_sizes(value: Expr, *others: type) -> bool:
    """Whether it is all or part of a shape, which Python holds as a tuple."""
    whole = walk.children(value)[0] if syntax.calls(value, "slice") else value
    return syntax.calls(whole, "size") or isinstance(value, others)


def spread(sizes: Expr, printer: Printer) -> list[Code] | None:
    """The items of `[*x.shape[:-1], n]`, for a sum of lists with a shape among them."""

    def terms(expr: Expr) -> list[Expr]:
        is_sum = syntax.calls(expr, "add") and expr.type.kind is Kind.LIST
        return [x for part in walk.children(expr) for x in terms(part)] if is_sum else [expr]

    if len(found := terms(sizes)) < 2 or not any(map(_are_sizes, found)):
        return None
    items: list[Code] = []
    for term in found:
        is_written = isinstance(term, tree.MakeList)
        items += (
            map(printer.expr, syntax.items(term))
            if is_written
            else [source.starred(printer.operand(term))]
        )
    return items


def _container(name: str, call: Call, operands: tuple[Expr, ...], printer: Printer) -> Code | None:
    owner, *rest = operands
    if name in ("__getitem__", "select", "prim::StringIndex"):
        if syntax.calls(owner, "size"):
            return source.method(printer.expr(owner["self"]), "size", printer.expr(rest[0]))
        return source.subscript(printer.operand(owner), printer.expr(rest[0]))
    if name == "slice":
        if syntax.calls(owner, "size"):
            return source.call("list", printer.operand(call))
        return source.subscript(printer.expr(owner), indexing.bounds(call, printer))
    if name == "add" and (items := spread(call, printer)):
        return source.list_of(items)
    if name in ("eq", "ne") and _are_sizes(owner) and _are_sizes(rest[0], tree.MakeList):
        return source.binary(
            printer.operand(owner), syntax.form(call, "sign"), printer.operand(rest[0])
        )
    if name == "__contains__":
        return source.binary(printer.expr(rest[0]), "in", printer.expr(owner))
    if name == "popitem":
        return source.call("pop_first", printer.expr(owner))
    if name in ("keys", "values", "items"):
        return source.call("list", source.method(printer.expr(owner), name))
    if name == "sort":
        flags = [(a.name, x) for a, x in syntax.given(call)[1:]]
        flagged = (source.keyword(flag, printer.expr(x)) for flag, x in flags)
        return source.method(printer.expr(owner), name, *flagged)
    if name == "join":
        return source.method(printer.expr(owner), name, printer.expr(rest[0]))
    if name in ("split", "rsplit"):
        separator = syntax.operand(call, "separator")
        if not strings.is_separator(separator):
            return None
        limit = [printer.expr(x) for argument, x in syntax.given(call) if argument.name == "max"]
        return source.method(printer.expr(owner), name, printer.expr(separator), *limit)
    if name.endswith("partition") and not strings.is_separator(rest[0]):
        return None
    if syntax.form(call, "container") and strings.has_pythons_arguments(call):
        given = syntax.given(call)
        return source.method(printer.expr(owner), name, *(printer.expr(x) for _, x in given[1:]))
    if name in ("add_", "mul_"):
        return source.method(printer.expr(owner), f"__i{name[:-1]}__", printer.expr(rest[0]))
    if name in ("add", "mul", "eq", "ne") and len(rest) == 1:
        return source.binary(printer.expr(owner), syntax.form(call, "sign"), printer.expr(rest[0]))
    return None
