"""Checks the scripted code of torch.nn's recurrent layers and cells against today's."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import PACKED_SEQUENCE, Layer, Node, Plan
from modelconv.decompiler.recover import recurrent
from modelconv.decompiler.recover.unfolding import INPUT, Way, sketch, ways
from modelconv.decompiler.recover.weighted import NoMatchError, require
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function, Var
from modelconv.script.ir.types import Kind, Type, required

NAMES = {name for name, _ in recurrent.OPERATORS.values()}


def layers(plan: Plan, node: Node, function: Function) -> Iterator[tuple[Way, Layer]]:
    """The layer of each way, with and without a state. A trace has no optional state."""
    kinds = [parameter.variable.type for parameter in function.parameters]
    require(len(kinds) == 2 and kinds[1].kind is Kind.OPTIONAL)
    require(syntax.constant(function.parameters[1].default) is None)
    h, c = (Var(name, types.TENSOR) for name in "hc")
    state = h if required(kinds[1]) == types.TENSOR else tree.MakeTuple((h, c), required(kinds[1]))
    for given, hx in product(_inputs(plan, kinds[0]), (syntax.NONE, state)):
        found = list(ways(plan, node, function, (given, hx)))
        require(found)
        yield from ((way, _of_way(plan, node, way, given, hx)) for way in found)


def _inputs(plan: Plan, kind: Type) -> list[Expr]:
    if kind == types.TENSOR:
        return [INPUT]
    require(kind.name == PACKED_SEQUENCE and plan.has_torchs_packed_sequence)
    data, sizes, *orders = (Var(name, types.TENSOR) for name in kind.names)
    return [tree.MakeTuple((data, sizes, *rest), kind) for rest in (orders, [syntax.NONE] * 2)]


def _of_way(plan: Plan, node: Node, way: Way, given: Expr, state: Expr) -> Layer:
    found = (x for x in walk.subexpressions(way.result) if syntax.calls(x, *recurrent.OPERATORS))
    call = next(found, None)
    if call is None or any(effect is not call for effect in way.effects):
        raise NoMatchError
    use = recurrent.match(plan, call, set())
    layer = use.layer
    require(use.owner is node and layer.name == node.torch_class)
    if given != INPUT:
        layer = layer.having(batch_first=syntax.constant(node.finals.get("batch_first")))
    # The texts that the input, each part of the state, and each of their results must have.
    is_cell, is_sorted = layer.name.endswith("Cell"), "sorted_indices" in sketch(given)
    source, start, output, end = "x", "{}", "{}", "{}"
    if given != INPUT:
        source, output = "python::PackedSequence(data, batch_sizes)", sketch(given)
        output = output.replace("data", "{}")
        if is_sorted:
            start, end = (f"index_select({{}}, 1, {x}sorted_indices)" for x in ("", "un"))
    elif way.rank == (1 if is_cell else 2):
        axis = 0 if is_cell or layer["batch_first"] else 1
        source, output = f"unsqueeze(x, {axis})", f"squeeze({{}}, {axis})"
        start, end = (f"{x}squeeze({{}}, {int(not is_cell)})" for x in ("un", ""))
    require(sketch(use.operands[0]) == source)
    names = "hc" if layer.name.startswith("LSTM") else "h"
    _require_state(call, state, [start.format(name) for name in names])
    ends = [end.format(f"r[{index + (not is_cell)}]") for index in range(len(names))]
    hidden = f"({', '.join(ends)})" if len(ends) > 1 else ends[0]
    if is_cell:
        expected = [hidden, end.format("r")] if len(ends) > 1 else [end.format("r")]
    else:
        expected = [f"({output.format('r[0]')}, {hidden})"]
    require(sketch(way.result, call) in expected)
    return layer


def _require_state(call: Call, given: Expr, expected: list[str]) -> None:
    parts = syntax.items(call["hx"])
    if given == syntax.NONE:
        require(all(syntax.calls(part, "zeros") for part in parts))
    else:
        require(list(map(sketch, parts)) == expected)
