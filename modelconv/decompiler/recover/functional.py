"""Calls today's `F.interpolate` and `F.grid_sample` in place of the file's copies.

A copy is still a function only where its mode is chosen at run time. For each choice that it takes,
it must make the call that today's makes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover.terms import Situation, Term, Terms, term
from modelconv.decompiler.recover.weighted import NoMatchError, require
from modelconv.script.evaluate.machine import RaisedError
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Expr, Function
from modelconv.script.operators import build

_INPUT, _GRID = Term("input"), Term("grid")
_SAMPLINGS, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "lanczos": 4, "trilinear": 5}
_Choices = Mapping[str, Sequence[Any]]


def _interpolate(rank: int, mode: str, align_corners: bool | None, antialias: bool) -> Term | None:
    size, dims = [2] * (rank - 2), f"{rank - 2}d"
    if mode in _RANKS:
        name = f"_upsample_{mode}{dims}_aa" if antialias else f"upsample_{mode}{dims}"
        return term(name, _INPUT, size, align_corners) if rank == _RANKS[mode] else None
    names = {"nearest": "upsample_nearest", "area": "adaptive_avg_pool"}
    name = names.get(mode, "_upsample_nearest_exact")
    is_taken = align_corners is None and not antialias
    return term(f"{name}{dims}", _INPUT, size) if is_taken else None


def _grid_sample(rank: int, mode: str, padding_mode: str, align_corners: bool | None) -> Term:
    codes = _SAMPLINGS.index(mode), _PADDINGS.index(padding_mode)
    return term("grid_sampler", _INPUT, _GRID, *codes, align_corners)


# What today's computes, its leading parameters, and the values of the others, defaults first.
_TODAYS: dict[str, tuple[Callable[..., Term | None], list[str], _Choices]] = {
    "interpolate": (
        _interpolate,
        ["input", "size"],
        {
            "mode": ("nearest", "nearest-exact", "area", *_RANKS),
            "align_corners": (None, False, True),
            "antialias": (False, True),
        },
    ),
    "grid_sample": (
        _grid_sample,
        ["input", "grid"],
        {"mode": _SAMPLINGS, "padding_mode": _PADDINGS, "align_corners": (False, True, None)},
    ),
}


def call_todays(plan: Plan) -> None:
    found: dict[str, tuple[Function, Mapping[str, Any]]] = {}
    for name, function in list(plan.library.items()):
        if name.startswith("__torch__.torch.nn.functional.") and _short(name) in _TODAYS:
            with suppress(NoMatchError, StopIteration):
                found[name] = function, next(_left_out(plan, function))
                del plan.library[name]

    def todays(call: Expr) -> Expr:
        if not isinstance(call, tree.FunctionCall) or call.name not in found:
            return call
        function, fixed = found[call.name]
        given = dict(
            zip((x.variable.name for x in function.parameters), call.operands, strict=True)
        )
        given |= {name: build.expression(value) for name, value in fixed.items()}
        return syntax.make_call(f"python::F.{_short(call.name)}", call.type, **given)

    if found:
        plan.rewrite_expressions(todays)


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _each(choices: _Choices) -> Iterator[dict[str, Any]]:
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def _left_out(plan: Plan, function: Function) -> Iterator[Mapping[str, Any]]:
    """The values with which it is today's, for the parameters that its callers had decided."""
    compute, first, choices = _TODAYS[_short(function.name)]
    kinds = {x.variable.name: x.variable.type for x in function.parameters}
    require(list(kinds)[:2] == first and kinds.keys() <= {*first, *choices})
    require(kinds[first[1]] in (types.TENSOR, types.list_of(types.INT)))
    own = {
        name: [x for x in choices[name] if x is not None or kinds[name] != types.BOOL]
        for name in list(kinds)[2:]
    }
    results = []
    for rank, given in product((3, 4, 5), _each(own)):
        second = _GRID if "grid" in first else [2] * (rank - 2)
        with suppress(RaisedError):
            terms = Terms(plan, plan.root, Situation(rank=rank), ())
            results.append((rank, given, terms.run(function, [_INPUT, second, *given.values()])))
    for fixed in _each({name: values for name, values in choices.items() if name not in own}):
        if results and all(compute(rank, **given, **fixed) == x for rank, given, x in results):
            yield {name: x for name, x in fixed.items() if x or name == "align_corners"}
