"""Follows every way through a small method, and gives what each computes as one expression.

No tensor is touched. A way is chosen by the module's mode, by the rank of the input, and by the
tests of sizes. Ways that raise are left out, so what remains is the method without its checks.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.decompiler.recover.weighted import COUNTER, NoMatchError, require
from modelconv.decompiler.simplify import idioms
from modelconv.decompiler.simplify.folding import uncast
from modelconv.script.analysis.effects import Effect, of_call
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Call, Const, Expr, Function, MakeList, Var
from modelconv.script.ir.types import Kind, Type, required
from modelconv.script.operators.fold import fold

INPUT = Var("x", types.TENSOR)
_RANKS = range(1, 7)
_MAX_STEPS = 30_000
_MAX_SIZE = 400
_MEASURES = ("size", "dim", "numel", "len", "prim::dtype", "prim::device", "is_floating_point")
_T = TypeVar("_T")


@dataclass
class Way:
    result: Expr = syntax.NONE
    # None where the way did not ask.
    training: bool | None = None
    rank: int | None = None
    # The calls that write or draw random numbers.
    effects: list[Expr] = field(default_factory=list)
    # The operators that were applied to a batch norm's counter, in order.
    counting: list[str] = field(default_factory=list)


class _RaisedError(Exception):
    pass


def ways(plan: Plan, node: Node, function: Function, arguments: Sequence[Expr]) -> Iterator[Way]:
    """Raises NoMatchError for code that does more than a layer might."""
    pending: list[dict[Hashable, object]] = [{}]
    steps = iter(range(_MAX_STEPS))
    while pending:
        run = _Run(plan, node, pending.pop(), pending, steps)
        try:
            run.way.result = run.call(function, arguments)
        except _RaisedError:
            continue
        yield run.way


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


class _Run:
    """One way. At an open question it takes the first answer, and leaves the others pending."""

    def __init__(
        self,
        plan: Plan,
        node: Node,
        answers: dict[Hashable, object],
        pending: list[dict[Hashable, object]],
        steps: Iterator[int],
    ) -> None:
        self.way = Way()
        self._plan, self._node = plan, node
        self._answers, self._pending, self._steps = answers, pending, steps
        self._frames: list[dict[str, Expr]] = []
        self._sizes: dict[int, tuple[Expr, int]] = {}
        # The lists that were made here and that only variables hold, which may grow.
        self._own_lists: dict[int, Expr] = {}

    def _choose(self, question: Hashable, options: Sequence[_T]) -> _T:
        if question not in self._answers:
            self._pending += ({**self._answers, question: other} for other in options[1:])
        answer = self._answers.setdefault(question, options[0])
        return next(option for option in options if option == answer)

    def call(self, function: Function, arguments: Sequence[Expr]) -> Expr:
        names = (parameter.variable.name for parameter in function.parameters)
        self._frames.append(dict(zip(names, arguments, strict=True)))
        result = self._block(function.body)
        self._frames.pop()
        return result or syntax.NONE

    def _block(self, block: Block) -> Expr | None:
        for statement in block:
            require(next(self._steps, None) is not None)
            if (result := self._statement(statement)) is not None:
                return result
        return None

    def _statement(self, statement: tree.Statement) -> Expr | None:
        frame = self._frames[-1]
        match statement:
            case tree.Assign(target, value):
                frame[target.name] = self._value(value)
            case tree.Unpack(targets, value):
                whole = self._value(value)
                for index, target in enumerate(targets):
                    frame[target.name] = self._sized(_item(whole, index, target.type))
            case tree.Evaluate(value):
                self._value(value)
            case tree.If(condition, body, orelse):
                return self._block(body if self._holds(self._value(condition)) else orelse)
            case tree.For(target, count, body):
                for index in range(_integer(self._value(count))):
                    require(next(self._steps, None) is not None)
                    frame[target.name] = Const(index, types.INT)
                    require(self._block(body) is None)
            case tree.While(condition, body):
                while _integer(self._value(condition)):
                    require(next(self._steps, None) is not None and self._block(body) is None)
            case tree.SetAttr(_, name, value) if name == COUNTER:
                require(syntax.calls(self._value(value), "add") and self.way.counting == ["add"])
                self.way.counting = ["add_"]
            case tree.Return(value):
                return self._value(value)
            case tree.Raise():
                raise _RaisedError
            case _:
                raise NoMatchError
        return None

    def _holds(self, condition: Expr) -> bool:
        if isinstance(condition, Const):
            return bool(condition.value)
        for part in walk.subexpressions(condition):
            if not syntax.is_tensor(part) and any(map(syntax.is_tensor, walk.children(part))):
                require(syntax.calls(part, *_MEASURES) or _is_batch_size(part))
        return self._choose(sketch(condition), (False, True))

    def _value(self, expr: Expr) -> Expr:
        match expr:
            case Var():
                require(expr.name in self._frames[-1])
                return self._frames[-1][expr.name]
            case tree.GetAttr() if syntax.path_of(expr.owner) == self._node.path:
                return self._member(expr)
            case tree.Cast() if (inner := uncast(expr)) is not expr:
                return self._value(inner)
        expr = walk.map_children(expr, self._value)
        match expr:
            case tree.MethodCall(owner, name, operands):
                require(syntax.path_of(owner) == self._node.path and len(self._frames) < 20)
                return self.call(self._node.methods[name], operands)
            case tree.TupleItem(owner, index, kind):
                expr = _item(owner, index, kind)
            case Call():
                expr = self._operator(expr)
            case tree.HelperCall():
                if (plain := idioms.without_allowance(expr)) is not expr:
                    return plain
                self.way.effects.append(expr)
            case MakeList() | tree.MakeTuple():
                for item in expr.items:
                    self._own_lists.pop(id(item), None)
                self._own_lists[id(expr)] = expr
        return self._sized(expr)

    def _sized(self, expr: Expr) -> Expr:
        """Code that uses each result twice doubles the expression at every step."""
        size = 1 + sum(self._sizes.get(id(x), (x, 1))[1] for x in walk.children(expr))
        require(size <= _MAX_SIZE)
        self._sizes[id(expr)] = expr, size
        return expr

    def _member(self, member: tree.GetAttr) -> Expr:
        if member.name == "training":
            self.way.training = self._choose("training", (False, True))
            return Const(self.way.training, types.BOOL)
        if member.name in self._node.attributes:
            return _literal(self._node.attributes[member.name].value, member.type)
        return tree.GetAttr(member.owner, member.name, required(member.type))

    def _rank(self, tensor: Expr) -> int | None:
        if tensor == INPUT:
            self.way.rank = self._choose("rank", _RANKS)
            return self.way.rank
        if syntax.calls(tensor, "unsqueeze") and (rank := self._rank(tensor["self"])):
            return rank + 1
        return None

    def _operator(self, call: Call) -> Expr:
        name, operands = syntax.operator(call), walk.children(call)
        match name, operands:
            case "warn", _:
                return syntax.NONE
            case "dim", [tensor] if rank := self._rank(tensor):
                return Const(rank, types.INT)
            case "size", [tensor] if rank := self._rank(tensor):
                axes = (Const(axis, types.INT) for axis in range(rank))
                sizes = (
                    syntax.make_call("aten::size", types.INT, self=tensor, dim=x) for x in axes
                )
                return MakeList(tuple(sizes), call.type)
            case "_unwrap_optional" | "prim::unchecked_unwrap_optional", [value]:
                return value
            case "append", [MakeList() as old, item] if self._own_lists.pop(id(old), None):
                new = MakeList((*old.items, item), old.type)
                self._own_lists[id(new)] = new
                for frame in self._frames:
                    frame.update({key: new for key, value in frame.items() if value is old})
                return new
            case _, [first, *_] if syntax.member_of(first) == (self._node.path, COUNTER):
                is_step = name in ("add", "add_") and self._plan.adds_one(call)
                require(is_step or name == "Float")
                self.way.counting.append(name)
                return call
        if (found := _on_lists(call) or fold(call)) is not call:
            return found
        restored = idioms.restore_call(self._plan, call)
        if of_call(call, False) is Effect.WRITES:
            self.way.effects.append(restored)
        return restored


def _is_batch_size(expr: Expr) -> bool:
    return sketch(expr) == "Int(select(batch_sizes, 0, 0))"


def _integer(expr: Expr) -> int:
    if not isinstance(expr, Const) or not isinstance(expr.value, int):
        raise NoMatchError
    return expr.value


def _item(whole: Expr, index: int, kind: Type) -> Expr:
    if isinstance(whole, MakeList | tree.MakeTuple):
        require(index < len(whole.items))
        return whole.items[index]
    return tree.TupleItem(whole, index, kind)


def _literal(value: object, kind: Type) -> Expr:
    kind = required(kind)
    if isinstance(value, list) and kind.kind is Kind.LIST:
        return MakeList(tuple(_literal(item, kind.args[0]) for item in value), kind)
    if isinstance(value, tuple) and kind.kind is Kind.TUPLE:
        return tree.MakeTuple(tuple(map(_literal, value, kind.args)), kind)
    if value is not None and not isinstance(value, int | float | str):
        raise NoMatchError
    return syntax.NONE if value is None else Const(value, kind)


def _on_lists(call: Call) -> Expr | None:
    """What `fold` leaves alone: the operators on lists and ranges whose lengths are known."""
    name, operands = syntax.operator(call), walk.children(call)
    values: list[Any] = [
        syntax.constant(syntax.operand(call, each.name)) for each in call.schema.arguments
    ]
    match name, operands, values:
        case "list", [MakeList(items)], _:
            return MakeList(items, call.type)
        case "add", [MakeList(left), MakeList(right)], _:
            return MakeList(left + right, call.type)
        case "slice", [MakeList(items), *_], [_, *ends] if all(map(_is_bound, ends)):
            return MakeList(items[slice(*ends)], call.type) if ends[2:] != [0] else None
        case "__contains__", _, [tuple() as known, item] if item is not syntax.UNKNOWN:
            return Const(item in known, types.BOOL)
        case "prim::min", _, [tuple() as known] if known and call.type == types.INT:
            return Const(min(known), types.INT)
        case "floor", _, [float(number)] if abs(number) < 2**53 and call.type == types.INT:
            return Const(math.floor(number), types.INT)
        case "__range_length", _, [int(start), int(stop), int(step)] if step > 0:
            return Const(max(-((start - stop) // step), 0), types.INT)
        case "__derive_index", _, [int(index), int(start), int(step)]:
            return Const(start + index * step, types.INT)
    return None


def _is_bound(value: object) -> bool:
    return value is None or isinstance(value, int)
