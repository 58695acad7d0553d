"""Names the sizes with which attention splits its projections into heads."""

from __future__ import annotations

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Call, Expr, Function, Var
from modelconv.script.operators import build

_NAMES = ("batch", "length", "heads", "head_size")


def name_sizes(function: Function, effects: Effects) -> Function:
    """Name the sizes in `q.view(q.size(0), q.size(1), 12, 64)` once for all projections of `x`."""
    plan = effects.plan
    projections: dict[Expr, tuple[Var, object]] = {}
    groups: dict[tuple[Expr, ...], list[int]] = {}
    for index, statement in enumerate(function.body):
        match statement:
            case Assign(target, syntax.LayerCall(owner, _, [Var() as given])):
                layer = plan.nodes[owner.type.names].layer
                if layer is not None and layer.name == "Linear" and layer["in_features"] != 1:
                    projections[target] = given, layer["out_features"]
            case Assign(_, Call() as call) if sizes := _split(call, projections):
                groups.setdefault(sizes, []).append(index)
    groups = {sizes: places for sizes, places in groups.items() if len(places) > 1}
    if len(groups) != 1 or effects.shapes_change or max(syntax.definitions(function).values()) > 1:
        return function
    ((sizes, places),) = groups.items()
    names = tuple(plan.temporary(types.INT, name) for name in _NAMES)
    shape = tree.MakeList(names, types.list_of(types.INT))
    views = {index: walk.expressions(function.body[index])[0] for index in places}
    projected = {walk.children(view)[0] for view in views.values()}
    made = {x.target: x for x in function.body if isinstance(x, Assign) and x.target in projected}
    start = function.body.index(next(iter(made.values())))
    if effects.of_block(function.body[start : places[-1]]) is Effect.WRITES:
        return function
    uses = walk.reads(function.body)
    if any(uses[variable.name] != 3 for variable in made):
        return function
    body = [*function.body[:start]]
    body += (tree.Unpack(names[n : n + 2], build.make_tuple(*sizes[n : n + 2])) for n in (0, 2))
    for index, statement in enumerate(function.body[start:], start):
        match statement:
            case Assign(target, Call(_, [Var() as source, _]) as view) if index in views:
                body.append(Assign(target, replace(view, operands=(made[source].value, shape))))
            case Assign(target) if target in made:
                pass
            case _:
                body.append(statement)
    return function.having(tuple(body))


def _split(call: Call, projections: dict[Expr, tuple[Var, object]]) -> tuple[Expr, ...]:
    """The four sizes in terms of the projection's input, if the call splits it into heads."""
    if not syntax.calls(call, "view", "reshape") or not isinstance(call["self"], Var):
        return ()
    shape = call.operands[1]
    if call["self"] not in projections or not isinstance(shape, tree.MakeList):
        return ()
    given, features = projections[call["self"]]
    match [*shape.items[:2], *map(syntax.constant, shape.items[2:])]:
        case [Call() as batch, Call() as length, int(heads), int(size)] if heads * size == features:
            measured = [(syntax.operator(x), *walk.children(x)) for x in (batch, length)]
            if measured == [("size", call["self"], tree.Const(n, types.INT)) for n in (0, 1)]:
                leading = (each.giving(self=given) for each in (batch, length))
                return (*leading, *shape.items[2:]) if features != 1 else ()
    return ()
