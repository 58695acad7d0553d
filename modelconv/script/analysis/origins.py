"""The calls that a value comes from, through variables, containers, members and other methods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from modelconv.script.analysis.aliases import reads_container, shared_operands
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Owner, Program
from modelconv.script.ir.types import Kind

Method: TypeAlias = tuple[Owner, str]
Value: TypeAlias = tuple[Method, Expr]
# A method's variable, its result if the name is empty, or a member if there is no method.
_Place: TypeAlias = tuple[Method | None, str]


class Origins:
    def __init__(self, program: Program) -> None:
        self.methods = {(owner, x.name): x for owner, x in walk.methods(program)}
        self._given: dict[_Place, list[Value]] = defaultdict(list)
        self.calls: list[tuple[Method, Call]] = []
        for method, function in self.methods.items():
            for statement in walk.statements(function.body):
                self._record(method, statement)

    def of(self, values: Iterable[Value], through: Callable[[Call], Iterable[Expr]]) -> set[Call]:
        """The calls behind `values`. `through` gives the operands to follow past a call."""
        pending, seen, found = list(values), set[_Place](), set[Call]()
        while pending:
            method, value = pending.pop()
            if place := _place(method, value):
                pending += () if place in seen else self._given[place]
                seen.add(place)
            elif isinstance(value, Call):
                found.add(value)
                operands = walk.children(value) if reads_container(value) else through(value)
                pending += ((method, operand) for operand in operands)
            else:
                pending += ((method, child) for child in walk.children(value))
        return found

    def written(self) -> set[Call]:
        """The calls whose result, or a view of it, an in-place operator is given."""
        values = ((method, x) for method, call in self.calls for x in call.written)
        return self.of((x for x in values if x[1].type.kind is Kind.TENSOR), shared_operands)

    def _record(self, method: Method, statement: tree.Statement) -> None:
        for place, value in self._moves(method, statement):
            self._given[place].append((method, value))
        for expression in walk.expressions(statement):
            for node in walk.subexpressions(expression):
                if isinstance(node, Call):
                    self.calls.append((method, node))
                for place, value in self._passed(method, node):
                    self._given[place].append((method, value))

    def _moves(self, method: Method, statement: tree.Statement) -> Iterator[tuple[_Place, Expr]]:
        match statement:
            case tree.Assign() | tree.Unpack():
                yield from (((method, x.name), statement.value) for x in walk.targets(statement))
            case tree.SetAttr():
                yield (None, statement.name), statement.value
            case tree.Return():
                yield (method, ""), statement.value

    def _passed(self, method: Method, node: Expr) -> Iterator[tuple[_Place, Expr]]:
        if isinstance(node, tree.MethodCall):
            callee = _callee(node)
            pairs = zip(self.methods[callee].parameters, node.operands, strict=True)
            yield from (((callee, x.variable.name), operand) for x, operand in pairs)
        elif isinstance(node, Call):
            for container in node.written:
                if container.type.kind is not Kind.TENSOR and (place := _place(method, container)):
                    yield from ((place, operand) for operand in walk.children(node))


def _callee(call: tree.MethodCall) -> Method:
    owner = call.owner.type
    return owner.names if owner.kind is Kind.MODULE else owner.name, call.name


def _place(method: Method, value: Expr) -> _Place | None:
    match value:
        case tree.Var():
            return method, value.name
        case tree.GetAttr():
            return None, value.name
        case tree.MethodCall():
            return _callee(value), ""
    return None
