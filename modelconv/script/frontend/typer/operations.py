"""Operators, members and subscripts, on operands that are already atoms."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping

from modelconv.script.evaluate.fold import fold
from modelconv.script.frontend.allow_list import DROPPED, WAITS
from modelconv.script.frontend.typer.context import Untypable
from modelconv.script.frontend.typer.scope import Choice, Scope
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Const, Expr
from modelconv.script.ir.types import ENUMS, Kind
from modelconv.script.operators import build, qualified
from modelconv.script.operators.overloads import coerce, fits

SIGNS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "__and__",
    ast.BitOr: "__or__",
    ast.BitXor: "__xor__",
    ast.LShift: "__lshift__",
    ast.RShift: "__rshift__",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "__is__",
    ast.IsNot: "__isnot__",
    ast.USub: "neg",
    ast.Not: "__not__",
    ast.Invert: "bitwise_not",
}
# For a number on the left of a tensor.
_REFLECTED = {"add": "add", "mul": "mul", "sub": "rsub", "eq": "eq", "ne": "ne"}
_REFLECTED |= {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_TENSOR_PROPERTIES = {"shape": "aten::size", "ndim": "aten::dim"} | {
    name: f"prim::{name}" for name in ("dtype", "device", "layout", "is_cuda", "requires_grad")
}
_IMPLICIT = {Kind.INT: "IntImplicit", Kind.FLOAT: "FloatImplicit", Kind.NUMBER: "ScalarImplicit"}
_UNWRAPS = ("aten::_unwrap_optional", "prim::unchecked_unwrap_optional")
_DEVICE = re.compile(r"(cpu|cuda|meta|mps|xpu|xla|hip|vulkan|metal)(:[0-9]{1,3})?")
END = 2**63 - 1


def operate(
    scope: Scope, name: str, *operands: Expr, keywords: Mapping[str, Expr] | None = None
) -> Expr:
    """A call of an operator, or what it comes to."""
    name = qualified(name)
    match name, operands:
        case _, [value] if name in WAITS:
            return value
        case "aten::device", [Const(str(device))]:
            if not _DEVICE.fullmatch(device):
                raise Untypable(f"device {device[:40]!r}", "there is no such device")
            return Const(device, types.DEVICE)
        case "aten::Bool", [value] if value.type == types.BOOL:
            return value
        case "prim::RaiseException", [message, *named]:
            exception = str(named and build.literal(named[0])).removeprefix("builtins.")
            listed = exception if exception in tree.EXCEPTIONS else ""
            scope.emit(tree.Raise(scope.fit(message, types.STR, name), listed))
            return build.expression(None)
        case "aten::warn", _ if any(map(scope.context.is_torchs_own, scope.inlining)):
            return build.expression(None)  # advice on a release that is long gone
        case _ if name in DROPPED:
            return _left_of(name, operands)
        case "aten::eq" | "aten::ne", [left, right] if left.type.kind is Kind.ENUM:
            arguments = tree.Argument("a", left.type), tree.Argument("b", left.type)
            given = left, scope.fit(right, left.type, name)
            return tree.Call(tree.Schema(name, "enum", arguments, types.BOOL), given, types.BOOL)
        case _, [value] if name in _UNWRAPS and build.is_none(value):
            scope.emit(tree.Raise(build.expression("Unwrapping null optional")))
            known = value.type.kind is Kind.OPTIONAL
            return tree.Uninitialized(value.type.args[0] if known else types.TENSOR)
        case _, [value] if name in _UNWRAPS and value.type.kind is not Kind.OPTIONAL:
            return value
        case "prim::unchecked_unwrap_optional", [value]:
            return tree.Cast(value, value.type.args[0])
        case "aten::Generator", _ if keywords and "device" in keywords:
            if keywords["device"].type == types.STR:  # as the printer spelled it
                device_of = scope.atom(operate(scope, "device", keywords["device"]))
                keywords = {**keywords, "device": device_of}
        case "prim::shape", [_]:
            name = "aten::size"
        case "aten::select", [sequence, _] if sequence.type.kind is Kind.LIST:
            name = "aten::__getitem__"
    call = scope.context.operator(name, operands, keywords or {})
    _check_operands(scope, call, [*operands, *(keywords or {}).values()])
    for written in call.written:
        if written.type.kind is not Kind.TENSOR:
            scope.list_is_written(written)
    if name == "aten::expand" and build.literal(call.get("implicit")):
        return call["self"]  # a trace's note of a broadcast, which TorchScript dropped unrun
    if name in ("aten::append", "aten::_set_item") and call.type.kind is Kind.LIST:
        scope.emit(tree.Evaluate(call, scope.line))
        return call.written[0]
    return fold(call)


def _left_of(name: str, operands: tuple[Expr, ...]) -> Expr:
    """A stand-in for the handle or the future that a call of the profiler gave."""
    if name.endswith("_enter"):
        return build.today("zeros", [1])
    if name.endswith("_fut") and operands:
        return operands[-1]
    return build.expression(0 if name.endswith("_new") else None)


def choose_module(scope: Scope, container: Expr, key: Expr) -> Choice:
    """The module that `key` selects in a ModuleList, a ModuleDict or a list of modules."""
    names = scope.context.submodules(container.type) if container.type.kind is Kind.MODULE else []
    modules = [member(scope, container, name) for name in names]
    if isinstance(container, tree.MakeList):
        modules = list(container.items)
    wanted: list[int] | list[str] = names
    if key.type.kind is Kind.INT:
        wanted, count = list(range(len(modules))), build.expression(len(modules))
        is_negative = scope.atom(
            operate(scope, "Int", scope.atom(operate(scope, "lt", key, build.expression(0))))
        )
        key = scope.atom(
            operate(scope, "add", key, scope.atom(operate(scope, "mul", is_negative, count)))
        )
    tests = (scope.atom(operate(scope, "eq", key, build.expression(each))) for each in wanted)
    return Choice(tuple(zip(tests, modules, strict=False)))


def type_test(value: Expr, tested: types.Type) -> Expr:
    """`isinstance`, decided here if the value's type leaves no doubt."""
    wanted = types.alternatives(tested)
    given = types.NONE if build.is_none(value) else value.type
    results = {kind in wanted or tested == types.ANY for kind in types.alternatives(given)}
    if given != types.ANY and len(results) == 1:
        return build.expression(results.pop())
    return tree.TypeTest(value, tested, types.BOOL)


def narrowed(scope: Scope, value: Expr, wanted: types.Type) -> Expr:
    """`value` as a `wanted`, which a test has shown it to be."""
    if build.is_none(value) and types.NONE not in types.alternatives(wanted):
        return tree.Uninitialized(wanted)  # the test has failed, so nothing comes here
    is_open = types.required(value.type).kind in (Kind.ANY, Kind.UNION, Kind.NUMBER)
    if (
        is_open
        and value.type != wanted
        and not (
            wanted.kind in (Kind.ANY, Kind.UNION)
            and fits(value, wanted)
            and value.type.kind is not Kind.OPTIONAL
        )
    ):
        return tree.Cast(value, wanted)
    return scope.cast(value, wanted, "a cast")


def _check_operands(scope: Scope, call: tree.Call, passed: list[Expr]) -> None:
    """Refuse the operands that select an overload, and yet would not have compiled."""
    for argument, operand in zip(call.schema.arguments, call.operands, strict=False):
        if type(operand) is Const:
            codes = ENUMS.get(operand.type.kind)
            if codes and operand.value not in (None, *codes):
                reason = f"{operand.value} is no {types.required(argument.type)}"
                raise Untypable(f"{argument.name} of {call.schema.name}", reason)
        while type(operand) is tree.Cast and operand not in passed:
            operand = operand.value
        # Today's schema has the last word on a literal None, which traces gave freely.
        if operand is None or build.is_none(operand) or scope.is_present(operand, argument.type):
            continue
        if operand in passed:
            reason = f"it is {operand.type}, where {argument.type} is needed"
            raise Untypable(f"{argument.name} of {call.schema.name}", reason)


def binary(scope: Scope, sign: ast.AST, left: Expr, right: Expr) -> Expr:
    if isinstance(sign, ast.In | ast.NotIn):
        found = operate(scope, "__contains__", right, left)
        return found if isinstance(sign, ast.In) else operate(scope, "__not__", scope.atom(found))
    name = SIGNS[type(sign)]
    if left.type.kind is not Kind.TENSOR and right.type.kind is Kind.TENSOR:
        if name == "div":
            return operate(scope, "mul", scope.atom(operate(scope, "reciprocal", right)), left)
        if name in _REFLECTED:
            return operate(scope, _REFLECTED[name], right, left)
    if name == "floordiv" and left.type.kind is Kind.TENSOR:
        return operate(
            scope, "div", left, right, keywords={"rounding_mode": build.expression("floor")}
        )
    return operate(scope, name, left, right)


def annotate(scope: Scope, value: Expr, wanted: types.Type) -> Expr:
    if build.is_none(value):
        # 1.0 spells an undefined tensor `annotate(Tensor, None)`.
        return Const(None, types.optional(wanted))
    if isinstance(value, tree.ToList):
        return tree.ToList(value.value, wanted)
    if value.type.kind is Kind.TENSOR and wanted.kind in _IMPLICIT:
        return build.today(_IMPLICIT[wanted.kind], value)
    if isinstance(value, tree.MakeDict) and wanted.kind is Kind.DICT:
        keys = tuple(scope.fit(key, wanted.args[0], "a key") for key in value.keys)
        values = tuple(scope.fit(item, wanted.args[1], "a value") for item in value.values)
        return tree.MakeDict(keys, values, wanted)
    return scope.fit(value, wanted, "an annotated value")


def common_type(items: list[Expr], default: types.Type) -> tuple[tuple[Expr, ...], types.Type]:
    """The items of a list or dict as one type."""
    kind = items[0].type if items else default
    for item in items[1:]:
        kind = types.join(kind, item.type)
    return tuple(coerce(item, kind) for item in items), kind


def member(scope: Scope, owner: Expr, name: str) -> Expr:
    if owner.type.kind is Kind.TENSOR and name in _TENSOR_PROPERTIES:
        return operate(scope, _TENSOR_PROPERTIES[name], owner)
    if owner.type.kind is Kind.DEVICE and name == "type":
        return operate(scope, "prim::type", owner)
    if owner.type.kind is Kind.TUPLE and name in owner.type.names:
        return build.item(owner, owner.type.names.index(name))
    if known := scope.context.known_member(owner.type, name):
        return known
    kind = scope.context.member_type(owner.type, name)
    return build.expression(None) if kind == types.NONE else tree.GetAttr(owner, name, kind)


Index = Expr | tuple[Expr, Expr, Expr] | None  # a value, a slice, or `...`


def subscript(scope: Scope, owner: Expr, indices: list[Index]) -> Expr:
    if owner.type.kind is Kind.TENSOR:
        return _tensor_subscript(scope, owner, indices)
    if len(indices) != 1 or (index := indices[0]) is None:
        raise Untypable("a subscript", f"{owner.type} takes one index")
    if owner.type.kind is not Kind.TUPLE:
        if isinstance(index, tuple):
            return operate(scope, "slice", owner, *index)
        return operate(scope, "__getitem__", owner, index)
    count = len(owner.type.args)
    match index:
        case Const(int(position)) if -count <= position < count:
            return build.item(owner, position % count)
        case (Const(int(start)), Const(int(end)), Const(int(step))) if step:
            return build.make_tuple(*(build.item(owner, i) for i in range(count)[start:end:step]))
        case tree.Var() if len(set(owner.type.args)) == 1:
            items = tuple(build.item(owner, position) for position in range(count))
            listed = tree.MakeList(items, types.list_of(items[0].type))
            return operate(scope, "__getitem__", listed, index)
    raise Untypable("a subscript", f"it is no position in {owner.type}")


def _tensor_subscript(scope: Scope, tensor: Expr, indices: list[Index]) -> Expr:
    dim = 0
    for position, index in enumerate(indices):
        if index is None:
            rest = indices[position + 1 :]
            dim = -sum(isinstance(x, tuple) or not build.is_none(x) for x in rest)
            continue
        tensor, axis = scope.atom(tensor), build.expression(dim)
        if isinstance(index, tuple):
            if [build.literal(part) for part in index] != [0, END, 1]:
                tensor = operate(scope, "slice", tensor, axis, *index)
            dim += 1
        elif build.is_none(index):
            counts_back = None in indices[:position]
            tensor = operate(scope, "unsqueeze", tensor, build.expression(dim - counts_back))
            dim += not counts_back
        elif index.type.kind is Kind.TENSOR and len(indices) == 1:
            listed = tree.MakeList((index,), types.list_of(types.optional(types.TENSOR)))
            tensor = operate(scope, "index", tensor, listed)
        else:
            tensor = operate(scope, "select", tensor, axis, index)
            dim += dim < 0
    return tensor
