"""What a call does beside giving its result, which decides whether it may be dropped or moved."""

from __future__ import annotations

from enum import IntEnum

from modelconv.script.analysis.aliases import SHARED
from modelconv.script.frontend.typer.helper_library import helper
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.operators.records import record

_MUTABLE = (*SHARED, Kind.GENERATOR, Kind.TUPLE, Kind.OPTIONAL, Kind.UNION)


class Effect(IntEnum):
    NONE = 0
    READS = 1  # of memory that can change
    WRITES = 2  # to memory, to the random generator or to the screen

    def conflicts(self, other: Effect) -> bool:
        return self + other > Effect.WRITES


def of_call(call: Call, shapes_change: bool = True) -> Effect:
    """The effect in any mode, since `.train()` may switch a layer that the call becomes."""
    effect = record(call.schema.name).effect
    if effect == "state":
        return Effect.READS
    if call.schema.mutates or effect not in ("plain", "sizes", "view"):
        return Effect.WRITES
    operands = walk.children(call)
    if effect != "plain" and not shapes_change:
        # A list that is not written out could be changed between here and there.
        others = (x for x in operands[1:] if not isinstance(x, tree.MakeList))
        if effect == "sizes" or (call.get("self") and not any(map(is_mutable, others))):
            return Effect.NONE
    return Effect.READS if any(map(is_mutable, operands)) else Effect.NONE


def is_mutable(value: Expr) -> bool:
    return value.type.kind in _MUTABLE


def changes_shape(node: Expr) -> bool:
    """Whether it changes a tensor's rank or strides, under every name that the tensor has."""
    return isinstance(node, Call) and (
        node.schema.foreign or record(node.schema.name).effect == "reshapes" or node.schema.has_out
    )


def acts(statement: tree.Statement) -> bool:
    """Whether it has an effect, apart from those of its blocks."""
    is_act = type(statement) in (tree.SetAttr, tree.With, tree.Raise)
    return is_act or any(map(must_run, walk.expressions(statement)))


def must_run(value: Expr) -> bool:
    """Whether evaluating `value` as it stands has an effect."""
    return any(map(_must_run, walk.operations(value)))


def _must_run(node: Expr) -> bool:
    if isinstance(node, Call) and node.schema.foreign:
        return True
    if isinstance(node, Call):
        if record(node.schema.name).effect in ("plain", "sizes", "view"):
            return node.schema.mutates
        is_evaluating = build.literal(node.get("training") or node.get("train")) is False
        return node.schema.mutates or (of_call(node) is Effect.WRITES and not is_evaluating)
    if isinstance(node, tree.HelperCall):
        return node.name.endswith("_") or any(
            isinstance(statement, tree.Raise) or any(map(must_run, walk.expressions(statement)))
            for statement in walk.statements(helper(node.name).function.body)
        )
    return node.acts if isinstance(node, tree.FunctionCall) else isinstance(node, tree.MethodCall)
