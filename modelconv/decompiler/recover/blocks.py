"""Gives a trace's modules their `forward` back, by cutting the root's one long method.

The rules here only look for the likely places. The cuts stay if they expand to the old method.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.decompiler.recover import copies, stateless
from modelconv.decompiler.recover.boundaries import MAX_INPUTS, Boundaries
from modelconv.decompiler.recover.containers import ends_contiguous
from modelconv.decompiler.recover.spans import Body
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Assign, Call
from modelconv.script.operators import build


def outline(plan: Plan) -> None:
    # One `forward` cannot stand for what a module did at several places.
    shared = {x for node in plan.nodes.values() if node.original for x in (node, node.original)}

    def is_open(node: Node) -> bool:
        is_lost = node.lost_its_code and node.torch_class in ("", "Sequential")
        is_stated = plan.states_boundaries and node.module.class_name and not is_lost
        return not is_stated and node not in shared

    if not any(map(is_open, plan.nodes.values())):
        return
    for owner in [node for node in plan.root.walk() if "forward" in node.methods]:
        nodes = [node for node in owner.bottom_up() if node is not owner and is_open(node)]
        nodes = [node for node in nodes if not (node.methods or node.layer or node.is_empty)]
        if not (nodes or (owner.is_list and is_open(owner))):
            continue
        old = {node: (dict(node.methods), node.layer) for node in owner.walk()}
        _cut(plan, owner, nodes)
        made = [x for x in old if "forward" in x.methods and "forward" not in old[x][0]]
        if not copies.expands_to(
            plan, old[owner][0]["forward"], owner.methods["forward"], set(made)
        ):
            for node, (methods, layer) in old.items():
                node.methods, node.layer = methods, layer


def _cut(plan: Plan, owner: Node, nodes: list[Node]) -> None:
    body = Body(owner.methods["forward"])
    bounds = Boundaries(body, nodes)
    for node in nodes:
        if _outline(bounds, node, plan.nodes[node.path[:-1]]) and body.lines_of(node)[1:]:
            body = bounds.body = Body(copies.replace_copies(body.function(), node))
    if owner.is_list and len(owner.methods["forward"].parameters) == 1:
        _chain(body, owner, 0, len(body.lines) - 1 - ends_contiguous(body.function()))
    owner.methods["forward"] = body.function()


def _first_call(body: Body, node: Node) -> list[int]:
    """The lines that use the module, up to where it starts over."""
    lines = body.lines_of(node)
    first = body.lines[lines[0]].modules if lines else None
    again = [n for n, index in enumerate(lines) if n and body.lines[index].modules == first]
    return lines[: again[0]] if again and node.children else lines


def _outline(bounds: Boundaries, node: Node, parent: Node) -> bool:
    body = bounds.body
    if not (lines := _first_call(body, node)):
        return False
    start, stop = lines[0], lines[-1] + 1
    if not all(body.can_move(index, node.path) for index in range(start, stop)):
        return False
    if node.is_list:
        span = _chain(body, node, *_with_ends(bounds, node, start, stop))
    else:
        span = bounds.of(node, parent, start, stop)
    if span is None:
        return False
    inputs, results = body.inputs(*span), body.results(*span)
    if len(results) != 1 or not 0 < len(inputs) <= MAX_INPUTS:
        return False
    if not all(map(syntax.is_tensor, inputs + results)):
        return False
    body.move(*span, node)
    return True


def measure_own_widths(plan: Plan) -> None:
    """Write a layer's width as its bias's size, so that layers of all widths share a class."""
    for node in plan.nodes.values():
        if "forward" in node.methods and "bias" not in plan.assigned:
            _measure_own_width(node)


def _measure_own_width(node: Node) -> None:
    forward, bias = node.methods["forward"], node.tensors.get("bias")
    match forward.body:
        case [*start, Assign(target, Call(_, [x, tree.MakeList() as shape]) as view), last]:
            widths = tuple(map(syntax.constant, shape.items[-1:]))
            is_layer = not node.children and syntax.calls(view, "view", "reshape")
            if is_layer and bias and bias.shape == widths:
                own = tree.GetAttr(syntax.module(node.path), "bias", types.TENSOR)
                sizes = replace(shape, items=(*shape.items[:-1], build.today("size", own, 0)))
                step = Assign(target, replace(view, operands=(x, sizes)))
                node.methods["forward"] = forward.having((*start, step, last))


def _is_function(body: Body, start: int, stop: int) -> bool:
    inputs, outputs = body.inputs(start, stop), body.outputs(start, stop)
    return len(inputs) == len(outputs) == 1 and all(map(syntax.is_tensor, inputs + outputs))


def _layer_at(body: Body, index: int, node: Node) -> Layer | None:
    found = stateless.match(body.lines[index].statement, node) if body.can_move(index) else None
    return found and found[0]


def _with_ends(bounds: Boundaries, node: Node, start: int, stop: int) -> tuple[int, int]:
    """Take in a layer for each child without weights at either end of a Sequential."""
    body, children = bounds.body, list(node.children.values())
    for child in children:
        if not (child.is_empty and _layer_at(body, start - 1, child)):
            break
        if not _is_function(body, start - 1, stop):
            break
        start -= 1
    for child in reversed(children):
        if not (child.is_empty and _layer_at(body, stop, child) and bounds.continues(start, stop)):
            break
        stop += 1
    return start, stop


def _chain(body: Body, node: Node, start: int, stop: int) -> tuple[int, int] | None:
    """Make the span a call of each child in turn, handing the empty ones what lies between."""
    calls, gaps = [start - 1], [list[Node]()]
    for child in node.children.values():
        if child.is_empty:
            gaps[-1].append(child)
            continue
        found = [i for i in range(calls[-1] + 1, stop) if body.lines[i].calls(child)]
        if not found or not _is_function(body, found[0], found[0] + 1):
            return None
        calls.append(found[0])
        gaps.append([])
    if not _is_function(body, start, stop):
        return None
    moves = []
    for (before, after), takers in zip(pairwise([*calls, stop]), gaps, strict=True):
        if (cuts := _cuts(body, before + 1, after, len(takers))) is None:
            return None
        moves += list(zip(pairwise(cuts), takers, strict=False))
    # Each step must hand on nothing but its result.
    if not all(_is_function(body, start, end) for end in {i + 1 for i in calls[1:]}):
        return None
    for (first, last), child in reversed(moves):
        found_layer = stateless.match(body.lines[first].statement, child)
        if found_layer and last == first + 1:
            child.layer = found_layer[0]
            body.call_layer(first, child, found_layer[1])
        else:
            body.move(first, last, child)
        stop -= last - first - 1
    for child in node.children.values():
        if child.is_empty:
            child.layer = Layer("Identity")
    return start, stop


def _cuts(body: Body, start: int, stop: int, most: int) -> list[int] | None:
    """Where to cut a span into at most so many steps, each from one tensor to the next."""
    if not all(body.can_move(index) for index in range(start, stop)):
        return None
    cuts = [start]
    for end in range(start + 1, stop + 1):
        if _is_function(body, cuts[-1], end) and _is_function(body, start, end):
            cuts.append(end)
    if cuts[-1] != stop or (start < stop and not most):
        return None
    return [*cuts[:most], stop] if len(cuts) > most + 1 else cuts
