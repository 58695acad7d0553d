"""Where a function's values come from, which may share memory, and which are written to."""

from __future__ import annotations

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr, Function, Var
from modelconv.script.ir.types import Kind
from modelconv.script.operators.records import record

SHARED = (Kind.TENSOR, Kind.LIST, Kind.DICT, Kind.CLASS, Kind.ANY)


def _key(value: Expr) -> str | None:
    match value:
        case Var():
            return value.name if value.type.holds(*SHARED) else None
        case tree.TensorConstant():
            return f"constant {value.index}"
        case tree.GetAttr() if value.type.holds(*SHARED):
            return f"member {value.name}"
    return None


def _sources(value: Expr) -> list[str]:
    """The variables, members and constants whose memory `value` may share."""
    if key := _key(value):
        return [key]
    if not value.type.holds(*SHARED):
        return []
    operands = walk.children(value)
    if isinstance(value, tree.FunctionCall) and not value.shares:
        return []
    if isinstance(value, Call) and value.schema.foreign:
        operands = value.written
    elif isinstance(value, Call) and operands and operands[0].type.kind is Kind.TENSOR:
        operands = value.written or shared_operands(value)
    elif isinstance(value, Call) and operands and isinstance(operands[0], tree.MakeList):
        operands = () if value.schema.returns.kind is Kind.TENSOR else operands
    return [source for operand in operands for source in _sources(operand)]


def reads_container(call: Call) -> bool:
    """As `items[0]` does, and `cat(items)` does not."""
    first = call.operands[0] if call.operands else None
    return first is not None and bool(first.type.args) and record(call.schema.name).gives_items


def shared_operands(call: Call) -> tuple[Expr, ...]:
    """The operands whose memory the result may share."""
    is_first = record(call.schema.name).may_alias and not call.schema.foreign
    return walk.children(call)[:1] if is_first else call.written


class Aliases:
    """Groups of values that may share memory. It errs towards sharing."""

    def __init__(self, function: Function) -> None:
        self._parent: dict[str, str] = {}
        self._assignments = walk.assignments(function.body)
        self._definitions: dict[str, Call] = {}
        self._unpacked: dict[int, tuple[Var, ...]] = {}
        self.reads = walk.reads(function.body)
        # The position of each call in the text, and what the in-place ones write to.
        self._positions: dict[int, int] = {}
        self._writes: list[tuple[int, str]] = []
        # The innermost loop around each statement's value.
        self._loops: dict[int, int] = {}
        for statement in walk.statements(function.body):
            self._record(statement)
        written = [key for x in walk.all_operations(function.body) for key in self._visit(x)]
        self._written = {self._root(key) for key in written}
        self._last_write = {self._root(key): position for position, key in self._writes}

    def _record(self, statement: tree.Statement) -> None:
        targets = walk.targets(statement)
        if isinstance(statement, tree.Assign | tree.Unpack | tree.With):
            keys = [key for key in map(_key, targets) if key]
            self._merge(keys and keys + _sources(walk.expressions(statement)[0]))
        if isinstance(statement, tree.SetAttr):
            self._merge([f"member {statement.name}", *_sources(statement.value)])
        if isinstance(statement, tree.Assign) and isinstance(statement.value, Call):
            self._definitions[statement.target.name] = statement.value
        if isinstance(statement, tree.Unpack):
            self._unpacked[id(statement.value)] = targets
        if isinstance(statement, tree.For | tree.While):
            values = (
                x for inner in walk.statements(statement.body) for x in walk.expressions(inner)
            )
            self._loops.update((id(value), id(statement)) for value in values)

    def _visit(self, node: Expr) -> list[str]:
        """Take note of one node, and return what it may write to."""
        if isinstance(node, tree.FunctionCall) and not node.writes:
            return []
        if isinstance(node, tree.HelperCall) and node.name.endswith("_"):  # writes to its first
            return _sources(node.operands[0])
        if isinstance(node, tree.MethodCall):
            keys = [key for operand in node.operands for key in _sources(operand)]
            if isinstance(node, tree.FunctionCall):
                position = self._positions.setdefault(id(node), len(self._positions))
                self._writes += ((position, key) for key in keys)
                self._merge(keys if any(x.type.args for x in node.operands) else [])
            return keys
        if not isinstance(node, Call):
            return []
        position = self._positions.setdefault(id(node), len(self._positions))
        if not (written := node.written):
            return []
        keys = [key for operand in written for key in _sources(operand)]
        if written[0].type.kind is not Kind.TENSOR:  # a container takes items in
            self._merge([key for operand in walk.children(node) for key in _sources(operand)])
        if node.schema.foreign or written[0].type.kind is Kind.TENSOR:
            self._writes += ((position, key) for key in keys)
        return keys

    def _root(self, key: str) -> str:
        while (parent := self._parent.get(key, key)) != key:
            grandparent = self._parent.get(parent, parent)
            self._parent[key] = grandparent
            key = grandparent
        return key

    def _merge(self, keys: list[str]) -> None:
        for key in keys[1:]:
            self._parent[self._root(keys[0])] = self._root(key)

    def groups(self, value: Expr) -> set[str]:
        return {self._root(key) for key in _sources(value)}

    def is_written(self, value: Expr) -> bool:
        return not self._written.isdisjoint(self.groups(value))

    def is_changed_in_place(self, value: Expr) -> bool:
        """Unlike `is_written`, this does not count being passed to a method."""
        return not self._last_write.keys().isdisjoint(self.groups(value))

    def is_written_after(self, value: Expr, call: Call) -> bool:
        """Whether an in-place operator that follows `call` in the text may write to `value`."""
        position = self._positions.get(id(call), -1)
        return any(self._last_write.get(group, -1) > position for group in self.groups(value))

    def is_fixed(self, value: Expr | None) -> bool:
        """Whether this is a variable that is assigned once and never written to."""
        return (
            isinstance(value, Var)
            and self._assignments[value.name] <= 1
            and not self.is_written(value)
        )

    def definition(self, value: Expr | None) -> Call | None:
        if isinstance(value, Var) and self.is_fixed(value):
            return self._definitions.get(value.name)
        return None

    def sole_source(self, value: Expr, reader: Call) -> Call | None:
        """The call whose result `value` is, if `reader` alone reads it, and does so once."""
        if not isinstance(value, Var):
            return None
        if self.reads[value.name] != 1 or self._assignments[value.name] != 1:
            return None
        source = self._definitions.get(value.name)
        return source if self._loops.get(id(source)) == self._loops.get(id(reader)) else None

    def result_is_used(self, call: Call, index: int) -> bool:
        targets = self._unpacked.get(id(call))
        return targets is None or self.reads[targets[index].name] > 0
