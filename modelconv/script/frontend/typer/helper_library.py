"""The helpers of `helpers/`, typed on first use."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from modelconv.model import DType
from modelconv.script.frontend import allow_list
from modelconv.script.frontend.typer.context import Context
from modelconv.script.frontend.typer.statements import type_function
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Const, Expr, Function, Helper, HelperCall
from modelconv.script.operators import build
from modelconv.script.operators.overloads import coerce, fits

_DEFINITION = re.compile(r"^def (\w+)\(.*?(?=\n\n\n|\n*\Z)", re.MULTILINE | re.DOTALL)
_VALUES: dict[str, Expr] = {f"torch.{dtype.name}": build.expression(dtype) for dtype in DType} | {
    "math.inf": build.expression(math.inf),
    "math.nan": build.expression(math.nan),
    "math.pi": build.expression(math.pi),
    "torch.contiguous_format": Const(0, types.MEMORY_FORMAT),
    **{
        f"torch.{x}": Const(code, types.LAYOUT)
        for code, x in types.ENUMS[types.Kind.LAYOUT].items()
    },
}


@cache
def _sources() -> dict[str, str]:
    files = sorted((Path(__file__).parents[2] / "helpers").glob("*.py"))
    return {
        match[1]: match[0] for file in files for match in _DEFINITION.finditer(file.read_text())
    }


def helper_names() -> list[str]:
    return list(_sources())


class _HelperContext(Context):
    def operator(self, name: str, operands: Sequence[Expr], keywords: Mapping[str, Expr]) -> Call:
        try:
            return build.today(name, *operands, **keywords)
        except build.Unexpressible:  # a helper tests an Optional before it uses it
            present = [coerce(operand, types.required(operand.type)) for operand in operands]
            return build.today(name, *present, **keywords)

    def operator_name(self, parts: list[str]) -> str | None:
        match parts:
            case ["F" | "math", name]:
                return f"aten::{name}"
            case ["torch", "linalg" | "fft" as family, name]:
                return f"aten::{family}_{name}"
        return allow_list.operator_name(parts)

    def global_value(self, parts: list[str]) -> Expr | Function | None:
        name = ".".join(parts)
        return helper(name).function if name in _sources() else _VALUES.get(name)


@cache
def helper(name: str) -> Helper:
    source = _sources()[name]
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return Helper(type_function(definition, _HelperContext(), None), source + "\n")


def call_helper(name: str, operands: Sequence[Expr]) -> HelperCall:
    function = helper(name).function
    wanted = [parameter.variable.type for parameter in function.parameters]
    if not all(map(fits, operands, wanted)):
        raise build.Unexpressible(f"it is not handled for {build.spell_types(operands, {})}")
    return HelperCall(name, tuple(map(coerce, operands, wanted)), function.returns)


def helpers_of(functions: Iterable[Function]) -> dict[str, Helper]:
    """The helpers that these functions need, each after those that it calls."""
    found: dict[str, Helper] = {}
    for function in functions:
        for node in walk.all_expressions(function.body):
            if isinstance(node, tree.HelperCall) and node.name not in found:
                found |= helpers_of([helper(node.name).function])
                found[node.name] = helper(node.name)
    return found
