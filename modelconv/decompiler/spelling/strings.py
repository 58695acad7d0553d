"""Operators on strings that count or classify bytes, where Python would take characters."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.spelling import indexing, source
from modelconv.decompiler.spelling.printer import Printer
from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Call, Expr, MakeList, Var
from modelconv.script.ir.types import Kind

# Methods of `bytes`, which know only ASCII as C++ does, and count bytes.
_METHODS = words("""
    capitalize center find index isalnum isalpha isdigit islower isspace
    istitle isupper ljust lower rfind rindex rjust swapcase title upper
""")
_DIGITS = ("isdecimal", "isnumeric")


def spell(call: Call, printer: Printer) -> Code | None:
    """None where the text's own method gives the same. A cut through a character raises."""
    name, operands = syntax.operator(call), walk.children(call)
    if not operands or operands[0].type.kind is not Kind.STR:
        return None
    if all(_is_ascii(x) or x in printer.ascii for x in operands):
        return None

    def encoded(value: Expr) -> Code:
        code = printer.expr(value)
        return source.method(code, "encode") if value.type.kind is Kind.STR else code

    data = encoded(operands[0])
    if name == "len":
        return source.call("len", data)
    if name == "slice":
        return source.method(source.subscript(data, indexing.bounds(call, printer)), "decode")
    if name in ("__getitem__", "prim::StringIndex"):
        byte = source.list_of([source.subscript(data, printer.expr(operands[1]))])
        return source.method(source.call("bytes", byte), "decode")
    if name in ("strip", "lstrip", "rstrip"):  # Python's default has more kinds of space
        stripped = syntax.operand(call, "chars")
        if not _is_ascii(stripped):
            return source.method(source.method(data, name, encoded(stripped)), "decode")
        return source.method(printer.expr(operands[0]), name, printer.expr(stripped))
    if name in _DIGITS:
        return source.method(data, "isdigit")
    if name not in _METHODS or not has_pythons_arguments(call):
        return None
    result = source.method(data, name, *(encoded(x) for _, x in syntax.given(call)[1:]))
    return source.method(result, "decode") if call.type.kind is Kind.STR else result


def has_pythons_arguments(call: Call) -> bool:
    """Whether Python's method takes them by position. Its `start` and `end` differ."""
    given = tuple(argument for argument, _ in syntax.given(call))
    has_gap = given != call.schema.arguments[: len(given)]
    return not has_gap and all(argument.name not in ("start", "end") for argument in given)


def is_separator(value: Expr) -> bool:
    """Whether it is known to be neither None nor empty, which TorchScript read in its own way."""
    text = syntax.constant(value)
    return isinstance(text, str) and text != ""


def found_ascii(test: Expr) -> set[Var]:
    """The variable of `x in ["a", "b"]`, where those are ASCII."""
    if not syntax.calls(test, "__contains__"):
        return set()
    texts, item = walk.children(test)
    is_listed = isinstance(texts, MakeList) and all(map(_is_ascii, texts.items))
    return {item} if is_listed and isinstance(item, Var) else set()


def _is_ascii(value: Expr) -> bool:
    text = syntax.constant(value)
    return value.type.kind is not Kind.STR or (isinstance(text, str) and text.isascii())
