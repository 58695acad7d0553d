"""Turns modules into real layers, and the code that uses their weights into calls of them."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

from modelconv.script import tree, walk
from modelconv.script.tree import Assign, Block, Call, Expr, Function, Statement
from modelconv.writers.python import syntax
from modelconv.writers.python.identifiers import words
from modelconv.writers.python.layers import batch_norm, recurrent, stateless, weighted
from modelconv.writers.python.layers.weighted import COUNTER, NoMatchError, Use
from modelconv.writers.python.plan import Layer, Node, Plan
from modelconv.writers.python.syntax import LayerCall, ModulePath
from modelconv.writers.python.tidy.effects import Effects
from modelconv.writers.python.tidy.liveness import Liveness

# What the script compiler saved of torch's own layers beside `forward` and the weights.
_INTERNAL_METHODS = words("""
    _check_input_dim _conv_forward _get_flat_weights _output_padding check_forward_args
    check_hidden_size check_input conv2d_forward forward__0 forward__1 forward_impl forward_packed
    forward_tensor get_expected_hidden_size get_flat_weights permute_hidden run_impl
""")
_INTERNAL_ATTRIBUTES = words("bias running_mean running_var transposed weight")
# A module that a trace of 1.4 called several times has a method for each call.
_TRACED_CALL = re.compile(r"forward\d*")


@dataclass(frozen=True)
class _Site:
    use: Use
    # The statements before it that do what the layer does by itself.
    absorbed: tuple[Statement, ...] = ()


def recover(plan: Plan) -> None:
    sites: dict[int, _Site] = {}
    for function in plan.functions():
        _find(plan, function.body, recurrent.zero_states(function.body), sites)
    _choose_layers(plan, list(sites.values()))
    accepted = {key: s for key, s in sites.items() if s.use.owner.layer == s.use.layer}
    absorbed = {id(statement) for site in accepted.values() for statement in site.absorbed}

    def rewritten(block: Block) -> Block:
        done: list[Statement] = []
        for statement in block:
            if site := accepted.get(id(statement)):
                done += _calls(plan, statement, site.use)
            elif id(statement) not in absorbed:
                done.append(walk.map_blocks(statement, rewritten))
        return tuple(done)

    plan.rewrite(rewritten)
    effects = Effects(plan)
    plan.change(lambda function: Liveness(function, effects).function)
    dissolve_methods(plan)


def _find(plan: Plan, block: Block, zeros: dict[str, Expr], sites: dict[int, _Site]) -> None:
    for index, statement in enumerate(block):
        for inner in walk.blocks(statement):
            _find(plan, inner, zeros, sites)
        if isinstance(statement, Assign | tree.Unpack) and isinstance(statement.value, Call):
            try:
                if syntax.operator(statement.value) in recurrent.OPERATORS:
                    site = _Site(recurrent.match(plan, statement.value, zeros))
                else:
                    site = _Site(weighted.match(plan, statement.value))
            except NoMatchError:
                continue
            if site.use.layer.name == "BatchNorm":
                site = _Site(*batch_norm.with_preamble(site.use, block, index))
            sites[id(statement)] = site


def _choose_layers(plan: Plan, sites: list[_Site]) -> None:
    """A module becomes the layer of its first use. Uses that disagree stay as they are."""
    first: dict[Node, Layer] = {}
    for site in sites:
        first.setdefault(site.use.owner, site.use.layer)
    counter_uses = Counter(map(syntax.member_of, plan.expressions()))
    for site in sites:
        if first[site.use.owner] == site.use.layer:
            counter_uses.subtract(map(syntax.member_of, walk.all_expressions(site.absorbed)))
    changed = {path for path, name in plan.members_set() if name != COUNTER}
    called = _methods_called(plan)
    for node, layer in first.items():
        reads = {name for name in node.attributes if (node.path, name) in plan.members_read()}
        if node.children or reads or node.attributes.keys() - _INTERNAL_ATTRIBUTES:
            continue
        if node.path in changed or counter_uses[node.path, COUNTER] > 0:
            continue
        if layer.training is not None and (node.path, "training") in plan.members_read():
            continue
        others = {name for name in node.methods if not _TRACED_CALL.fullmatch(name)}
        if others - _INTERNAL_METHODS or any((node.path, name) in called for name in others):
            continue
        node.layer, node.attributes = layer, {}
        node.methods = {name: f for name, f in node.methods.items() if name not in others}


def _methods_called(plan: Plan) -> set[tuple[ModulePath | None, str]]:
    """Those that other code than torch's own internals calls."""
    return {
        (syntax.path_of(expr.owner), expr.name)
        for methods in plan.method_tables()
        for name, function in methods.items()
        if name not in _INTERNAL_METHODS
        for expr in walk.all_expressions(function.body)
        if isinstance(expr, tree.MethodCall)
    }


def _calls(plan: Plan, statement: Statement, use: Use) -> Block:
    (call,) = walk.expressions(statement)
    if syntax.operator(call) in recurrent.OPERATORS:
        return recurrent.statements(plan, statement, use)
    layer_call = LayerCall(syntax.module(use.owner.path), "forward", use.operands, call.type)
    return (walk.map_expressions(statement, lambda _: layer_call),)


def _only_statement(function: Function) -> Assign | None:
    match function.body:
        case [Assign(target) as statement, tree.Return(result)] if result == target:
            return statement
    return None


def _is_just(node: Node, function: Function) -> Layer | None:
    """The layer, if the method does nothing but apply one to its argument."""
    statement = _only_statement(function)
    if statement is None or len(function.parameters) != 1:
        return None
    argument = function.parameters[0].variable
    if node.layer is not None:
        call = LayerCall(syntax.module(node.path), "forward", (argument,), statement.value.type)
        return node.layer if statement.value == call else None
    found = stateless.match(statement, node)
    return found[0] if found and found[1] == argument and node.path and not node.tensors else None


def dissolve_methods(plan: Plan) -> None:
    """Drop the methods that are just a layer's own `forward`."""
    dissolved = set()
    for node in plan.nodes.values():
        if node.children or node.attributes or not node.methods:
            continue
        layers = {_is_just(node, function) for function in node.methods.values()}
        if (
            len(layers) == 1
            and None not in layers
            and all(map(_TRACED_CALL.fullmatch, node.methods))
        ):
            node.layer, node.methods = layers.pop(), {}
            dissolved.add(node.path)

    def redirect(expr: Expr) -> Expr:
        if isinstance(expr, tree.MethodCall) and syntax.path_of(expr.owner) in dissolved:
            return LayerCall(expr.owner, "forward", expr.operands, expr.type)
        return expr

    plan.change(lambda f: replace(f, body=walk.rewrite_block(f.body, redirect)))
