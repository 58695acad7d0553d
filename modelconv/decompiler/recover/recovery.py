"""Turns modules into real layers, and the code that uses their weights into calls of them."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.decompiler.recover import preamble, recurrent, stateless, weighted
from modelconv.decompiler.recover.preamble import Preamble
from modelconv.decompiler.recover.weighted import COUNTER, NoMatchError, Use
from modelconv.decompiler.syntax import LayerCall
from modelconv.frozen import frozen
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement

# What the script compiler saved of torch's own layers beside `forward`, by their weights.
_INTERNAL_METHODS = {
    "running_mean": words("_check_input_dim"),
    "weight": words("_check_input_dim _conv_forward _output_padding conv2d_forward"),
    "weight_ih_l0": words("""
        _get_flat_weights check_forward_args check_hidden_size check_input forward__0 forward__1
        forward_impl forward_packed forward_tensor get_expected_hidden_size get_flat_weights
        permute_hidden run_impl
    """),
}
_INTERNAL_ATTRIBUTES = words("bias running_mean running_var transposed weight")
# A module that a trace of 1.4 called several times has a method for each call.
_TRACED_CALL = re.compile(r"forward\d*")


@frozen
class _Site:
    use: Use
    preamble: Preamble


def is_internal(node: Node, method: str) -> bool:
    return any(method in names for key, names in _INTERNAL_METHODS.items() if key in node.tensors)


def only_wraps_an_rnn(node: Node, method: str) -> bool:
    """Whether the method only calls its recurrent layer and picks among the results."""
    if not (node.layer and node.path and {"weight_ih_l0", "weight_ih"} & node.tensors.keys()):
        return False
    return not any(
        isinstance(expr, Call | tree.HelperCall)
        and not syntax.calls(expr, "python::PackedSequence")
        for expr in walk.all_expressions(node.methods[method].body)
    )


def recover(plan: Plan) -> None:
    """Turn modules into layers. Uncalled copies of torch's own methods count as no use."""
    called, internals = _methods_called(plan), {}
    for node in plan.nodes.values():
        names = [name for name in node.methods if is_internal(node, name)]
        if not any((node.path, name) in called for name in names):
            internals[node] = {name: node.methods.pop(name) for name in names}
    _recover(plan)
    for node, methods in internals.items():
        if node.layer is None:
            node.methods.update(methods)


def _recover(plan: Plan) -> None:
    sites: dict[int, _Site] = {}
    # From the leaves up, so that a module's own code says first what it is.
    for node in plan.root.bottom_up():
        for function in node.methods.values():
            _find(plan, function.body, recurrent.zero_states(function.body), sites)
    _choose_layers(plan, list(sites.values()))
    accepted = {key: s for key, s in sites.items() if s.use.owner.layer == s.use.layer}
    absorbed = {id(each) for site in accepted.values() for each in site.preamble.statements}

    def replacement(statement: Statement) -> Block | None:
        if site := accepted.get(id(statement)):
            if site.use.layer.name in ("GRU", "LSTM", "RNN"):
                return recurrent.statements(plan, statement, site.use)
            return (syntax.calling_layer(statement, site.use.owner.path, *site.use.operands),)
        return () if id(statement) in absorbed else None

    plan.replace_statements(replacement)
    for site in accepted.values():
        if site.preamble.checked_class:
            site.use.owner.layer = replace(site.use.layer, name=site.preamble.checked_class)


def _find(plan: Plan, block: Block, zeros: set[str], sites: dict[int, _Site]) -> None:
    for index, statement in enumerate(block):
        for inner in walk.blocks(statement):
            _find(plan, inner, zeros, sites)
        if isinstance(statement, Assign | tree.Unpack) and isinstance(statement.value, Call):
            with suppress(NoMatchError):
                if syntax.operator(statement.value) in recurrent.OPERATORS:
                    use = recurrent.match(plan, statement.value, zeros)
                else:
                    use = weighted.match(plan, statement.value)
                sites[id(statement)] = _Site(use, preamble.find(plan, use, block, index))


def _choose_layers(plan: Plan, sites: list[_Site]) -> None:
    """Make each module the layer of its first use. Uses that disagree stay as they are."""
    first: dict[Node, Layer] = {}
    counter_uses = Counter(map(syntax.member_of, plan.operations()))
    for site in sites:
        if first.setdefault(site.use.owner, site.use.layer) == site.use.layer:
            absorbed = walk.all_expressions(site.preamble.statements)
            counter_uses.subtract(map(syntax.member_of, absorbed))
    changed = {path for path, name in plan.members_set() if name != COUNTER}
    read = plan.members_read()
    for node, layer in first.items():
        # An author's class may keep attributes beside a Linear, whose answers depend on none.
        is_open = layer.name == "Linear" and node.family
        own = node.attributes.keys() - _INTERNAL_ATTRIBUTES if is_open else set()
        taken = node.attributes.keys() - own
        if (
            node.children
            or taken - _INTERNAL_ATTRIBUTES
            or any((node.path, x) in read for x in taken)
        ):
            continue
        if node.path in changed or counter_uses[node.path, COUNTER] > 0:
            continue
        if layer.training is not None and (node.path, "training") in read:
            continue
        if all(map(_TRACED_CALL.fullmatch, node.methods)) and plan.may_recover(node, layer):
            node.layer = layer
            node.attributes = {name: x for name, x in node.attributes.items() if name in own}
            node.attribute_types = {name: node.attribute_types[name] for name in node.attributes}


def _methods_called(plan: Plan) -> set[tuple[object, str]]:
    """The methods that are called from outside torch's own internals."""
    tables = ((node, node.methods.items()) for node in plan.nodes.values())
    return plan.methods_called(
        x for node, table in tables for name, x in table if not is_internal(node, name)
    )


def _is_just(node: Node, function: Function) -> Layer | None:
    """The layer, if the method does nothing but apply one to its argument."""
    match function.parameters, function.body:
        case [tree.Parameter(x)], [Assign(target) as step, tree.Return(result)] if result == target:
            if node.layer is not None:
                return node.layer if step == syntax.calling_layer(step, node.path, x) else None
            found = stateless.match(step, node)
            return found[0] if found and found[1] == x and node.path and not node.tensors else None
    return None


def dissolve_methods(plan: Plan) -> None:
    """Drop the methods that are just a layer's own `forward`."""
    dissolved, called = set(), _methods_called(plan)
    for node in plan.nodes.values():
        if all(only_wraps_an_rnn(node, m) and (node.path, m) not in called for m in node.methods):
            node.methods = {}
        if node.children or (node.attributes and not node.layer) or not node.methods:
            continue
        if any(plan.must_keep(node, function) for function in node.methods.values()):
            continue
        layers = {_is_just(node, function) for function in node.methods.values()}
        layer = layers.pop()
        if layers or layer is None or not plan.may_recover(node, layer):
            continue
        if all(map(_TRACED_CALL.fullmatch, node.methods)):
            node.layer, node.methods = layer, {}
            dissolved.add(node.path)

    def redirect(expr: Expr) -> Expr:
        if isinstance(expr, tree.MethodCall) and syntax.path_of(expr.owner) in dissolved:
            return LayerCall(expr.owner, "forward", expr.operands, expr.type)
        return expr

    if dissolved:
        plan.rewrite_expressions(redirect, tree.Self)
