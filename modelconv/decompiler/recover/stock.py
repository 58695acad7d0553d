"""Puts today's layer in place of a saved class of torch.nn, where the saved code means the same.

The class's name only says where to look. Every way through its code must make the layer's call.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Plan, option
from modelconv.decompiler.recover import containers, stateless, stock_recurrent, weighted
from modelconv.decompiler.recover.unfolding import INPUT, Way, sketch, ways
from modelconv.decompiler.recover.weighted import BATCH_NORMS, COUNTER, NoMatchError, require
from modelconv.decompiler.syntax import LayerCall
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Statement

Reach = tree.MethodCall | tree.GetAttr | tree.SetAttr
_FORWARD = re.compile(r"forward\d*|forward__[01]")
_AVERAGE = f"div(1.0, Float(.{COUNTER!r}))"
# The rank at which each of these adds a batch axis for its call.
_UNBATCHED = {
    "InstanceNorm1d": {2},
    "InstanceNorm2d": {3},
    "InstanceNorm3d": {4},
    "Dropout1d": {1, 2, 4, 5, 6},
    "Dropout3d": {1, 2, 3, 4, 6},
}


def recognize(plan: Plan) -> None:
    candidates = list(filter(_is_candidate, plan.nodes.values()))
    if not candidates:
        return
    uses, accepted = uses_from_outside(plan, candidates), set()
    known: dict[Hashable, Layer | None] = {}
    for node in candidates:
        called = frozenset(x.name for x, _ in uses[node] if isinstance(x, tree.MethodCall))
        if (key := (*class_of(node), called)) not in known:
            known[key] = None
            with suppress(NoMatchError):
                known[key] = _layer(plan, node, called)
        if (layer := known[key]) and all(_fits(use, node, layer) for use, _ in uses[node]):
            accepted.add(node.path)
            node.become(layer)

    def redirect(expr: Expr) -> Expr:
        if not isinstance(expr, tree.MethodCall) or syntax.path_of(expr.owner) not in accepted:
            return expr
        operands = expr.operands[:1] if _gives_only_input(expr) else expr.operands
        return LayerCall(expr.owner, "forward", operands, expr.type)

    plan.rewrite_expressions(redirect, tree.Self)


def _is_candidate(node: Node) -> bool:
    is_layer = node.torch_class and node.torch_class not in containers.NAMES
    return bool(is_layer and node.methods and not (node.children or node.hooks or node.layer))


def uses_from_outside(plan: Plan, nodes: list[Node]) -> dict[Node, list[tuple[Reach, Statement]]]:
    """Where other code reaches into each of these modules, or into one below it."""
    owners = {inner.path: node for node in nodes for inner in node.walk()}
    own = {id(inner.methods) for node in nodes for inner in node.walk()}
    functions = (x for each in plan.method_tables() if id(each) not in own for x in each.values())
    uses = defaultdict(list)
    for statement in (each for x in functions for each in walk.statements(x.body)):
        parts = (x for whole in walk.expressions(statement) for x in walk.operations(whole))
        for use in (statement, *parts):
            if isinstance(use, Reach) and (path := syntax.path_of(use.owner)) in owners:
                uses[owners[path]].append((use, statement))
    return uses


def class_of(node: Node) -> tuple[Hashable, ...]:
    """Equal for modules that are the same layer, if they are one."""
    tensors = ((name, x.dtype, x.shape, x.strides) for name, x in node.tensors.items())
    attributes = ((name, repr(x.value)) for name, x in node.attributes.items())
    return node.module.class_name, not node.path, *tensors, *attributes


def _gives_only_input(call: tree.MethodCall) -> bool:
    return all(syntax.constant(operand) is None for operand in call.operands[1:])


def _fits(use: Reach, node: Node, layer: Layer) -> bool:
    """Whether today's layer can be used in this way too."""
    if not isinstance(use, tree.MethodCall):
        return isinstance(use, tree.GetAttr) and use.name not in node.attributes
    takes_state = layer.name in stock_recurrent.NAMES
    return bool(_FORWARD.fullmatch(use.name)) and (takes_state or _gives_only_input(use))


def _layer(plan: Plan, node: Node, called: frozenset[str]) -> Layer:
    entries = [name for name in node.methods if _FORWARD.fullmatch(name)]
    require(entries and (node.path or entries == ["forward"]))
    _require_no_other_entries(plan, node, entries)
    found: list[tuple[Way, Layer]] = []
    for name in entries:
        if node.torch_class not in stock_recurrent.NAMES:
            found += _of_one_input(plan, node, node.methods[name])
        elif name != "forward__1" or name in called:
            found += stock_recurrent.layers(plan, node, node.methods[name])
    layer = _agreed(found)
    require(plan.may_recover(node, layer))
    return layer


def _require_no_other_entries(plan: Plan, node: Node, entries: list[str]) -> None:
    """Refuse a class with a public method that it never calls: its author added that."""
    others = {name for name in node.methods if name not in entries and not name.startswith("_")}
    require(
        not others or others <= {name for _, name in plan.methods_called(node.methods.values())}
    )


def _agreed(found: list[tuple[Way, Layer]]) -> Layer:
    """The one layer that all the ways make, each in its mode."""
    require(found)
    modes = {way.training for way, layer in found if layer.training is not None}
    if modes <= {None}:
        layers = {layer for _, layer in found}
    else:
        require(modes == {False, True} and all(w.training == x.training for w, x in found))
        # Outside training, the momentum does nothing.
        trained = next(layer for _, layer in found if layer.training)
        momentum = {s.name: s.value for s in trained.settings if s.name == "momentum"}
        layers = {
            replace(layer if layer.training else layer.having(**momentum), training=None)
            for _, layer in found
        }
    require(len(layers) == 1)
    return layers.pop()


def _of_one_input(plan: Plan, node: Node, function: Function) -> list[tuple[Way, Layer]]:
    first, *rest = function.parameters or (None,)
    require(first and syntax.is_tensor(first.variable))
    require(all(syntax.constant(parameter.default) is None for parameter in rest))
    arguments: list[Expr] = [INPUT, *[syntax.NONE] * len(rest)]
    return [(way, _of_way(plan, node, way)) for way in ways(plan, node, function, arguments)]


def _of_way(plan: Plan, node: Node, way: Way) -> Layer:
    call, name = way.result, node.torch_class
    if call == INPUT:
        require(name == "Identity" and not (way.effects or node.tensors))
        return Layer(name)
    is_unbatched = syntax.calls(call, "squeeze") and sketch(call, call["self"]) == "squeeze(r, 0)"
    if is_unbatched:
        call = walk.children(call)[0]
    elif isinstance(call, tree.TupleItem) and call.index == 0 and name.startswith("AdaptiveMax"):
        call = call.owner
    if not isinstance(call, Call) or any(effect is not call for effect in way.effects):
        raise NoMatchError
    layer, operand = _of_call(plan, node, replace(call, type=way.result.type), way)
    require(sketch(operand) == ("unsqueeze(x, 0)" if is_unbatched else "x"))
    if layer.name == "BatchNorm" and name in BATCH_NORMS.values():
        require(way.rank is None or BATCH_NORMS.get(way.rank) == name)
        layer = replace(layer, name=name)
    # An early Dropout3d never asks for the rank, and so makes the call of Dropout2d.
    is_ranked = layer.name == "InstanceNorm" or (layer.name == "Dropout2d" and way.rank)
    if name in _UNBATCHED and is_ranked:
        require(way.rank is None or is_unbatched == (way.rank in _UNBATCHED[name]))
        require(name[:-2] == layer.name.removesuffix("2d"))
        if layer.settings[0].value is not None:
            return replace(layer, name=name)
    require(not is_unbatched)
    return layer


def _of_call(plan: Plan, node: Node, call: Call, way: Way) -> tuple[Layer, Expr]:
    is_average = syntax.calls(call, "batch_norm") and sketch(call["momentum"]) == _AVERAGE
    if is_average:
        call = call.giving(momentum=syntax.NONE)
    if found := stateless.match(tree.Assign(INPUT, call), node):
        require(not (node.tensors or way.counting))
        return found
    use = weighted.match(plan, call, node)
    require(use.owner is node)
    counts = use.layer.name == "BatchNorm" and bool(use.layer.training)
    require(way.counting == ["add_", "Float"][: counts + is_average])
    return _with_padding_mode(use.layer, use.operands[0])


def _with_padding_mode(layer: Layer, operand: Expr) -> tuple[Layer, Expr]:
    """A convolution of a padded input is one with a `padding_mode`."""
    padded = stateless.padding(operand)
    if padded is None or not re.fullmatch(r"Conv\dd", layer.name):
        return layer, operand
    mode, amounts, operand = padded
    dims = int(layer.name[4])
    require(mode != "constant" and len(amounts) == 2 * dims and layer["padding"] == 0)
    before, after = amounts[-2::-2], amounts[::-2]
    padding = syntax.collapsed(before)
    if before != after:
        kernel, dilation = (syntax.per_axis(layer[x], dims) for x in ("kernel_size", "dilation"))
        totals = [step * (size - 1) for size, step in zip(kernel, dilation, strict=True)]
        require(before == tuple(total // 2 for total in totals) and layer["stride"] == 1)
        require(after == tuple(total - total // 2 for total in totals))
        padding = "same"
    settings = (*layer.having(padding=padding).settings, option("padding_mode", mode, "zeros"))
    return replace(layer, settings=settings), operand
