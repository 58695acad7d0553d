"""The operators of other libraries: those that we restate, and those that the user admits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from modelconv.model import Model
from modelconv.script.ir.tree import Call, Expr, Schema
from modelconv.script.operators import build, refused
from modelconv.script.operators.overloads import resolve
from modelconv.script.operators.schemas import OLD, parse_schema

_OUT = "Tensor(a!)? out"
_GIVES = dict.fromkeys(("sum", "mean", "mul"), "Tensor") | dict.fromkeys(
    ("min", "max"), "(Tensor, Tensor)"
)
_SCATTER = {
    f"torch_scatter::{family.format(way)}": f"(Tensor src, Tensor index, {rest}) -> {gives}"
    for family, rest in (
        ("scatter_{}", f"int dim, {_OUT}, int? size"),
        ("segment_{}_coo", f"{_OUT}, int? size"),
        ("segment_{}_csr", _OUT),
    )
    for way, gives in _GIVES.items()
    if way != "mul" or family == "scatter_{}"
} | {
    f"torch_scatter::gather_{form}": f"(Tensor src, Tensor index, {_OUT}) -> Tensor"
    for form in ("coo", "csr")
}


def is_restated(name: str) -> bool:
    return name in _SCATTER


def refusal(name: str, model: Model) -> str | None:
    """Why this model's code may not call the operator, or None if it may."""
    if _schemas(name, model):
        return None
    if _is_admitted(name, model):
        return "it is allowed, but not registered: import its library first (--import MODULE)"
    return refused.refusal(name, model.releases or OLD)


def call(
    name: str, model: Model, operands: Sequence[Expr], keywords: Mapping[str, Expr]
) -> Call | None:
    """The call, if the operator is another library's."""
    if not (schemas := _schemas(name, model)):
        return None
    if (found := resolve(schemas, operands, keywords)) is None:
        given = build.spell_types(operands, keywords)
        raise build.Unexpressible(f"its library's schema does not take {given}")
    # They are marked old only to take what TorchScript converted. No rule is about them.
    return replace(found, schema=replace(found.schema, old=False))


def _is_admitted(name: str, model: Model) -> bool:
    namespace = name.partition("::")[0]
    return namespace in model.library_schemas and not refused.is_torchs(namespace)


def _schemas(name: str, model: Model) -> tuple[Schema, ...]:
    if name in _SCATTER:
        return (parse_schema(name + _SCATTER[name], old=True),)
    if not _is_admitted(name, model):
        return ()
    return _registered(name, model.library_schemas[name.partition("::")[0]])


@lru_cache(maxsize=256)
def _registered(name: str, texts: tuple[str, ...]) -> tuple[Schema, ...]:
    found = []
    for text in texts:
        if text.startswith((f"{name}(", f"{name}.")):
            with suppress(ValueError, SyntaxError):  # a default that is no literal
                found.append(_opaque(parse_schema(text)))
    return tuple(found)


def _opaque(schema: Schema) -> Schema:
    """Passes must read nothing into its names, and few libraries mark what they write to."""
    arguments = tuple(
        replace(x, name=x.name if x.keyword_only else f"_{index}", mutated=False)
        for index, x in enumerate(schema.arguments)
    )
    return replace(schema, arguments=arguments, old=True, foreign=True)
