"""The free functions of an archive. Each is typed once, for all that its callers give it.

A parameter to which every caller gives the same None, truth value or text is left out, with the
branches that it rules out. One that is always given a narrower type has that type.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Container, Sequence
from dataclasses import replace

from modelconv.script.frontend.typer.context import Context, Given, Untypable
from modelconv.script.frontend.typer.statements import type_free_function
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Const, Expr, Function, FunctionCall, Program
from modelconv.script.ir.types import ENUM_KINDS, Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.overloads import coerce

# Constant arguments decide most branches of torch's own, which leaves the plain call of a layer.
_PASTED = re.compile(r"__torch__\.(torch|modelconv\.helpers)\.")
_PLAIN_NAME = re.compile(r"__torch__(\.(?!__[a-z])[A-Za-z_]\w{0,99})+", re.ASCII)
_FOLDED = (Kind.BOOL, Kind.STR, Kind.ENUM)
_NARROWED = (Kind.OPTIONAL, Kind.UNION, Kind.ANY, Kind.NUMBER)


class MustPaste(Exception):
    """The code has to be compiled again with these functions pasted; with all, if none is named."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Library:
    def __init__(self, context: Context, pasted: Container[str] | None) -> None:
        self._context = context
        self._pasted = pasted
        self._kept: dict[str, tuple[Given, Function]] = {}
        # None for one that is to be pasted.
        self._typed: dict[tuple[str, Given], Function | None] = {}
        self._list_writers: set[str] = set()
        self._in_progress: list[str] = []
        self._choices: dict[str, set[str]] = {}

    def call(
        self, name: str, definition: ast.FunctionDef, operands: Sequence[Expr]
    ) -> FunctionCall | None:
        """None where the function is to be pasted. `operands` fit the declared types."""
        is_plain = _PLAIN_NAME.fullmatch(name) and not any(map(keyword.iskeyword, name.split(".")))
        if not is_plain or self._pasted is None or name in self._pasted:
            return None
        if _PASTED.match(name) and not _has_open_mode(definition, operands):
            return None
        if name in self._in_progress or any(map(_ties_to_caller, _inside(operands))):
            return None
        parameters = definition.args.args
        annotations = [x for x in (*(x.annotation for x in parameters), definition.returns) if x]
        *declared, returns = map(self._context.annotation, annotations or [ast.Constant(None)])
        kinds = (returns, *declared, *(operand.type for operand in operands))
        if len(declared) != len(parameters) or any(kind.holds(Kind.MODULE) for kind in kinds):
            return None
        if name not in self._choices:
            self._choices[name] = _choices(definition)
        given = tuple(
            map(_known, operands, declared, (x.arg in self._choices[name] for x in parameters))
        )
        # One that comes to a mere value for this caller decides branches there.
        if name in self._kept and given != self._kept[name][0]:
            if _is_small(definition) and not self._type(name, definition, given):
                return None
            given = tuple(map(_shared, given, self._kept[name][0], declared))
        if (function := self._type(name, definition, given)) is None:
            return None
        self._kept[name] = given, function
        writes = name in self._list_writers
        owner = tree.Self(types.LIBRARY)
        return FunctionCall(owner, name, tuple(operands), function.returns, writes=writes)

    def _type(self, name: str, definition: ast.FunctionDef, given: Given) -> Function | None:
        if (name, given) not in self._typed:
            self._in_progress.append(name)
            try:
                function, writes_lists = type_free_function(definition, self._context, given)
            except Untypable:
                raise MustPaste(name) from None
            self._in_progress.pop()
            nodes, statements = walk.all_expressions(function.body), walk.statements(function.body)
            is_fit = len(statements) > 1 and not any(map(_ties_to_caller, (*nodes, *statements)))
            takes_lists = any(
                x.variable.type.holds(Kind.LIST, Kind.ANY) for x in function.parameters
            )
            writes_lists |= any(map(_may_keep_a_list, (*nodes, *statements)))
            if is_fit and takes_lists and writes_lists:
                # Earlier callers must have kept their lists apart.
                is_fit = name in self._list_writers or name not in self._kept
                self._list_writers.update([name] * is_fit)
            self._typed[name, given] = replace(function, name=name) if is_fit else None
        return self._typed[name, given]

    @property
    def has_functions(self) -> bool:
        return bool(self._kept)

    def linked(self, program: Program) -> Program:
        """The program with its functions, and each call with the operands that are left."""
        if not self._kept:
            return program

        def relinked(node: Expr) -> Expr:
            if not isinstance(node, FunctionCall):
                return node
            pairs = zip(node.operands, self._kept[node.name][0], strict=True)
            left = (coerce(_uncast(x, kind), kind) for x, kind in pairs if isinstance(kind, Type))
            return replace(node, operands=tuple(left))

        functions = {name: function for name, (_, function) in self._kept.items()}
        program = walk.map_functions(
            replace(program, functions=functions), lambda _, x: walk.rewrite_calls(x, relinked)
        )
        return walk.without_uncalled(program)


def _choices(definition: ast.FunctionDef) -> set[str]:
    """The parameters whose number stands for a case, as a dtype's does."""
    found = {x.arg for x in definition.args.args if "dtype" in x.arg}
    for test in (x.test for x in definition.body if isinstance(x, ast.If)):
        match test:
            case ast.Call(ast.Attribute(_, "eq"), [ast.Name(name), ast.Constant()]):
                found.add(name)
    return found


def _has_open_mode(definition: ast.FunctionDef, operands: Sequence[Expr]) -> bool:
    """Whether it is one of torch's resamplers, which has a branch for each mode."""
    pairs = zip(definition.args.args, operands, strict=True)
    is_open = any(x.arg.endswith("mode") and not isinstance(y, Const) for x, y in pairs)
    return is_open and definition.name in ("interpolate", "grid_sample")


def _is_small(definition: ast.FunctionDef) -> bool:
    return (definition.end_lineno or 0) - definition.lineno < 20


def _inside(operands: Sequence[Expr]) -> list[Expr]:
    return [node for operand in operands for node in walk.subexpressions(operand)]


def _may_keep_a_list(node: Expr | tree.Statement) -> bool:
    is_stored = isinstance(node, tree.MethodCall | tree.SetAttr)
    return node.writes if isinstance(node, FunctionCall) else is_stored


def _ties_to_caller(node: Expr | tree.Statement) -> bool:
    """Constants and devices follow their module, and calls were merged across a `with`."""
    if isinstance(node, tree.Call):
        return node.schema.name == "aten::cuda"
    is_device = isinstance(node, Const) and node.type == types.DEVICE
    return is_device or isinstance(node, tree.TensorConstant | tree.With)


def _uncast(operand: Expr, wanted: Type) -> Expr:
    """A dtype as itself, where it was to be passed as its code."""
    is_coded = _coded(operand) and types.required(wanted).kind in ENUM_KINDS
    return walk.children(operand)[0] if is_coded else operand


def _coded(operand: Expr) -> Type | None:
    is_cast = isinstance(operand, tree.Cast) and types.required(operand.type) == types.INT
    inner = walk.children(operand)[0].type if is_cast else None
    return inner if inner and types.required(inner).kind in ENUM_KINDS else None


def _known(operand: Expr, declared: Type, is_choice: bool) -> Const | Type:
    """What one caller gives."""
    if build.is_none(operand):
        return Const(None, types.NONE if declared.kind is Kind.ANY else types.optional(declared))
    is_code = is_choice and operand.type.kind is Kind.INT
    if isinstance(operand, Const) and (operand.type.kind in _FOLDED or is_code):
        return operand
    return _coded(operand) or (operand.type if declared.kind in _NARROWED else declared)


def _shared(left: Const | Type, right: Const | Type, declared: Type) -> Const | Type:
    """What holds for two callers."""
    if left == right:
        return left
    given = [x for x in (left, right) if not (isinstance(x, Const) and x.value is None)]
    kinds = [x.type if isinstance(x, Const) else x for x in given]
    if len({types.required(kind) for kind in kinds}) != 1:
        return declared
    is_required = len(kinds) == 2 and all(kind == types.required(kind) for kind in kinds)
    return kinds[0] if is_required else types.optional(kinds[0])
