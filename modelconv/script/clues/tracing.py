"""Follows the arguments of `forward` through the code, without running it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from modelconv.script.clues.knowledge import Clues, Knowledge, Part, Weight
from modelconv.script.clues.uses import USES, Each, Spelled, spell
from modelconv.script.clues.views import joined
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.records import record

# The first layers are near the start, and calls can multiply without end.
_MOST_STATEMENTS = 20_000
_MOST_CALL_DEPTH = 24
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//"}


@dataclass(frozen=True)
class _Container:
    """An argument that is a tuple, a list or a dict, or such an item of one."""

    name: str
    type: Type


@dataclass
class _Path:
    """The state on one way through a function."""

    values: dict[str, object]
    known: dict[str, Knowledge]


def item_name(container: str, key: object) -> str:
    """As `x[0]` or `x['a']`; `x[i]` stands for any item."""
    return f"{container}[{key!r}]" if isinstance(key, int | str) else f"{container}[i]"


def find_clues(program: Program, forward: Function) -> Clues:
    tracer = _Tracer(program)
    variables = (parameter.variable for parameter in forward.parameters)
    tracer.call(forward, [tracer.argument(x.name, x.type) for x in variables])
    return tracer.clues


def _either(paths: list[_Path]) -> _Path:
    first, *others = paths
    values, known = dict(first.values), dict(first.known)
    for other in others:
        values = {name: x for name, x in values.items() if other.values.get(name) == x}
        for name in known.keys() | other.known.keys():
            known[name] = known.get(name, Knowledge()).either(other.known.get(name, Knowledge()))
    return _Path(values, known)


def _is_followed(value: object) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, Part | _Container | Each | list) for item in value)
    return isinstance(value, Part | _Container | Each)


class _Tracer:
    def __init__(self, program: Program) -> None:
        self.clues = Clues()
        self._program = program
        self._values: dict[str, object] = {}
        self._returns: list[_Path] = []
        self._statements = self._depth = 0

    def argument(self, name: str, kind: Type) -> object:
        kind = types.required(kind)
        if kind.kind is Kind.TENSOR:
            return self.clues.input(name)
        if kind.kind is Kind.TUPLE:
            return [self.argument(item_name(name, i), item) for i, item in enumerate(kind.args)]
        return _Container(name, kind) if kind.kind in (Kind.LIST, Kind.DICT) else Spelled(name)

    def call(self, function: Function, operands: list[object]) -> object:
        if self._depth >= _MOST_CALL_DEPTH:
            return None
        caller = self._values, self._returns, dict(self.clues.known)
        names = (parameter.variable.name for parameter in function.parameters)
        self._values, self._returns = dict(zip(names, operands, strict=False)), []
        self._depth += 1
        if self._block(function.body):
            self._returns.append(_Path({}, self.clues.known))
        self._depth -= 1
        end = _either(self._returns) if self._returns else _Path({}, caller[2])
        self._values, self._returns, self.clues.known = caller[0], caller[1], end.known
        return end.values.get("")

    def _block(self, block: Block) -> bool:
        """Whether the end of the block is reached."""
        for statement in block:
            self._statements += 1
            if self._statements > _MOST_STATEMENTS:
                self._values = {}
                return True
            if not self._statement(statement):
                return False
        return True

    def _statement(self, statement: Statement) -> bool:
        value, *_ = map(self._value, walk.expressions(statement))
        match statement:
            case tree.Assign(target):
                self._values[target.name] = value
            case tree.Unpack(targets):
                self._values |= {x.name: self._item(value, i) for i, x in enumerate(targets)}
            case tree.If(_, body, orelse) if isinstance(value, bool):
                return self._block(body if value else orelse)
            case tree.If():
                return self._branches(statement)
            case tree.For() | tree.While():
                self._loop(statement)
            case tree.With():
                return self._block(statement.body)
            case tree.Return():
                self._returns.append(_Path({"": value}, dict(self.clues.known)))
                return False
        return not isinstance(statement, tree.Raise)

    def _branches(self, statement: tree.If) -> bool:
        start, ends = _Path(self._values, self.clues.known), []
        for block in walk.blocks(statement):
            self._values, self.clues.known = dict(start.values), dict(start.known)
            if self._block(block):
                ends.append(_Path(self._values, self.clues.known))
        end = _either(ends or [start])
        self._values, self.clues.known = end.values, end.known
        return bool(ends)

    def _loop(self, statement: tree.For | tree.While) -> None:
        """Follow the first round of a loop, which is taken to run, and forget what it assigns."""
        if isinstance(statement, tree.For):
            self._values[statement.target.name] = Spelled("i")
        self._block(statement.body)
        for inner in walk.statements(statement.body):
            for target in walk.targets(inner):
                self._values.pop(target.name, None)

    def _value(self, expr: Expr) -> object:
        operands = [self._value(child) for child in walk.children(expr)]
        match expr:
            case tree.Const():
                return expr.value
            case tree.Var():
                return self._values.get(expr.name)
            case tree.Cast():
                return operands[0]
            case tree.MakeList() | tree.MakeTuple():
                return operands
            case tree.TupleItem():
                return self._item(operands[0], expr.index)
            case tree.TensorConstant():
                return Weight("", self._program.constants[expr.index])
            case tree.GetAttr(owner, name) if owner.type.kind is Kind.MODULE:
                module = self._program.modules[owner.type.names].module
                tensor = module.parameters.get(name) or module.buffers.get(name)
                return tensor and Weight(".".join(owner.type.names), tensor)
            case tree.MethodCall(owner, name) if owner.type.kind is Kind.MODULE:
                method = self._program.modules[owner.type.names].methods[name]
                return self.call(method, operands[1:]) if _is_followed(operands) else None
            case tree.HelperCall(name) if _is_followed(operands):
                return self.call(self._program.helpers[name].function, operands)
            case tree.Call():
                return self._operator(expr, operands)
        return None

    def _item(self, container: object, key: object) -> object:
        if isinstance(container, _Container):
            return self.argument(item_name(container.name, key), container.type.args[-1])
        if isinstance(container, list) and isinstance(key, int):
            return container[key] if -len(container) <= key < len(container) else None
        return container.item if isinstance(container, Each) else None

    def _operator(self, call: tree.Call, values: list[object]) -> object:
        name = call.short_name
        first = values[0] if values else None
        if name == "__getitem__":
            return self._item(first, values[-1])
        if name in ("_unwrap_optional", "unchecked_unwrap_optional"):
            return first
        if record(call.schema.name).effect == "reshapes" or (
            call.schema.mutates and isinstance(first, list)
        ):
            # Any variable may be another name for what has changed.
            if isinstance(first, Part):
                self._values = {}
            self._values = {key: x for key, x in self._values.items() if x is not first}
            return None
        if name == "scalar_tensor" or (name == "to" and isinstance(first, Spelled)):
            return Spelled("?")
        if isinstance(first, Weight) and name in ("t", "to", "detach", "contiguous"):
            return replace(first, transposed=first.transposed != (name == "t"))
        if call.type.kind is Kind.INT and name in _SIGNS and None not in values:
            return Spelled(f" {_SIGNS[name]} ".join(_bracketed(spell(x)) for x in values))

        given = [a for a, x in zip(call.schema.arguments, call.operands, strict=False) if x]
        operands = {argument.name: x for argument, x in zip(given, values, strict=False)}
        operands = {key: x for key, x in operands.items() if not build.is_none(call.get(key))}
        if name == "cat":
            return joined(self.clues, first, operands.get("dim", 0))
        name = name.removesuffix("_")
        elementwise = USES["neg"] if _keeps_shape_and_dtype(name) else ()
        for argument, use in USES.get(name, elementwise):
            if isinstance(part := operands.get(argument) if argument else first, Part):
                return use(self.clues, part, {**operands, "op": name})
        return None


def _keeps_shape_and_dtype(name: str) -> bool:
    facts = record(name).facts.values()
    is_copy = any(words.dtype in ("first", "floating") for words in facts)
    return is_copy and record(name).has_rank("shape") and not name.endswith("_like")


def _bracketed(text: str) -> str:
    return f"({text})" if " " in text else text
