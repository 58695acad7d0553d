"""Gives a trace's modules their `forward` back, by cutting the root's one long method.

A cut changes no answer wherever it is made: the rules here only look for the likely place.
"""

from __future__ import annotations

from itertools import pairwise

from modelconv.writers.python import syntax
from modelconv.writers.python.plan import Layer, Node, Plan
from modelconv.writers.python.recover import copies, stateless
from modelconv.writers.python.recover.containers import ends_contiguous
from modelconv.writers.python.recover.spans import Body

_MAX_INPUTS = 3
# How many statements after a block's last layer may still belong to it.
_MAX_TAIL = 6


def outline(plan: Plan) -> None:
    def is_open(node: Node) -> bool:
        return not (plan.states_boundaries and node.module.class_name)

    if not any(map(is_open, plan.nodes.values())):
        return
    for owner in [node for node in plan.root.walk() if "forward" in node.methods]:
        body = Body(owner.methods["forward"])
        for node in filter(is_open, owner.bottom_up()):
            if node is owner or node.methods or node.layer or node.is_empty:
                continue
            if _outline(body, node, plan.nodes[node.path[:-1]]) and _lines_of(body, node)[1:]:
                body = Body(copies.replace_copies(body.function(), node))
        if owner.is_list and len(owner.methods["forward"].parameters) == 1:
            _chain(body, owner, 0, len(body.lines) - 1 - ends_contiguous(body.function()))
        owner.methods["forward"] = body.function()


def _lines_of(body: Body, node: Node) -> list[int]:
    depth = len(node.path)
    return [
        index
        for index, line in enumerate(body.lines)
        if any(path[:depth] == node.path for path in line.modules)
    ]


def _first_call(body: Body, node: Node) -> list[int]:
    """The lines that use the module, up to where it starts over."""
    lines = _lines_of(body, node)
    first = body.lines[lines[0]].modules if lines else None
    again = [n for n, index in enumerate(lines) if n and body.lines[index].modules == first]
    return lines[: again[0]] if again and node.children else lines


def _outline(body: Body, node: Node, parent: Node) -> bool:
    lines = _first_call(body, node)
    if not lines or not (node.children or parent.is_list):
        return False
    start, stop = lines[0], lines[-1] + 1
    if not all(body.can_move(index, node.path) for index in range(start, stop)):
        return False
    if node.is_list:
        span = _chain(body, node, *_with_ends(body, node, start, stop))
    else:
        span = _with_tail(body, node, parent, start, stop)
    if span is None or not _is_function(body, *span, _MAX_INPUTS):
        return False
    body.move(*span, node)
    return True


def _is_function(body: Body, start: int, stop: int, most_inputs: int = 1) -> bool:
    inputs, outputs = body.inputs(start, stop), body.outputs(start, stop)
    if len(outputs) != 1 or not 0 < len(inputs) <= most_inputs:
        return False
    return all(map(syntax.is_tensor, inputs + outputs))


def _layer_at(body: Body, index: int, node: Node) -> Layer | None:
    found = stateless.match(body.lines[index].statement, node) if body.can_move(index) else None
    return found and found[0]


def _with_tail(body: Body, node: Node, parent: Node, start: int, stop: int) -> tuple[int, int]:
    """Take in the sizes read before a block, and the shortcut and activation that end it."""
    while (
        body.can_move(start - 1)
        and not any(map(syntax.is_tensor, body.lines[start - 1].writes))
        and body.outputs(start - 1, stop) == body.outputs(start, stop)
    ):
        start -= 1
    has_own = any(child.is_empty for child in node.children.values())
    if not (has_own or parent.is_list) and len(body.outputs(start, stop)) == 1:
        return start, stop
    inputs = body.inputs(start, stop)
    for end in range(stop + 1, stop + _MAX_TAIL):
        if not body.can_move(end - 1) or body.inputs(start, end) != inputs:
            break
        if len(set(body.lines[end - 1].reads)) > 1 and len(body.outputs(start, end)) == 1:
            stop = end
            break
    is_activation = _layer_at(body, stop, node) and "act" in stateless.hints(
        body.lines[stop].statement
    )
    if is_activation and _continues(body, start, stop):
        siblings = list(parent.children.values())
        following = siblings[siblings.index(node) + 1 :][:1] if parent.is_list else []
        stop += has_own or (parent.is_list and not any(each.is_empty for each in following))
    return start, _with_named_layers(body, node, start, stop)


def _with_named_layers(body: Body, node: Node, start: int, stop: int) -> int:
    """Take in a pooling or a dropout, if the block has a child for it that is still unused."""
    spare = [child for child in node.children.values() if child.is_empty]
    for index in range(start, stop + _MAX_TAIL):
        hints = stateless.hints(body.lines[index].statement) if _layer_at(body, index, node) else []
        child = next((each for each in spare if stateless.is_named(each, hints)), None)
        if index >= stop and not (child and _continues(body, start, index)):
            return index
        if child:
            spare.remove(child)
    return stop


def _continues(body: Body, start: int, stop: int) -> bool:
    """Whether the line at `stop` takes over the span's result."""
    same_inputs = body.inputs(start, stop + 1) == body.inputs(start, stop)
    return same_inputs and len(body.outputs(start, stop + 1)) == 1


def _with_ends(body: Body, node: Node, start: int, stop: int) -> tuple[int, int]:
    """Take in a layer for each child without weights at either end of a Sequential."""
    children = list(node.children.values())
    for child in children:
        if not (child.is_empty and _layer_at(body, start - 1, child)):
            break
        if not _is_function(body, start - 1, stop):
            break
        start -= 1
    for child in reversed(children):
        if not (child.is_empty and _layer_at(body, stop, child) and _continues(body, start, stop)):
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
