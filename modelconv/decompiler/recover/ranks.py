"""Chooses between BatchNorm1d, 2d and 3d by following the rank of each tensor."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Plan
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Expr, Function
from modelconv.script.operators.records import record

_SAME_RANK = ("shape", "same", "piece", "normalized", "resized")
# No old release convolved a tensor without a batch axis.
_CONVOLUTION = re.compile(r"conv(?:_?transpose)?([123])d")
_BATCH_NORMS = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}
_INSTANCE_NORMS: dict[int | None, str] = {n + 2: f"InstanceNorm{n}d" for n in (1, 2, 3)}
_OTHER_RANK = ("Embedding", "Flatten", "GRU", "LSTM", "RNN", "Unfold")
_MAX_CALLS = 20_000
Rank = int | None


def resolve(plan: Plan) -> None:
    ranks = _Ranks(plan)
    for function in plan.root.methods.values():
        ranks.run(function, [None] * len(function.parameters))
    for node in plan.nodes.values():
        if node.layer is not None and node.layer.name == "BatchNorm":
            names = {_BATCH_NORMS.get(rank or 0, "BatchNorm") for rank in ranks.seen[node]}
            if len(names) == 1 and ranks.calls <= _MAX_CALLS:
                node.layer = replace(node.layer, name=names.pop())
        elif node.layer is not None and node.layer.name == "InstanceNorm":
            _resolve_instance_norm(node, node.layer, ranks)
        elif node.layer is not None and node.layer.name == "Dropout2d":
            # Dropout2d makes the same call for any rank, but warns of those that are not 4.
            for rank, name in ((3, "Dropout1d"), (5, "Dropout3d")):
                if ranks.seen[node] == {rank}:
                    node.layer = replace(node.layer, name=name)


def _resolve_instance_norm(node: Node, layer: Layer, ranks: _Ranks) -> None:
    """One without tensors has the channels of the convolution before it."""
    names = {_INSTANCE_NORMS.get(rank, node.torch_class) for rank in ranks.seen[node]}
    channels = {layer["num_features"]} if layer["num_features"] else ranks.channels[node]
    is_known = len(names) == len(channels) == 1 and None not in channels
    if is_known and names <= {*_INSTANCE_NORMS.values()} and ranks.calls <= _MAX_CALLS:
        node.layer = replace(layer.having(num_features=channels.pop()), name=names.pop())


class _Ranks:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.seen: defaultdict[Node, set[Rank]] = defaultdict(set)
        self.channels: defaultdict[Node, set[object]] = defaultdict(set)
        self.calls = 0
        # The channels of the last call's result, if it was a convolution.
        self._last_channels: object = None

    def run(self, function: Function, arguments: list[Rank]) -> Rank:
        self.calls += 1
        if self.calls > _MAX_CALLS:
            return None
        assignments = walk.assignments(function.body)
        known = {
            parameter.variable.name: rank
            for parameter, rank in zip(function.parameters, arguments, strict=False)
            if parameter.variable.name not in assignments
        }
        results = set()
        for statement in walk.statements(function.body):
            rank, *_ = (self._of(expr, known) for expr in walk.expressions(statement))
            if isinstance(statement, tree.Assign) and assignments[statement.target.name] == 1:
                known[statement.target.name] = rank
            elif isinstance(statement, tree.Return):
                results.add(rank)
        return results.pop() if len(results) == 1 else None

    def _of(self, expr: Expr, known: dict[str, Rank]) -> Rank:
        inner = [self._of(child, known) for child in walk.children(expr)]
        return self._derived(expr, inner, known) or expr.type.facts.rank

    def _derived(self, expr: Expr, inner: list[Rank], known: dict[str, Rank]) -> Rank:
        match expr:
            case tree.Var():
                return known.get(expr.name)
            case tree.MakeList():  # of the tensors to concatenate
                return next(filter(None, inner), None)
            case tree.MethodCall() if (path := syntax.path_of(expr.owner)) is not None:
                node = self._plan.nodes[path]
                if isinstance(expr, syntax.LayerCall):
                    return self._layer(node, inner[1])
                return self.run(node.methods[expr.name], inner[1:])
            case tree.Call() if syntax.is_tensor(expr):
                self._last_channels = None
                return _of_call(expr, inner)
        return None

    def _layer(self, node: Node, rank: Rank) -> Rank:
        if node.layer is None:
            return None
        self.seen[node].add(rank)
        self.channels[node].add(self._last_channels)
        self._last_channels = node.layer["out_channels"]
        if found := _CONVOLUTION.fullmatch(node.layer.name.lower()):
            return int(found[1]) + 2
        return None if node.layer.name in _OTHER_RANK else rank


def _of_call(call: tree.Call, inner: list[Rank]) -> Rank:
    name = syntax.operator(call).removesuffix("_")
    if found := _CONVOLUTION.fullmatch(name):
        return int(found[1]) + 2
    if name == "linear" or record(name).has_rank(*_SAME_RANK):
        return inner[0]
    operands = walk.children(call)
    if record(name).has_rank("broadcast"):
        ranks = [rank for rank, x in zip(inner, operands, strict=True) if syntax.is_tensor(x)]
        return None if None in ranks else max(filter(None, ranks), default=None)
    if name in ("view", "reshape", "permute") and isinstance(operands[1], tree.MakeList):
        return len(operands[1].items)
    return None
