"""Operators on tensors, as methods, functions and Python's own operators."""

from __future__ import annotations

import ast

from modelconv.decompiler import syntax
from modelconv.decompiler.spelling import indexing, source, values
from modelconv.decompiler.spelling.literals import literal
from modelconv.decompiler.spelling.printer import Printer
from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Argument, Call, Expr
from modelconv.script.ir.types import ENUMS, Kind, required
from modelconv.script.operators.records import record

# Arguments of the factories that are never worth writing at these values.
_NO_DIFFERENCE = {"layout": 0, "pin_memory": False}
_ON_CPU = source.raw('device="cpu"')
_NO_DEFAULT = object()
_CASTS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bool": "bool",
    "int64": "long",
    "int32": "int",
}
# The strings that stand for an argument's codes.
_CHOICES = {
    "reduction": ("none", "mean", "sum"),
    "interpolation_mode": ("bilinear", "nearest", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
}


def spell(call: Call, printer: Printer) -> Code | None:
    """The public form, if there is one. A list may come back as a tuple."""
    if call.schema.has_out or call.schema.variadic:
        return None
    python = record(call.schema.name).python
    forms = python.get(f".{call.schema.overload}") or python.get("", [])
    if forms == [["-"]]:
        return None
    code = _special(call, printer) or _operator(call, printer) or indexing.spell(call, printer)
    for callee, *slots in forms if indexing.has_only_tensors(call) else ():
        way = _by_name if "..." in slots else _from_template
        code = code or way(call, callee, slots, printer)
    return code


def fallback(call: Call, printer: Printer) -> Code:
    """The operator's own name, which is always right, unless it is about a global setting."""
    if function := syntax.form(call, "global"):
        return source.call(function, *map(printer.expr, walk.children(call)))
    namespace, _, name = call.schema.name.partition("::")
    callee = f"torch.ops.{namespace}.{name}"
    if name.startswith("__") and not name.endswith("__"):  # Python would mangle it in a class
        callee = f'getattr(torch.ops.{namespace}, "{name}")'
    overload = call.schema.overload or "default"
    # `from` names an overload and an argument.
    if overload != "from":
        callee += f".{overload}"
    given = list(zip(call.schema.arguments, call.operands, strict=False))
    positional = [pair for pair in given if not pair[0].keyword_only]
    while positional and syntax.is_default(*positional[-1]):
        positional.pop()
    arguments = [printer.expr(syntax.operand(call, argument.name)) for argument, _ in positional]
    arguments += [printer.expr(x) for x in call.operands[len(given) :] if x is not None]
    named = [(argument.name, x) for argument, x in syntax.given(call) if argument.keyword_only]
    arguments += (source.keyword(name, printer.expr(x)) for name, x in named)
    return source.call(callee, *arguments)


def _is_omitted(argument: Argument, operand: Expr | None) -> bool:
    if syntax.is_default(argument, operand):
        return True
    return syntax.constant(operand) == _NO_DIFFERENCE.get(argument.name, _NO_DEFAULT)


def _special(call: Call, printer: Printer) -> Code | None:
    name, operands = syntax.operator(call), walk.children(call)
    if attribute := syntax.form(call, "property"):
        return source.attribute(printer.expr(operands[0]), attribute)
    if name == "size" and len(operands) == 1:
        return source.attribute(printer.expr(operands[0]), "shape")
    if name == "prim::NumToTensor":
        # A float must become a float64 here, and an int an int64.
        if operands[0].type.kind is Kind.NUMBER:
            return None
        double = [source.raw("dtype=torch.float64")] * (operands[0].type.kind is Kind.FLOAT)
        return source.call("torch.tensor", printer.expr(operands[0]), *double, _ON_CPU)
    if (name, call.schema.overload) == ("to", "dtype") and syntax.only_gives(call, "self", "dtype"):
        code = syntax.value(call, "dtype")
        cast = _CASTS.get(ENUMS[Kind.DTYPE].get(code, "")) if isinstance(code, int) else None
        return source.method(printer.expr(operands[0]), cast) if cast else None
    if name in ("hardtanh", "hardtanh_"):
        low, high = syntax.value(call, "min_val"), syntax.value(call, "max_val")
        if (name, low, high) == ("hardtanh", 0, 6):
            return source.call("F.relu6", printer.expr(operands[0]))
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            return fallback(call, printer)  # F.hardtanh refuses these
    if name == "tensordot":
        left, right, *dims = map(printer.expr, operands)
        dimensions = source.keyword("dims", source.tuple_of(dims))
        return source.call("torch.tensordot", left, right, dimensions)
    if name == "torchvision::deform_conv2d":
        return _deformed_convolution(call, printer)
    return None


def _deformed_convolution(call: Call, printer: Printer) -> Code | None:
    """The public function, which works out the numbers of groups from the shapes."""
    if not isinstance(is_masked := syntax.value(call, "use_mask"), bool):
        return None
    arguments = [printer.expr(call[name]) for name in ("input", "offset", "weight", "bias")]
    for keyword, name in (("stride", "stride"), ("padding", "pad"), ("dilation", "dilation")):
        pair = source.tuple_of(printer.expr(call[f"{name}_{axis}"]) for axis in "hw")
        arguments.append(source.keyword(keyword, pair))
    arguments += [source.keyword("mask", printer.expr(call["mask"]))] * is_masked
    return source.call("torchvision.ops.deform_conv2d", *arguments)


def _operator(call: Call, printer: Printer) -> Code | None:
    name, sign = syntax.operator(call), "" if call.schema.mutates else syntax.form(call, "sign")
    if not sign and name != "rsub":
        return None
    operands = [operand for _, operand in syntax.given(call)]
    if sign and len(operands) == 1:
        return source.unary(sign, printer.expr(operands[0]))
    if len(operands) != 2 or not syntax.is_tensor(operands[0]):
        return None
    left, right = map(printer.expr, operands)
    if name == "rsub":
        return source.binary(right, "-", left)
    # How the compiler wrote `1 - x` and `n / x`. Every dtype must hold the 1 exactly, and negated
    # bytes would wrap round beside a float.
    inner, kind = syntax.operator(operands[0]), operands[1].type.kind
    is_small = syntax.constant(operands[1]) in (0.5, *range(128))
    if (
        (inner, name) == ("neg", "add")
        and is_small
        and (kind is Kind.INT or operands[0].type.facts.floating)
    ):
        return source.binary(right, "-", printer.expr(walk.children(operands[0])[0]))
    if (inner, name) == ("reciprocal", "mul") and kind in (Kind.INT, Kind.FLOAT):
        return source.binary(right, "/", printer.expr(walk.children(operands[0])[0]))
    # Linters take `x != x` for a slip.
    if sign and not (left == right and name in ("eq", "ne", "lt", "le", "gt", "ge")):
        return source.binary(left, sign, right)
    return None


def _spread(sizes: Expr, printer: Printer) -> list[Code]:
    if isinstance(sizes, tree.MakeList):
        return [printer.expr(item) for item in sizes.items]
    return [source.starred(printer.operand(sizes))]


def _argument(call: Call, argument: Argument, printer: Printer) -> Code:
    given = syntax.operand(call, argument.name)
    name = syntax.operator(call)
    short = syntax.collapsed(value := syntax.constant(given))
    # An `int[1]` may be of any length, so there `3` does not stand for `(3, 3)`.
    is_single = argument.size == 1 and value in (short, (short,))
    windows = "pool" in name or name.startswith("conv") or name in ("im2col", "col2im")
    if argument.size is not None and isinstance(short, int) and (windows or is_single):
        return literal(short)
    match argument.name, given:
        case "dim" | "dims", tree.MakeList([only]) if argument.size or name == "flip":
            return printer.expr(only)
        case "indices", tree.MakeList(items):
            return source.tuple_of(map(printer.expr, items))
    return printer.operand(given)


def _from_template(call: Call, callee: str, slots: list[str], printer: Printer) -> Code | None:
    left = {argument.name: argument for argument in call.schema.arguments}
    arguments: list[Code] = []
    optional: list[Code] = []  # written only if a later one is written by position
    for slot in slots:
        if ":" in slot:
            name, _, fixed = slot.partition(":")
            arguments.append(source.keyword(name, literal(ast.literal_eval(fixed))))
            continue
        if "," in slot:
            parts = (syntax.operand(call, left.pop(name).name) for name in slot.split(","))
            arguments.append(source.tuple_of(map(printer.expr, parts)))
            continue
        keyword, equals, named = slot.partition("=")
        name, _, usual = (named or keyword).strip("*?-").partition("|")
        if (argument := left.pop(name, None)) is None:
            return None
        given = syntax.operand(call, name)
        if slot.startswith("*"):
            arguments += _spread(given, printer)
        elif slot.endswith("?") and syntax.is_default(argument, given):
            optional.append(printer.expr(given))
        elif not equals and not slot.startswith("-"):
            arguments += [*optional, _argument(call, argument, printer)]
            optional.clear()
        elif equals and not _is_usual(argument, given, usual):
            if (code := _choice(call, argument, printer)) is None:
                return None
            arguments.append(source.keyword(keyword, code))
    if not all(_is_omitted(argument, call.get(name)) for name, argument in left.items()):
        return None
    return _called(callee, arguments)


def _called(callee: str, arguments: list[Code]) -> Code:
    if callee.startswith("."):
        return source.method(arguments[0], callee[1:], *arguments[1:])
    return source.call(callee, *arguments)


def _is_usual(argument: Argument, given: Expr, usual: str) -> bool:
    if usual:
        return bool(syntax.collapsed(syntax.constant(given)) == ast.literal_eval(usual))
    return syntax.is_default(argument, given)


def _choice(call: Call, argument: Argument, printer: Printer) -> Code | None:
    choices = _CHOICES.get(argument.name)
    if choices is None:
        return _argument(call, argument, printer)
    code = syntax.value(call, argument.name)
    return literal(choices[code]) if isinstance(code, int) and 0 <= code < len(choices) else None


def _by_name(call: Call, callee: str, flags: list[str], printer: Printer) -> Code | None:
    if callee.startswith(".") and call.schema.arguments[0].type.kind is not Kind.TENSOR:
        return None
    arguments: list[Code] = []
    by_name = False
    listed = call.schema.arguments
    for index, (argument, given) in enumerate(zip(listed, call.operands, strict=False)):
        if given is None or _is_omitted(argument, given):
            by_name = True
            continue
        rest_is_optional = all(later.has_default for later in listed[index + 1 :])
        is_flag = required(argument.type).kind is Kind.BOOL
        is_option = is_flag or (rest_is_optional and _reads_better_by_name(argument, flags))
        by_name |= argument.keyword_only or (index > 0 and is_option)
        code = _argument(call, argument, printer)
        if by_name:
            arguments.append(source.keyword(argument.name, code))
        elif "spread" in flags and isinstance(given, tree.MakeList) and given.items:
            arguments += _spread(given, printer)
        elif (
            "spread" in flags
            and (items := values.spread(given, printer))
            and any(x.text[0] != "*" for x in items)
        ):
            arguments += items
        else:
            arguments.append(code)
    return _called(callee, arguments)


def _reads_better_by_name(argument: Argument, flags: list[str]) -> bool:
    if argument.name == "dim":
        return "bare" not in flags
    return argument.has_default and argument.name not in ("bias", "start_dim")
