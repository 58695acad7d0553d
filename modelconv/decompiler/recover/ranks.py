"""Chooses between BatchNorm1d, 2d and 3d, with the evaluator on what is known of each rank."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.decompiler.recover.evaluation import PlanMachine
from modelconv.decompiler.recover.weighted import BATCH_NORMS, NoMatchError, require
from modelconv.script.analysis.effects import changes_shape
from modelconv.script.evaluate.machine import Scope
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Statement
from modelconv.script.operators.records import record

_SAME_RANK = ("shape", "same", "piece", "normalized", "resized")
# No old release convolved a tensor without a batch axis.
_CONVOLUTION = re.compile(r"conv(?:_?transpose)?([123])d")
# Each layer that makes one call for any rank, and its class for a rank. Dropout2d only warns.
_CLASSES: dict[str, dict[int, str]] = {
    "BatchNorm": BATCH_NORMS,
    "InstanceNorm": {3: "InstanceNorm1d", 4: "InstanceNorm2d", 5: "InstanceNorm3d"},
    "Dropout2d": {3: "Dropout1d", 5: "Dropout3d"},
}
_OTHER_RANK = ("Embedding", "Flatten", "GRU", "LSTM", "RNN", "Unfold")
_BUDGET = 500_000


class _Known(NamedTuple):
    rank: int | None = None
    # If it is the result of a convolution layer.
    channels: object = None


def resolve(plan: Plan) -> None:
    layers = {x: x.layer for x in plan.nodes.values() if x.layer and x.layer.name in _CLASSES}
    ranks = _Ranks(plan, _BUDGET)
    with suppress(NoMatchError):
        for function in plan.root.methods.values() if layers else ():
            ranks.run(function, [_Known()] * len(function.parameters))
        for node, layer in layers.items():
            node.layer = _for_inputs(node, layer, ranks.given[node])


def _for_inputs(node: Node, layer: Layer, inputs: set[_Known]) -> Layer:
    classes = _CLASSES[layer.name]
    is_instance_norm = layer.name == "InstanceNorm"
    names = {classes.get(x.rank or 0, node.torch_class if is_instance_norm else "") for x in inputs}
    if len(names) != 1 or (name := names.pop()) not in classes.values():
        return layer
    if is_instance_norm and not layer["num_features"]:
        channels = {each.channels for each in inputs}
        if len(channels) != 1 or None in channels:
            return layer
        layer = layer.having(num_features=channels.pop())
    return replace(layer, name=name)


class _Ranks(PlanMachine):
    """It knows no plain value, and so takes every branch once."""

    def __init__(self, plan: Plan, budget: int) -> None:
        super().__init__(plan, budget)
        self.given: defaultdict[Node, set[_Known]] = defaultdict(set)

    def knows(self, value: object) -> bool:
        return False

    def items(self, whole: Any, targets: Sequence[tree.Var]) -> Sequence[Any]:
        return [_Known()] * len(targets)

    def statement(self, statement: Statement, scope: Scope) -> tuple[Any] | None:
        if isinstance(statement, tree.Assign | tree.Unpack | tree.Return):
            return super().statement(statement, scope)
        unknown = dict.fromkeys(walk.assignments((statement,)), _Known())
        scope |= unknown
        self.values(walk.expressions(statement), scope)
        for block in walk.blocks(statement):
            require(self.block(block, scope) is None)
            scope |= unknown
        return None

    def value(self, expr: Expr, scope: Scope) -> Any:
        is_on_module = isinstance(expr, tree.MethodCall) and syntax.path_of(expr.owner) is not None
        if isinstance(expr, syntax.LayerCall):
            found = self._layer(expr.owner.type.names, self.values(expr.operands, scope)[0])
        elif isinstance(expr, tree.Var | Call) or is_on_module:
            found = super().value(expr, scope)
        else:
            inner = self.values(walk.children(expr), scope)
            # A list stands for the tensors that are to be concatenated.
            found = next((x for x in inner if x.rank and isinstance(expr, tree.MakeList)), None)
        is_found = isinstance(found, _Known) and found.rank
        return found if is_found else _Known(expr.type.facts.rank)

    def _layer(self, path: syntax.ModulePath, given: _Known) -> _Known | None:
        node = self.plan.nodes[path]
        self.given[node].add(given)
        if node.layer is None or node.layer.name in _OTHER_RANK:
            return None
        if found := _CONVOLUTION.fullmatch(node.layer.name.lower()):
            return _Known(int(found[1]) + 2, node.layer["out_channels"])
        return _Known(given.rank)

    def operator(self, call: Call, operands: list[Any]) -> _Known | None:
        require(not changes_shape(call))
        name, given = syntax.operator(call).removesuffix("_"), call.operands
        if not syntax.is_tensor(call):
            return None
        if found := _CONVOLUTION.fullmatch(name):
            return _Known(int(found[1]) + 2)
        if name == "linear" or record(name).has_rank(*_SAME_RANK):
            return _Known(operands[0].rank)
        if record(name).has_rank("broadcast"):
            ranks = [
                y.rank for x, y in zip(given, operands, strict=True) if x and syntax.is_tensor(x)
            ]
            return _Known(max(ranks, default=0)) if None not in ranks else None
        if name in ("view", "reshape", "permute") and isinstance(given[1], tree.MakeList):
            return _Known(len(given[1].items))
        return None
