"""Runs the typed tree literally: control flow, calls, members and plain operators.

A value is a number, a string, None, a list, a tuple, a dict, an `Object` or an `EnumValue`. A
dtype, layout or memory format is its code. What a tensor or a device is, is up to the client, which
subclasses `Machine`. One that has values that it does not know also overrides `knows`, and the
methods that must look into a value: `holds`, `items`, `item`, `member` and `has_type`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, TypeAlias, assert_never

from modelconv import model
from modelconv.frozen import changing
from modelconv.model import SETSTATE, EnumValue
from modelconv.script.evaluate import plain
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Block, Call, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind, Type

Scope: TypeAlias = dict[str, Any]

_MAX_DEPTH = 150
PYTHON_TYPES = {
    Kind.INT: int,
    Kind.FLOAT: float,
    Kind.COMPLEX: complex,
    Kind.BOOL: bool,
    Kind.STR: str,
    Kind.NONE: type(None),
}


class RaisedError(Exception):
    """The code raised an exception, as it would have under the release that wrote it."""


class OutOfBudgetError(Exception):
    pass


@changing
class Object:
    """A module or an object of a script class."""

    type: Type
    members: dict[str, Any] = field(default_factory=dict)
    # A module's members as the reader has them. Each is loaded when it is first read.
    saved: Mapping[str, object] = field(default_factory=dict)


class Machine(ABC):
    """The state of one model, which lasts from call to call.

    `budget` bounds its time and memory: a statement costs 1, and so does an item of a container.
    """

    def __init__(self, program: Program, budget: float = math.inf) -> None:
        self.program = program
        self.budget = budget
        self.spent = 0
        # The `self` of each call in progress. A helper has None.
        self.selves: list[Any] = []
        # What has been made of each of the reader's objects, which is kept to keep its id.
        self._made: dict[int, tuple[object, Any]] = {}

    @abstractmethod
    def operator(self, call: Call, operands: list[Any]) -> Any:
        """What a call gives that `plain` does not answer. No operand is left out."""

    def tensor(self, saved: model.Tensor) -> Any:
        """The client's tensor for one of the reader's. It is asked for once."""
        return saved

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, model.Tensor)

    def device(self, name: str) -> Any:
        return name

    def knows(self, value: object) -> bool:
        return True

    def holds(self, condition: Any, statement: tree.If | tree.While) -> bool:
        return bool(condition)

    def item(self, whole: Any, index: int, kind: Type) -> Any:
        return whole[index]

    def items(self, whole: Any, targets: Sequence[tree.Var]) -> Sequence[Any]:
        if len(whole) != len(targets):
            raise RaisedError(f"expected {len(targets)} items, and found {len(whole)}")
        return list(whole)

    def to_list(self, tensor: Any) -> Any:
        return tensor.tolist()

    def member(self, owner: Any, name: str) -> Any:
        if isinstance(owner, EnumValue):
            names = {value: key for key, value in self.program.enums[owner.class_name].items()}
            return names[owner.value] if name == "name" else owner.value
        if name not in owner.members:
            if name not in owner.saved:
                raise RaisedError(f"the member {name} has no value")
            found = owner.saved[name]
            is_module = isinstance(found, model.Module)
            made = self.module((*owner.type.names, name)) if is_module else self.loaded(found)
            owner.members[name] = made
        return owner.members[name]

    def set_member(self, owner: Any, name: str, value: Any) -> None:
        owner.members[name] = value

    def method(self, owner: Type, name: str) -> Function:
        return self.program.method(owner, name)

    def has_type(self, value: Any, kind: Type) -> Any:
        if len(options := types.alternatives(kind)) > 1:
            return any(self.has_type(value, option) for option in options)
        kind = options[0]
        match value:
            case _ if kind.kind is Kind.ANY:
                return True
            case list() if kind.kind is Kind.LIST:
                return all(self.has_type(item, kind.args[0]) for item in value)
            case tuple() if kind == types.ANY_TUPLE:
                return True
            case tuple() if kind.kind is Kind.TUPLE and len(value) == len(kind.args):
                return all(map(self.has_type, value, kind.args))
            case dict() if kind.kind is Kind.DICT:
                return all(self.has_type(x, types.tuple_of(*kind.args)) for x in value.items())
            case Object():
                return value.type == kind
            case EnumValue():
                return value.class_name == kind.name
            case _ if kind.kind is Kind.DEVICE:
                return type(value) is type(self.device("cpu"))
        return self.is_tensor(value) if kind == types.TENSOR else _is_of_kind(value, kind.kind)

    def module(self, path: tuple[str, ...]) -> Object:
        """The module at `path`, restored by its `__setstate__` if it has a saved state."""
        saved = self.program.modules[path].module
        if id(saved) not in self._made:
            attributes = {name: attribute.value for name, attribute in saved.attributes.items()}
            members = {**saved.parameters, **saved.buffers, **attributes, **saved.submodules}
            made = Object(types.module_at(path), {"training": saved.training is not False}, members)
            self._made[id(saved)] = saved, made
            if saved.saved_state:
                self.call_method(made, SETSTATE, [self.loaded(saved.saved_state.value)])
        module: Object = self._made[id(saved)][1]
        return module

    def loaded(self, saved: object) -> Any:
        """One of the reader's values as the machine's. One object stays one."""
        self.spend()
        if id(saved) not in self._made:
            self._made[id(saved)] = saved, self._load(saved)
        return self._made[id(saved)][1]

    def _load(self, saved: object) -> Any:
        match saved:
            case model.Tensor():
                return self.tensor(saved)
            case model.Device():
                return self.device(saved.name)
            case list() | tuple():
                return type(saved)(map(self.loaded, saved))
            case dict():
                return {self.loaded(key): self.loaded(item) for key, item in saved.items()}
            case model.Instance(name, fields) if SETSTATE in fields:
                made = Object(Type(Kind.CLASS, name=name))
                self.call_method(made, SETSTATE, [self.loaded(fields[SETSTATE])])
                return made
            case model.Instance(name, fields):
                return Object(Type(Kind.CLASS, name=name), self._load(dict(fields)))
        return saved

    def spend(self, cost: int = 1) -> None:
        self.spent += cost
        if self.spent > self.budget:
            raise OutOfBudgetError

    def call_method(self, owner: Object, name: str, operands: Sequence[Any]) -> Any:
        return self.call(owner, self.method(owner.type, name), operands)

    def call(self, owner: Any, function: Function, operands: Sequence[Any]) -> Any:
        """Run a function. Its last parameters may be left to their defaults."""
        if len(self.selves) >= _MAX_DEPTH:
            raise OutOfBudgetError
        self.selves.append(owner)
        try:
            left = (x.default for x in function.parameters[len(operands) :])
            values = [*operands, *(self.value(default, {}) for default in left if default)]
            names = (parameter.variable.name for parameter in function.parameters)
            returned = self.block(function.body, dict(zip(names, values, strict=True)))
        finally:
            self.selves.pop()
        return returned[0] if returned else None

    def block(self, block: Block, scope: Scope) -> tuple[Any] | None:
        """What it returns, in a tuple; None if it runs to its end."""
        self.spend()
        for statement in block:
            if returned := self.statement(statement, scope):
                return returned
        return None

    def statement(self, statement: Statement, scope: Scope) -> tuple[Any] | None:
        self.spend()
        match statement:
            case tree.Assign():
                scope[statement.target.name] = self.value(statement.value, scope)
            case tree.Evaluate():
                self.value(statement.value, scope)
            case tree.If(condition, body, orelse):
                holds = self.holds(self.value(condition, scope), statement)
                return self.block(body if holds else orelse, scope)
            case tree.Return():
                return (self.value(statement.value, scope),)
            case tree.Unpack(targets, value):
                items = self.items(self.value(value, scope), targets)
                scope.update(zip((target.name for target in targets), items, strict=True))
            case tree.SetAttr(owner, name, value):
                assigned = self.value(value, scope)
                self.set_member(self.value(owner, scope), name, assigned)
            case tree.For(target, count, body):
                for index in range(int(self.value(count, scope))):
                    scope[target.name] = index
                    if returned := self.block(body, scope):
                        return returned
            case tree.While(condition, body):
                while self.holds(self.value(condition, scope), statement):
                    if returned := self.block(body, scope):
                        return returned
            case tree.With():
                return self._with(statement, scope)
            case tree.Raise():
                raise RaisedError(self.value(statement.message, scope))
            case _:
                assert_never(statement)
        return None

    def _with(self, statement: tree.With, scope: Scope) -> tuple[Any] | None:
        manager, kind = self.value(statement.manager, scope), statement.manager.type
        entered = self.call(manager, self.method(kind, "__enter__"), [])
        if statement.target:
            scope[statement.target.name] = entered
        try:
            return self.block(statement.body, scope)
        finally:
            leave = self.method(kind, "__exit__")
            self.call(manager, leave, [None] * len(leave.parameters))

    def values(self, exprs: Sequence[Expr], scope: Scope) -> list[Any]:
        return [self.value(expr, scope) for expr in exprs]

    def value(self, expr: Expr, scope: Scope) -> Any:
        match expr:
            case tree.Var():
                return scope[expr.name]
            case tree.Const():
                return self.constant(expr)
            case Call():
                return self.compute(expr, self._operands(expr, scope))
            case tree.GetAttr():
                return self.member(self.value(expr.owner, scope), expr.name)
            case tree.Self():
                return self.selves[-1]
            case tree.MakeList():
                return self.values(expr.items, scope)
            case tree.MethodCall():
                owner = self.value(expr.owner, scope)
                method = self.method(expr.owner.type, expr.name)
                return self.call(owner, method, self.values(expr.operands, scope))
            case tree.HelperCall():
                helper = self.program.helpers[expr.name].function
                return self.call(None, helper, self.values(expr.operands, scope))
            case tree.MakeTuple():
                return tuple(self.values(expr.items, scope))
            case tree.MakeDict():
                pairs = zip(expr.keys, expr.values, strict=True)
                return {self.value(key, scope): self.value(item, scope) for key, item in pairs}
            case tree.TupleItem():
                return self.item(self.value(expr.owner, scope), expr.index, expr.type)
            case tree.Cast():
                return self.value(expr.value, scope)
            case tree.TensorConstant():
                return self.loaded(self.program.constants[expr.index])
            case tree.TypeTest():
                return self.has_type(self.value(expr.value, scope), expr.tested)
            case tree.ToList():
                return self.to_list(self.value(expr.value, scope))
            case tree.NewObject():
                return Object(expr.type)
            case tree.Uninitialized():
                return None
        assert_never(expr)

    def constant(self, const: tree.Const) -> Any:
        if isinstance(const.value, str):
            kind = types.required(const.type)
            if kind.kind is Kind.DEVICE:
                return self.device(const.value)
            if kind.kind is Kind.ENUM:
                value: Any = self.program.enums[kind.name][const.value]
                return EnumValue(kind.name, value)
        return const.value

    def _operands(self, call: Call, scope: Scope) -> list[Any]:
        return [
            _default(call.schema.arguments[index]) if x is None else self.value(x, scope)
            for index, x in enumerate(call.operands)
        ]

    def compute(self, call: Call, operands: list[Any]) -> Any:
        """Any operator: by the table where that can tell, and else by the client."""
        if (entry := plain.find(call.schema)) and self._can_tell(call.short_name, operands):
            try:
                return plain.fitted(entry(*operands), call.type.kind)
            except LookupError as error:
                raise RaisedError(f"{call.short_name} finds no such item: {error}") from None
            except plain.UNDECIDED:
                pass
        return self.operator(call, operands)

    def _can_tell(self, name: str, operands: list[Any]) -> bool:
        for value in plain.inspected(name, operands):
            self.spend(len(value) // 16 if isinstance(value, str) else 1)
            if not self.knows(value):
                return False
        self.spend(plain.length_made(name, operands) // 4)
        return True


def _default(argument: tree.Argument) -> object:
    if isinstance(argument.default, tuple):
        return list(argument.default)
    is_short_for_list = argument.size and argument.default is not None
    return [argument.default] * (argument.size or 0) if is_short_for_list else argument.default


def _is_of_kind(value: object, kind: Kind) -> bool:
    is_bool_for_int = isinstance(value, bool) and kind is Kind.INT
    return isinstance(value, PYTHON_TYPES.get(kind, ())) and not is_bool_for_int
