"""What a piece of code reads and writes, which decides what may move past what."""

from __future__ import annotations

from functools import cached_property

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.script.analysis.effects import Effect, changes_shape, is_mutable, of_call
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Call, Expr


class Effects:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._helpers: dict[str, Effect] = {}

    @cached_property
    def shapes_change(self) -> bool:
        helpers = (helper.function for helper in self.plan.program.helpers.values())
        if self.plan.may_change_shapes:
            found = self.plan.operations((*helpers, *self.plan.functions()))
            self.plan.may_change_shapes = any(map(changes_shape, found))
        return self.plan.may_change_shapes

    def _of_helper(self, name: str) -> Effect:
        if name not in self._helpers:
            body = self.plan.program.helpers[name].function.body
            self._helpers[name] = max(Effect.READS, self.of_block(body))
        return self._helpers[name]

    def of_node(self, expr: Expr) -> Effect:
        """The effect of `expr` itself, without that of its operands."""
        match expr:
            case Call():
                if not expr.schema.name.startswith("python::"):
                    return of_call(expr, self.shapes_change)
                return Effect.READS if any(map(is_mutable, walk.children(expr))) else Effect.NONE
            case tree.MakeList():
                pass
            case tree.GetAttr():
                is_fixed = syntax.member_of(expr) and expr.name not in self.plan.assigned
                return Effect.NONE if is_fixed else Effect.READS
            case tree.HelperCall():
                return self._of_helper(expr.name)
            case tree.FunctionCall():
                return Effect.WRITES if expr.acts else Effect.READS
            case syntax.LayerCall():
                layer = self.plan.owner(expr).layer
                plain = layer is not None and not (layer.has_modes or layer.in_place)
                return Effect.READS if plain else Effect.WRITES
            case tree.ToList() | tree.TypeTest():
                return Effect.READS
            case tree.MethodCall():
                return Effect.WRITES
        return Effect.NONE

    def of(self, expr: Expr) -> Effect:
        return max(map(self.of_node, walk.operations(expr)), default=Effect.NONE)

    def writes(self, expr: Expr) -> bool:
        return self.of(expr) is Effect.WRITES

    def of_block(self, block: Block) -> Effect:
        effect = max(map(self.of_node, walk.all_operations(block)), default=Effect.NONE)
        for statement in walk.statements(block):
            if type(statement) in (tree.SetAttr, tree.With):
                return Effect.WRITES
            # Leaving early, and unpacking a list, depend on what was written before.
            if type(statement) in (tree.Unpack, tree.Raise, tree.Return):
                effect = max(effect, Effect.READS)
        return effect
