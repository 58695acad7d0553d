"""The evaluator on a plan's methods. Its clients follow code without the model's weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelconv import model
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover.weighted import NoMatchError
from modelconv.script.evaluate.machine import Machine, OutOfBudgetError
from modelconv.script.ir.tree import Function
from modelconv.script.ir.types import LIBRARY, Kind, Type

_CANNOT_TELL = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class PlanMachine(Machine):
    def __init__(self, plan: Plan, budget: int) -> None:
        super().__init__(plan.program, budget)
        self.plan = plan

    def run(self, function: Function, arguments: Sequence[object]) -> Any:
        """Raises NoMatchError for code that it cannot follow, and RaisedError where that raises."""
        try:
            return self.call(None, function, arguments)
        except (OutOfBudgetError, *_CANNOT_TELL) as error:
            raise NoMatchError from error

    def tensor(self, saved: model.Tensor) -> Any:
        raise NoMatchError

    def is_tensor(self, value: object) -> bool:
        raise NoMatchError

    def set_member(self, owner: Any, name: str, value: Any) -> None:
        raise NoMatchError

    def method(self, owner: Type, name: str) -> Function:
        if owner == LIBRARY:
            return self.plan.library[name]
        if owner.kind is not Kind.MODULE:
            raise NoMatchError
        return self.plan.nodes[owner.names].methods[name]
