"""Typing expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TypeVar

from modelconv.script.frontend.parser import dotted, spelled, unparse
from modelconv.script.frontend.typer import operations
from modelconv.script.frontend.typer.context import Untypable
from modelconv.script.frontend.typer.operations import operate
from modelconv.script.frontend.typer.scope import (
    Bindings,
    Choice,
    Deferred,
    Inlinable,
    Scope,
    holds_list,
)
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Expr, Function
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

_BUILTINS = {
    "int": "aten::Int",
    "float": "aten::Float",
    "bool": "aten::Bool",
    "str": "aten::str",
    "complex": "aten::Complex",
    "sorted": "aten::sorted",
    "len": "aten::len",
    "list": "aten::list",
    "min": "prim::min",
    "max": "prim::max",
    "abs": "prim::abs",
}
_PRINT = tree.Schema("prim::Print", "", (), types.NONE, variadic=True)
_LITERALS = (int, float, complex, str, type(None))
_NO_VALUE = (Inlinable, Choice, Function)
_RESULT = "the result"  # a binding that no source name can equal

Inline = Callable[[Inlinable, list[Expr], dict[str, Expr]], Expr]
Compute = Callable[[], Expr]
T = TypeVar("T")


class Expressions:
    def __init__(self, scope: Scope, inline: Inline) -> None:
        self.scope = scope
        self.context = scope.context
        self._inline = inline

    def atom(self, node: ast.expr) -> Expr:
        return self.scope.atom(self.value(node))

    def condition(self, node: ast.expr) -> Expr:
        return self.scope.atom(operate(self.scope, "Bool", self.atom(node)))

    def value(self, node: ast.expr) -> Expr:
        """An atom, or one operation on atoms."""
        found = self.value_or_function(node)
        if isinstance(found, _NO_VALUE):
            raise Untypable(unparse(node)[:80], "it can only be called")
        return found

    def value_or_function(self, node: ast.expr) -> Expr | Deferred | Function:
        scope = self.scope
        if scope.inlining:
            self.context.count_statement()
        # The commonest kinds come first, since patterns are slow.
        if type(node) is ast.Name and (bound := scope.bindings.get(node.id)):
            return bound
        if type(node) is ast.Constant and isinstance(node.value, _LITERALS):
            return _literal(node.value)
        if type(node) is ast.Call:
            return self._call(node)
        if type(node) is ast.List:
            listed, kind = operations.common_type(list(map(self.atom, node.elts)), types.TENSOR)
            return tree.MakeList(listed, types.list_of(kind))
        match node:
            case ast.Attribute(owner, "name" | "value" as name) if self._is_constant(owner):
                return operations.member(scope, self.atom(owner), name)
            case ast.Name() | ast.Attribute() if parts := self._global(node):
                return self._global_value(parts)
            case ast.Attribute(owner, name):
                return operations.member(scope, self.owner(owner, spelled(name)), spelled(name))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() | complex() as value)):
                return _literal(-value)
            case ast.BinOp(real, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as part)):
                imaginary = part.imag if isinstance(sign, ast.Add) else -part.imag
                return self._complex(self.atom(real), imaginary)
            case ast.UnaryOp(sign, operand) if type(sign) in operations.SIGNS:
                return operate(scope, operations.SIGNS[type(sign)], self.atom(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return operations.binary(scope, sign, self.atom(left), self.atom(right))
            case ast.BoolOp(sign, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(sign, others)
                if isinstance(sign, ast.And):
                    return self._either(first, rest, ast.Constant(False))
                return self._either(first, ast.Constant(True), rest)
            case ast.IfExp(test, body, orelse):
                return self._either(test, body, orelse)
            case ast.Tuple(items):
                return build.make_tuple(*map(self.atom, items))
            case ast.Dict():
                return self._dict(node)
            case ast.Subscript(owner, index):
                container = self.atom(owner)
                if container.type.holds(Kind.MODULE) and container.type.kind is not Kind.TUPLE:
                    return operations.choose_module(scope, container, self.atom(index))
                return operations.subscript(scope, container, self.indices(index))
        raise Untypable(unparse(node)[:80], "saved code has no such form")

    def _complex(self, real: Expr, imaginary: float) -> Expr:
        if isinstance(value := build.literal(real), int | float):
            return build.expression(complex(value, imaginary))
        return operate(self.scope, "add", real, build.expression(complex(0, imaginary)))

    def owner(self, node: ast.expr, member: str) -> Expr:
        """What stands before a dot. 1.0.0 can give the name `self` to a tensor as well."""
        found = self.atom(node)
        module = self.scope.owner
        is_tensor = found.type.kind not in (Kind.MODULE, Kind.CLASS)
        return tree.Self(module) if is_tensor and module and dotted(node) == ["self"] else found

    def indices(self, node: ast.expr) -> list[operations.Index]:
        def part(bound: ast.expr | None, default: int) -> Expr:
            return self.atom(bound) if bound else build.expression(default)

        found: list[operations.Index] = []
        for index in node.elts if isinstance(node, ast.Tuple) else [node]:
            if isinstance(index, ast.Slice):
                bounds = part(index.lower, 0), part(index.upper, operations.END)
                found.append((*bounds, part(index.step, 1)))
            else:
                ellipsis = isinstance(index, ast.Constant) and index.value is ...
                found.append(None if ellipsis else self.atom(index))
        return found

    def _global(self, node: ast.expr) -> list[str] | None:
        parts = dotted(node)
        return parts if parts and parts[0] not in self.scope.bindings else None

    def _is_constant(self, node: ast.expr) -> bool:
        parts = self._global(node)
        return parts is not None and isinstance(self.context.global_value(parts), tree.Const)

    def _global_value(self, parts: list[str]) -> Expr | Inlinable | Function:
        if parts in (["inf"], ["nan"]):
            return build.expression(float(parts[0]))
        found = self.context.global_value(parts)
        if found is None:
            raise Untypable(".".join(parts), "it is not defined here")
        return Inlinable(found, Bindings()) if isinstance(found, ast.FunctionDef) else found

    def _either(self, test: ast.expr, then: ast.expr, orelse: ast.expr) -> Expr:
        return self._one_of(
            self.condition(test), lambda: self.atom(then), lambda: self.atom(orelse)
        )

    def _one_of(self, condition: Expr, then: Compute, orelse: Compute) -> Expr:
        def giving(compute: Compute) -> Callable[[], None]:
            return lambda: self.scope.bindings.update({_RESULT: self.scope.atom(compute())})

        self.scope.choose(condition, giving(then), giving(orelse))
        result = self.scope.bindings.pop(_RESULT, None)
        if result is None or isinstance(result, Deferred):
            raise Untypable("a conditional expression", "its branches differ in type")
        return result

    def _dict(self, node: ast.Dict) -> Expr:
        pairs = [
            (self.atom(key), self.atom(value))
            for key, value in zip(node.keys, node.values, strict=True)
            if key
        ]
        keys, key_type = operations.common_type([key for key, _ in pairs], types.STR)
        values, value_type = operations.common_type([value for _, value in pairs], types.TENSOR)
        return tree.MakeDict(keys, values, types.dict_of(key_type, value_type))

    def _special_form(self, parts: list[str], arguments: list[ast.expr]) -> Expr | None:
        """A call whose arguments are not all values."""
        scope, annotation = self.scope, self.context.annotation
        match parts, arguments:
            case ["annotate"], [kind, value]:
                return operations.annotate(scope, self.value(value), annotation(kind))
            case ["unchecked_cast"], [kind, value]:
                return operations.narrowed(scope, self.atom(value), annotation(kind))
            case ["isinstance"], [value, kinds]:
                found = self.atom(value)
                listed = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
                tested = (x for kind in listed for x in self._tested_types(kind, found.type))
                return operations.type_test(found, types.union(*tested))
            case ["uninitialized"], [kind]:
                return tree.Uninitialized(annotation(kind))
            case ["getattr"], [owner, ast.Constant(str(member))]:
                return operations.member(scope, self.owner(owner, member), member)
            case ["fork" | "awaitable"], [function, *operands]:
                self.context.note_fork()
                return self._call(ast.Call(function, operands, []))
            case [*name, "__new__"], [_]:
                made = self.context.named_type(".".join(name))
                if made.kind is not Kind.CLASS:
                    raise Untypable(made.name, "it is no script class")
                return tree.NewObject(made)
        return None

    def _tested_types(self, node: ast.expr, given: types.Type) -> list[types.Type]:
        """`list` and `tuple` stand for those of any items."""
        tested = self.context.annotation(node)
        if tested not in (types.ANY_LIST, types.ANY_TUPLE):
            return [tested]
        return [x for x in types.alternatives(given) if x.kind is tested.kind] or [tested]

    def _call(self, node: ast.Call) -> Expr:
        scope, parts = self.scope, self._global(node.func)
        is_operator = parts and parts[0] == "torch" and parts[-1] != "__new__"
        if parts and not is_operator and (special := self._special_form(parts, node.args)):
            return special
        if isinstance(node.func, ast.Attribute) and not parts:
            name = spelled(node.func.attr)
            holder = node.func.value
            is_deferred = isinstance(holder, ast.Subscript) or (
                isinstance(holder, ast.Name) and isinstance(scope.bindings.get(holder.id), Choice)
            )
            found = self.value_or_function(holder) if is_deferred else self.owner(holder, name)
            return self._method_of(found, name, *self._operands(node))
        operands, keywords = self._operands(node)
        if parts == ["print"]:
            return tree.Call(_PRINT, tuple(operands), types.NONE)
        if parts and (
            operator := _BUILTINS.get(".".join(parts)) or self.context.operator_name(parts)
        ):
            return operate(scope, operator, *operands, keywords=keywords)
        if parts and self.context.global_value(parts) is None:
            return self._named_tuple(".".join(parts), operands)
        match self.value_or_function(node.func):
            case Inlinable() as function:
                return self._inline(function, operands, keywords)
            case Function() as helper:
                given = self._arguments(helper, operands, keywords)
                return tree.HelperCall(helper.name, given, helper.returns)
            case module:
                return self._method_of(module, "forward", operands, keywords)

    def _method_of(
        self,
        owner: Expr | Deferred | Function,
        name: str,
        operands: list[Expr],
        keywords: dict[str, Expr],
    ) -> Expr:
        """A call of a method, with a branch for each owner that the run may select."""
        if isinstance(owner, Inlinable | Function):
            raise Untypable(name, "a function has no such method")
        if isinstance(owner, Choice):
            options = list(owner.options)
        elif (owner := self.scope.atom(owner)).type.kind is Kind.UNION:
            options = [
                (operations.type_test(owner, x), tree.Cast(owner, x)) for x in owner.type.args
            ]
        else:
            return self._method(owner, name, operands, keywords)

        def call_from(index: int, result: types.Type) -> Expr:
            if index == len(options):
                self.scope.emit(tree.Raise(build.expression("there is no such module"), "KeyError"))
                return tree.Uninitialized(result)
            condition, chosen = options[index]
            called: list[Expr] = []

            def call() -> Expr:
                called.append(self._method(chosen, name, operands, keywords))
                return called[0]

            return self._one_of(
                condition, call, lambda: call_from(index + 1, called[0].type if called else result)
            )

        return call_from(0, types.NONE)

    def _operands(self, node: ast.Call) -> tuple[list[Expr], dict[str, Expr]]:
        operands = [self.atom(operand) for operand in node.args]
        return operands, {spelled(item.arg or ""): self.atom(item.value) for item in node.keywords}

    def _named_tuple(self, name: str, operands: list[Expr]) -> Expr:
        kind = self.context.named_type(name)
        if kind.kind is not Kind.TUPLE:
            raise Untypable(name, "it cannot be called")
        return self.scope.fit(build.make_tuple(*operands), kind, name)

    def _method(
        self, owner: Expr, name: str, operands: list[Expr], keywords: dict[str, Expr]
    ) -> Expr:
        if (owner.type.kind, name) == (Kind.TENSOR, "tolist"):
            return tree.ToList(owner, types.ANY)
        if owner.type.kind not in (Kind.MODULE, Kind.CLASS):
            return operate(self.scope, f"aten::{name}", owner, *operands, keywords=keywords)
        method = self.context.method(owner.type, name)
        if isinstance(method, ast.FunctionDef):
            return self._inline(Inlinable(method, Bindings()), [owner, *operands], keywords)
        given = self._arguments(method, operands, keywords)
        if any(map(holds_list, given)):
            self.scope.list_is_written()
        return tree.MethodCall(owner, name, given, method.returns)

    def _arguments(
        self, function: Function, operands: list[Expr], keywords: dict[str, Expr]
    ) -> tuple[Expr, ...]:
        names = [parameter.variable.name for parameter in function.parameters]
        defaults = {p.variable.name: p.default for p in function.parameters if p.default}
        given = in_order(function.name, names, operands, defaults | keywords)
        return tuple(
            self.scope.fit(operand, parameter.variable.type, f"an argument of {function.name}")
            for operand, parameter in zip(given, function.parameters, strict=True)
        )


def in_order(function: str, names: list[str], operands: list[T], named: dict[str, T]) -> list[T]:
    """One operand for each parameter."""
    rest = names[len(operands) :]
    if len(operands) > len(names) or not set(rest) <= set(named) <= set(names):
        raise Untypable(function, "it is called with other arguments than it takes")
    return operands + [named[name] for name in rest]


def _literal(value: tree.Literal) -> Expr:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Untypable("an integer", "it does not fit 64 bits")
    return build.expression(value)
