"""Follows every way through a small method, and gives what each computes as one expression.

No tensor is touched. A way is chosen by the module's mode, by the rank of the input, and by the
tests of sizes. Ways that raise are left out, so what remains is the method without its checks.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.recover.evaluation import PlanMachine
from modelconv.decompiler.recover.weighted import COUNTER, require
from modelconv.decompiler.simplify import idioms
from modelconv.frozen import changing
from modelconv.script.analysis.effects import Effect, of_call
from modelconv.script.evaluate.fold import fold
from modelconv.script.evaluate.machine import RaisedError, Scope
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Const, Expr, Function, Var
from modelconv.script.ir.types import Type, required

INPUT = Var("x", types.TENSOR)
_RANKS = range(1, 7)
_BUDGET = 100_000
_MAX_SIZE = 400
_BATCH_SIZE = "Int(select(batch_sizes, 0, 0))"
_MEASURES = ("size", "dim", "numel", "len", "prim::dtype", "prim::device", "is_floating_point")


@changing
class Way:
    result: Expr = syntax.NONE
    # None where the way did not ask.
    training: bool | None = None
    rank: int | None = None
    # The calls that write or draw random numbers.
    effects: list[Expr] = field(default_factory=list)
    # The operators that were applied to a batch norm's counter, in order.
    counting: list[str] = field(default_factory=list)


def ways(plan: Plan, node: Node, function: Function, arguments: Sequence[Expr]) -> Iterator[Way]:
    """Raises NoMatchError for code that does more than a layer might."""
    pending: list[dict[Hashable, Any]] = [{}]
    budget = _BUDGET
    while pending:
        run = _Run(plan, node, pending, budget)
        with suppress(RaisedError):
            yield run.follow(function, arguments)
        budget -= run.spent


def sketch(expr: Expr, *core: Expr) -> str:
    """A short text to compare with what is expected, in which `core` is written `r`."""
    if any(expr is each for each in core):
        return "r"
    inner = ", ".join(sketch(child, *core) for child in walk.children(expr))
    match expr:
        case Var():
            return expr.name
        case Const():
            return repr(expr.value)
        case tree.TupleItem():
            return f"{inner}[{expr.index}]"
        case tree.MakeList() | tree.MakeTuple():
            return f"({inner})"
        case tree.GetAttr():
            return f".{expr.name!r}"
    return f"{syntax.operator(expr) or type(expr).__name__}({inner})"


class _Run(PlanMachine):
    """One way. What is not known is an expression, and the rest a plain value.

    At an open question it takes the first answer, and leaves the others in `pending`.
    """

    def __init__(
        self, plan: Plan, node: Node, pending: list[dict[Hashable, Any]], budget: int
    ) -> None:
        super().__init__(plan, budget)
        self._node, self._way = node, Way()
        self._answers, self._pending = pending.pop(), pending
        # Each attribute that was read, beside its copy, which the code must leave as it is.
        self._attributes: list[tuple[object, object]] = []

    def follow(self, function: Function, arguments: Sequence[Expr]) -> Way:
        result = self.run(function, list(map(_unquoted, arguments)))
        require(all(saved == copy for saved, copy in self._attributes))
        self._way.result = _quoted(result, function.returns)
        return self._way

    def _choose(self, question: Hashable, options: Sequence[Any]) -> Any:
        if question not in self._answers:
            self._pending += ({**self._answers, question: other} for other in options[1:])
        return self._answers.setdefault(question, options[0])

    def knows(self, value: object) -> bool:
        return not isinstance(value, Expr)

    def holds(self, condition: Any, statement: tree.If | tree.While) -> bool:
        if self.knows(condition):
            return bool(condition)
        require(isinstance(statement, tree.If))
        for part in walk.subexpressions(condition):
            if not syntax.is_tensor(part) and any(map(syntax.is_tensor, walk.children(part))):
                require(syntax.calls(part, *_MEASURES) or sketch(part) == _BATCH_SIZE)
        return bool(self._choose(sketch(condition), (False, True)))

    def item(self, whole: Any, index: int, kind: Type) -> Any:
        return whole[index] if self.knows(whole) else tree.TupleItem(whole, index, kind)

    def items(self, whole: Any, targets: Sequence[Var]) -> Sequence[Any]:
        return [self.item(whole, index, target.type) for index, target in enumerate(targets)]

    def set_member(self, owner: Any, name: str, value: Any) -> None:
        require(name == COUNTER and syntax.calls(value, "add") and self._way.counting == ["add"])
        self._way.counting = ["add_"]

    def value(self, expr: Expr, scope: Scope) -> Any:
        match expr:
            case tree.Self() | tree.TensorConstant():
                return expr
            case tree.GetAttr() if syntax.path_of(expr.owner) == self._node.path:
                return self._member(expr)
            case tree.GetAttr() | tree.HelperCall() | tree.TypeTest() | tree.ToList():
                made = walk.map_children(expr, lambda x: _quoted(self.value(x, scope), x.type))
                if isinstance(made := idioms.without_allowance(made), tree.HelperCall):
                    self._way.effects.append(made)
                return _bounded(made)
        return super().value(expr, scope)

    def _member(self, member: tree.GetAttr) -> Any:
        if member.name == "training":
            self._way.training = self._choose("training", (False, True))
            return self._way.training
        if (attribute := self._node.attributes.get(member.name)) is None:
            return tree.GetAttr(member.owner, member.name, required(member.type))
        self._attributes.append((attribute.value, copy := self.loaded(attribute.value)))
        return copy

    def _rank(self, tensor: Expr) -> int | None:
        if tensor == INPUT:
            self._way.rank = int(self._choose("rank", _RANKS))
            return self._way.rank
        if syntax.calls(tensor, "unsqueeze") and (rank := self._rank(tensor["self"])):
            return rank + 1
        return None

    def operator(self, call: Call, operands: list[Any]) -> Any:
        given = (x and _quoted(y, x.type) for x, y in zip(call.operands, operands, strict=True))
        call = Call(call.schema, tuple(given), call.type)
        match name := syntax.operator(call), walk.children(call):
            case "warn", _:
                return None
            case "dim", [tensor] if rank := self._rank(tensor):
                return rank
            case "size", [tensor] if rank := self._rank(tensor):
                axes = (Const(axis, types.INT) for axis in range(rank))
                return [syntax.make_call("aten::size", types.INT, self=tensor, dim=x) for x in axes]
            case "_unwrap_optional" | "prim::unchecked_unwrap_optional", _:
                return operands[0]
            case _, [first, *_] if syntax.member_of(first) == (self._node.path, COUNTER):
                require(name == "Float" or (name in ("add", "add_") and self.plan.adds_one(call)))
                self._way.counting.append(name)
                return call
        if (folded := fold(call)) is not call:
            return _unquoted(folded)
        restored = _bounded(idioms.restore_call(self.plan, call))
        if of_call(call, False) is Effect.WRITES:
            self._way.effects.append(restored)
        return restored


def _bounded(expr: Expr) -> Expr:
    """Refuse a huge expression. Code that uses each result twice doubles it at every step."""
    require(len(walk.subexpressions(expr)) <= _MAX_SIZE)
    return expr


def _quoted(value: Any, kind: Type) -> Expr:
    """A value of the machine as an expression."""
    kind = required(kind)
    if isinstance(value, list | tuple):
        kinds = kind.args * len(value) if isinstance(value, list) else kind.args
        require(len(kinds) == len(value) <= _MAX_SIZE)
        maker = tree.MakeList if isinstance(value, list) else tree.MakeTuple
        return maker(tuple(map(_quoted, value, kinds)), kind)
    if isinstance(value, Expr):
        return value
    require(isinstance(value, int | float | str | None))
    return syntax.NONE if value is None else Const(value, kind)


def _unquoted(expr: Expr) -> Any:
    if isinstance(expr, tree.MakeTuple):
        return tuple(map(_unquoted, expr.items))
    return expr.value if isinstance(expr, Const) else expr
