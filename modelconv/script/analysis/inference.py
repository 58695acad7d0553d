"""Carrying facts through functions, and from one method into the methods that it calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce

from modelconv.model import FLOATING_DTYPES, Tensor
from modelconv.releases import Release
from modelconv.script.analysis.effects import changes_shape
from modelconv.script.analysis.facts import ANY_DTYPE, result_type
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement, Var
from modelconv.script.ir.types import Facts, Kind, Type

# Past so many different calls of one method, the rest share the answer for unknown operands.
_CALLS_PER_METHOD = 16
# A loop whose facts have not settled after so many rounds is given none.
_ROUNDS = 6


def merge(left: Type, right: Type) -> Type:
    """`left` with the facts that hold for both."""
    if right.kind is Kind.NONE:
        return left
    if left.kind is Kind.TENSOR:
        return left.knowing(left.facts.join(types.required(right).facts))
    if left.kind is Kind.OPTIONAL:
        return types.optional(merge(left.args[0], types.required(right)))
    right = types.required(right)
    if left.kind is right.kind and left.args and len(left.args) == len(right.args):
        return replace(left, args=tuple(map(merge, left.args, right.args)))
    return left


def all_facts(kind: Type) -> Hashable:
    return (kind.facts, *map(all_facts, kind.args))


def _with_facts(kind: Type, facts: Facts) -> Type:
    args = tuple([_with_facts(arg, facts) for arg in kind.args])
    return Type(kind.kind, args, kind.name, kind.names, facts)


def _as(declared: Type, known: Type) -> Type:
    """The declared type, with the facts of a value that it holds."""
    if declared == known and declared.kind is not Kind.UNION:
        return known
    if declared.kind is Kind.OPTIONAL and known.kind is not Kind.NONE:
        return types.optional(_as(declared.args[0], types.required(known)))
    if declared.kind is known.kind is not Kind.UNION and len(declared.args) == len(known.args):
        return replace(declared, args=tuple(map(_as, declared.args, known.args)))
    return _with_facts(declared, Facts())


def _given(function: Function, call: tree.MethodCall) -> list[Type]:
    pairs = zip(function.parameters, call.operands, strict=True)
    return [_as(parameter.variable.type, operand.type) for parameter, operand in pairs]


def _saved_facts(tensor: Tensor, is_constant: bool) -> Facts:
    # `.double()` and `.half()` change the weights of a converted module.
    may_change = tensor.dtype in FLOATING_DTYPES and not (is_constant and not tensor.shape)
    dtypes = FLOATING_DTYPES if may_change else frozenset({tensor.dtype})
    contiguous = tensor.is_contiguous
    return Facts(dtypes, len(tensor.shape), bool(tensor.shape), contiguous, contiguous, True)


class Inference:
    def __init__(self, program: Program, release: Release, assigned_members: set[str]) -> None:
        self.program = program
        self.release = release
        self.assigned_members = assigned_members
        self._results: dict[tuple[Type, str], dict[Hashable, Type]] = {}
        # The function itself is kept to keep its id.
        self._runs: dict[Hashable, tuple[Function, Type, Function]] = {}
        calls = [node for node in walk.nodes(program) if isinstance(node, tree.Call)]
        self.shapes_change = any(map(changes_shape, calls))
        self.lists_change = any(x.type.kind is not Kind.TENSOR for c in calls for x in c.written)

    def annotate(self, function: Function, is_entry: bool) -> Function:
        """The function with facts on its types. An entry's arguments come from the user."""
        facts = Facts(ANY_DTYPE, same_strides=is_entry)
        given = [_with_facts(parameter.variable.type, facts) for parameter in function.parameters]
        return self._run(function, given)[0]

    def annotate_for(self, function: Function, calls: Sequence[tree.MethodCall]) -> Function:
        """A free function with the facts that hold in each of these calls."""
        columns = zip(*(_given(function, call) for call in calls), strict=True)
        given = [reduce(merge, column) for column in columns]
        return self._run(function, given)[0]

    def _run(self, function: Function, given: list[Type]) -> tuple[Function, Type]:
        """The function with facts, and its result's type."""
        key = id(function), *map(all_facts, given)
        if key not in self._runs:
            run = _Run(self, function, given)
            annotated = function.having(run.block(function.body))
            self._runs[key] = annotated, run.returned or function.returns, function
        return self._runs[key][:2]

    def result(self, call: tree.MethodCall) -> Type:
        if call.owner.type.kind is Kind.CLASS:
            return call.type
        method = self.program.method(call.owner.type, call.name)
        known = self._results.setdefault((call.owner.type, call.name), {})
        declared = [parameter.variable.type for parameter in method.parameters]
        given = _given(method, call)
        key = tuple(map(all_facts, given))
        if key not in known and len(known) >= _CALLS_PER_METHOD:
            given, key = declared, ()
        if key not in known:
            known[key] = self._run(method, given)[1]
        return known[key]


class _Run:
    """One pass over a function. A variable's facts hold for every value that it is given."""

    def __init__(self, inference: Inference, function: Function, given: list[Type]) -> None:
        self._inference = inference
        self._returns = function.returns
        names = (parameter.variable.name for parameter in function.parameters)
        self._types = dict(zip(names, map(self._lasting, given), strict=True))
        self._changes = 0
        self.returned: Type | None = None

    def block(self, block: Block) -> Block:
        return tuple(map(self._statement, block))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, (tree.For, tree.While)):
            return self._loop(statement)
        statement = walk.map_expressions(statement, self._expression)
        match statement:
            case tree.Assign():
                self._learn(statement.target, statement.value)
                return statement
            case tree.Unpack(targets, tree.MakeTuple(items)):
                for target, item in zip(targets, items, strict=True):
                    self._learn(target, item)
            case tree.Unpack(targets, value):
                kinds = value.type.args * (len(targets) if value.type.kind is Kind.LIST else 1)
                for target, kind in zip(targets, kinds, strict=True):
                    self._learn(target, Var("", kind))
            case tree.Return(value):
                kind = _as(self._returns, value.type)
                self.returned = merge(self.returned, kind) if self.returned else kind
        return walk.map_blocks(statement, self.block)

    def _loop(self, loop: tree.For | tree.While) -> Statement:
        rounds = 0
        while True:
            changes, result = self._changes, walk.map_blocks(loop, self.block)
            if changes == self._changes:
                return walk.map_expressions(result, self._expression)
            rounds += 1
            if rounds == _ROUNDS:
                for inner in walk.statements(loop.body):
                    for target in walk.targets(inner):
                        self._types[target.name] = _with_facts(target.type, Facts())

    def _learn(self, target: Var, value: Expr) -> None:
        if isinstance(value, tree.Uninitialized):
            return
        kind = self._lasting(_as(target.type, value.type))
        if before := self._types.get(target.name):
            kind = merge(before, kind)
            self._changes += all_facts(kind) != all_facts(before)
        self._types[target.name] = kind

    def _lasting(self, kind: Type) -> Type:
        """Without the facts that an in-place operator somewhere could make untrue."""
        if self._inference.lists_change and kind.kind in (Kind.LIST, Kind.DICT):
            return _with_facts(kind, Facts())
        if self._inference.shapes_change and kind.kind is Kind.TENSOR:
            return kind.knowing(Facts(kind.facts.dtypes))
        return replace(kind, args=tuple(map(self._lasting, kind.args))) if kind.args else kind

    def _expression(self, value: Expr) -> Expr:
        if type(value) is Var:
            kind = self._types.get(value.name, value.type)
            return value if kind is value.type else Var(value.name, kind)
        if type(value) is tree.Const:
            return value
        value = walk.map_children(value, self._expression)
        if type(value) is tree.Call:
            kind = result_type(value, self._inference.release)
            return value if kind is value.type else tree.Call(value.schema, value.operands, kind)
        kind = self._type(value)
        return value if kind is value.type else replace(value, type=kind)

    def _type(self, value: Expr) -> Type:
        inference = self._inference
        match value:
            case tree.MethodCall():
                return inference.result(value)
            case tree.GetAttr() if value.name in inference.assigned_members:
                return value.type
            case tree.GetAttr() | tree.TensorConstant() if saved := inference.program.saved_tensor(
                value
            ):
                facts = _saved_facts(saved, isinstance(value, tree.TensorConstant))
                return self._lasting(value.type.knowing(facts))
            case tree.MakeTuple():
                items = (item.type for item in value.items)
                return replace(value.type, args=tuple(map(_as, value.type.args, items)))
            case tree.MakeList() if value.items and value.type.args[0] == types.TENSOR:
                common = reduce(merge, (item.type for item in value.items))
                return types.list_of(_as(types.TENSOR, common))
            case tree.TupleItem():
                return value.owner.type.args[value.index]
            case tree.Cast() if value.value.type == types.optional(value.type):
                return value.value.type.args[0]
        return value.type
