"""What a piece of code reads and writes, which decides what may move past what."""

from __future__ import annotations

from enum import IntEnum

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.writers.python import syntax
from modelconv.writers.python.identifiers import words
from modelconv.writers.python.plan import Plan

_VISIBLE = words("prim::Print warn manual_seed set_grad_enabled backward")
_RANDOM = words("bernoulli multinomial normal poisson rrelu gru lstm rnn_relu rnn_tanh")
_FACTS = words("size dim numel prim::device prim::dtype prim::is_cuda is_floating_point")
_VIEWS = words("expand narrow permute select slice squeeze t transpose unsqueeze view")
_RESHAPING = words("as_strided_ resize_ resize_as_ set_ squeeze_ t_ transpose_ unsqueeze_")
_MUTABLE = (Kind.TENSOR, Kind.LIST, Kind.DICT, Kind.CLASS, Kind.TUPLE, Kind.OPTIONAL)


class Effect(IntEnum):
    NONE = 0
    READS = 1  # of memory that can change
    WRITES = 2  # to memory, to the random generator or to the screen

    def conflicts(self, other: Effect) -> bool:
        return self + other > Effect.WRITES


class Effects:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.members_set = plan.members_set()
        bodies = [helper.function.body for helper in plan.program.helpers.values()]
        bodies += [function.body for function in plan.functions()]
        self.shapes_change = any(
            syntax.operator(expr) in _RESHAPING or _has_out(expr)
            for body in bodies
            for expr in walk.all_expressions(body)
        )
        self._helpers: dict[str, Effect] = {}
        for name, helper in plan.program.helpers.items():
            body = helper.function.body
            self._helpers[name] = max(Effect.READS, self.of_block(body))

    def of_node(self, expr: Expr) -> Effect:
        """The effect of `expr` itself, without that of its operands."""
        match expr:
            case Call():
                return self._of_call(expr)
            case tree.HelperCall():
                return self._helpers.get(expr.name, Effect.WRITES)
            case syntax.LayerCall():
                layer = self._plan.nodes[expr.owner.type.names].layer
                plain = layer is not None and not (layer.has_modes or layer.in_place)
                return Effect.READS if plain else Effect.WRITES
            case tree.MethodCall():
                return Effect.WRITES
            case tree.GetAttr():
                member = syntax.member_of(expr)
                return Effect.READS if member is None or member in self.members_set else Effect.NONE
        return Effect.NONE

    def of(self, expr: Expr) -> Effect:
        return max(map(self.of_node, walk.subexpressions(expr)))

    def writes(self, expr: Expr) -> bool:
        return self.of(expr) is Effect.WRITES

    def of_block(self, block: Block) -> Effect:
        effect = max(map(self.of_node, walk.all_expressions(block)), default=Effect.NONE)
        for statement in walk.statements(block):
            if isinstance(statement, tree.SetAttr):
                return Effect.WRITES
            # Leaving early, and unpacking a list, depend on what was written before.
            if isinstance(statement, tree.Unpack | tree.Raise | tree.Return):
                effect = max(effect, Effect.READS)
        return effect

    def _of_call(self, call: Call) -> Effect:
        name = syntax.operator(call)
        if call.schema.mutates or name in _VISIBLE or name in _RANDOM:
            return Effect.WRITES
        if name.startswith("rand") or "dropout" in name:
            return Effect.WRITES
        # These update their running statistics, though their schemas do not say so.
        if "batch_norm" in name or name == "instance_norm":
            return Effect.WRITES
        is_view = name in _VIEWS and all(map(_is_fixed, call.operands[1:])) and call.get("self")
        if (name in _FACTS or is_view) and not self.shapes_change:
            return Effect.NONE
        mutable = any(child.type.kind in _MUTABLE for child in walk.children(call))
        return Effect.READS if mutable else Effect.NONE


def _has_out(expr: Expr) -> bool:
    return isinstance(expr, Call) and any(
        a.mutated and a.keyword_only for a in expr.schema.arguments
    )


def _is_fixed(operand: Expr | None) -> bool:
    """No list that could be changed between here and there."""
    return (
        operand is None or isinstance(operand, tree.MakeList) or operand.type.kind not in _MUTABLE
    )
