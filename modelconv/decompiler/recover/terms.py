"""The evaluator with texts for tensors, which gives the formula of one way through a method."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Container
from dataclasses import field
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.recover.evaluation import PlanMachine
from modelconv.decompiler.recover.weighted import require
from modelconv.frozen import frozen
from modelconv.model import DType
from modelconv.script.evaluate.machine import Scope
from modelconv.script.ir import tree
from modelconv.script.ir.tree import Call, Expr

_BUDGET = 20_000
_LONGEST = 200


@frozen
class Term:
    """A tensor. A mask of booleans and its form as shifts of the scores are one term."""

    text: str
    is_bool: bool = field(default=False, compare=False, repr=False)


def term(name: str, *operands: object) -> Term:
    """Options at the end that are off are left out, as releases differ in how many there are."""
    while operands and (operands[-1] is None or operands[-1] is False):
        operands = operands[:-1]
    text = f"{name}{operands}"
    return Term(hashlib.sha256(text.encode()).hexdigest() if len(text) > _LONGEST else text)


@frozen
class Situation:
    training: bool = False
    gradients: bool = False
    rank: int = 3
    # To every question about the values in a mask.
    answer: bool = False
    # The length of every axis.
    width: object = field(default=2, compare=False)

    def size(self, tensor: Term) -> list[object]:
        return [self.width] * (
            2 if tensor.text.endswith("mask") or "triu" in tensor.text else self.rank
        )


class Terms(PlanMachine):
    """It follows the methods of `node`. The call of a submodule is a term."""

    def __init__(
        self, plan: Plan, node: Node, situation: Situation, attentions: Container[Node]
    ) -> None:
        super().__init__(plan, _BUDGET)
        self._node, self._situation, self._attentions = node, situation, attentions

    def holds(self, condition: Any, statement: tree.If | tree.While) -> bool:
        require(not isinstance(condition, Term))
        return bool(condition)

    def _name(self, node: Node, *member: str) -> str:
        return ".".join((*node.path[len(self._node.path) :], *member))

    def value(self, expr: Expr, scope: Scope) -> Any:
        if isinstance(expr, tree.GetAttr):
            owner = self.plan.owner(expr)
            if expr.name == "training":
                return self._situation.training
            if expr.name in owner.tensors:
                return Term(self._name(owner, expr.name))
            return self.loaded(owner.attributes[expr.name].value)
        if isinstance(expr, tree.MethodCall) and self.plan.owner(expr) is not self._node:
            return self._call(self.plan.owner(expr), expr.name, self.values(expr.operands, scope))
        return super().value(expr, scope)

    def _call(self, owner: Node, method: str, operands: list[Any]) -> Any:
        if owner not in self._attentions:
            require(method == "forward")
            return term(self._name(owner), *operands)
        if method == "merge_masks":
            return (term("merged", *operands[:2]) if any(operands[:2]) else None,) * 2
        require(method == "forward")
        query, key, value, padding, _, mask, *rest = operands
        return term(self._name(owner), query, key, value, padding, mask, *rest[1:]), None

    def operator(self, call: Call, operands: list[Any]) -> Any:
        situation = self._situation
        match syntax.operator(call), operands:
            case "is_grad_enabled" | "prim::requires_grad", _:
                return situation.gradients or bool(operands)
            case (
                "is_autocast_enabled" | "has_torch_function" | "prim::is_cuda" | "prim::is_nested",
                _,
            ):
                return False
            case "prim::device" | "prim::type" | "str", _:
                return "cpu"
            case "find", [str(text), part, *_]:
                return text.find(part)
            case "prim::dtype", [tensor]:
                return (DType.bool if tensor.is_bool else DType.float32).code
            case "is_floating_point", [tensor]:
                return not tensor.is_bool
            case "dim", [tensor]:
                return len(situation.size(tensor))
            case "size", [tensor, *axis]:
                return situation.size(tensor)[axis[0]] if axis else situation.size(tensor)
            case "Bool" | "_nested_tensor_from_mask_left_aligned", _:
                return situation.answer
            case "masked_fill_", [zeros, Term(text), low] if low == -math.inf:
                require(zeros.text.startswith(term("zeros_like", Term(text)).text[:-2]))
                return Term(text)
            case "to", [tensor, *_] if syntax.only_gives(call, "self", "device"):
                return tensor
            case "warn", _:
                return None
            case "add", [left, right, 1]:
                return term("add", left, right)
            case "_transformer_encoder_layer_fwd" as name, [*rest, None, _]:  # the kind of no mask
                return term(name, *rest)
            case "gelu", [tensor, "none"]:
                return term("gelu", tensor)
        require(syntax.is_tensor(call) and not call.schema.mutates)
        return term(syntax.operator(call), *operands)
