"""Follows the `__setstate__` of a quantized layer, which only copies settings and packs weights."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

from modelconv.model import Instance
from modelconv.readers.packed import objects
from modelconv.readers.packed.saved_code import member, operator

_MAX_STEPS = 20_000
_MAX_ITEMS = 1000


class _Unfollowable(Exception):
    """The method does more than that."""


def members_built(methods: Mapping[str, ast.FunctionDef], state: object) -> dict[str, Any] | None:
    """What the method assigns, with descriptions for the packed weights, or else None."""
    follower = _Follower(methods)
    try:
        follower.run(methods["__setstate__"], [state])
    except (_Unfollowable, LookupError, TypeError, ValueError, RecursionError):
        return None
    return follower.members


class _Follower:
    def __init__(self, methods: Mapping[str, ast.FunctionDef]) -> None:
        self.members: dict[str, Any] = {}
        self._methods = methods
        self._steps = 0

    def run(self, method: ast.FunctionDef, operands: list[Any]) -> None:
        names = (argument.arg for argument in method.args.args[1:])
        self._block(method.body, dict(zip(names, operands, strict=True)))

    def _block(self, block: list[ast.stmt], variables: dict[str, Any]) -> None:
        for node in block:
            match node:
                case ast.Assign([target], value):
                    self._assign(target, self._value(value, variables), variables)
                case ast.If(test, body, orelse):
                    self._block(body if self._value(test, variables) else orelse, variables)
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [count]), body):
                    for index in range(self._value(count, variables)):
                        self._step()
                        variables[name] = index
                        self._block(body, variables)
                case ast.Expr(value):
                    self._value(value, variables)
                case ast.Pass():
                    pass
                case ast.Return(ast.Constant(None)) if node is block[-1] and node.col_offset <= 4:
                    pass
                case _:
                    raise _Unfollowable

    def _assign(self, target: ast.expr, value: Any, variables: dict[str, Any]) -> None:
        if isinstance(target, ast.Name):
            variables[target.id] = value
        elif isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item, variables)
        elif name := member(target):
            self.members[name] = value
        else:
            raise _Unfollowable

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise _Unfollowable

    def _value(self, node: ast.expr, variables: dict[str, Any]) -> Any:
        def values(nodes: list[ast.expr]) -> list[Any]:
            return [self._value(each, variables) for each in nodes]

        self._step()
        match node:
            case _ if name := member(node):
                return self.members[name]
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return variables[name]
            case ast.List(items):
                return values(items)
            case ast.Subscript(owner, index):
                return self._value(owner, variables)[self._value(index, variables)]
            case ast.Call(ast.Name("annotate" | "unchecked_cast"), [_, value]):
                return self._value(value, variables)
            case ast.Call(function, operands, []) if name := member(function):
                return self.run(self._methods[name], values(operands))
            case ast.Call(_, operands, []):
                return _operation(operator(node), values(operands))
        raise _Unfollowable


def _operation(name: str, operands: list[Any]) -> Any:
    match name, operands:
        case "eq", [int() | str() as left, right]:
            return left == right
        case "len", [list(items)]:
            return len(items)
        case "append", [list(items), item] if objects.is_packed(item) and len(items) < _MAX_ITEMS:
            return items.append(item)
    return _packed(name.removeprefix("quantized::"), operands)


def _packed(name: str, operands: list[Any]) -> Instance:
    if name in ("linear_prepack", "fbgemm_linear_prepack", "linear_prepack_fp16"):
        return objects.linear(*operands, half=name.endswith("fp16"))
    if name == "fbgemm_conv_prepack":
        return objects.conv(operands[0], None, *operands[1:])
    if re.fullmatch(r"conv([123]d)?_prepack", name):
        return objects.conv(*operands)
    if re.fullmatch(r"conv_transpose[123]d_prepack", name):
        weight, bias, stride, padding, output_padding, dilation, groups = operands
        return objects.conv(weight, bias, stride, padding, dilation, groups, output_padding)
    if name == "embedding_bag_prepack":
        return objects.embedding(*operands)
    raise _Unfollowable
