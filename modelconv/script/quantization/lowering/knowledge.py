"""What is known of a method's values before it runs. This is a client of the evaluator.

A value is a number or a string, a constant tensor, a `Member`, `Weights`, a tuple or list of
values, or else only its `State`. None stands for any unknown value that holds no tensor.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from modelconv.frozen import frozen
from modelconv.model import DType, Module, Packing, Storage, Tensor
from modelconv.script.analysis.aliases import Aliases
from modelconv.script.evaluate.machine import Machine, Scope
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, GetAttr, Program, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.build import Operand
from modelconv.script.passes.site import Site
from modelconv.script.quantization.lowering.grids import (
    UNCHANGED,
    Grid,
    State,
    is_rounded,
    join,
    merged,
    unchanged,
)

_CONVERSIONS = re.compile(r"aten::(Float|Int|Scalar)(Implicit)?|aten::(item|detach|to)")
_PACKING = re.compile(r"(fbgemm_)?(linear|conv(_transpose)?([123]d)?)_prepack|fbgemm_pack_\w+")
_NUMBERS = (Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.NUMBER)


@frozen
class Member:
    """What the names of `way` lead to from `module`, which the code `owner` reads."""

    owner: Expr
    module: Module
    way: tuple[str, ...]


@frozen
class Weights:
    """A packed object: the code for its tensors by role, and its settings."""

    tensors: dict[str, Expr]
    packing: Packing
    # As `Convolution.operands`.
    convolution: Sequence[Operand] = ()


# The names of the members that code assigns, and the memory that it changes in place.
Changing = set[str | Storage]


def changing_in(program: Program) -> Changing:
    found: Changing = set()
    for function in walk.functions(program):
        aliases = Aliases(function)
        for statement in walk.statements(function.body):
            if isinstance(statement, tree.SetAttr) and statement.owner.type.kind is Kind.MODULE:
                found.add(statement.name)
        for node in filter(aliases.is_changed_in_place, walk.all_expressions(function.body)):
            if saved := program.saved_tensor(node):
                found.add(saved.storage)
            elif isinstance(node, GetAttr):
                found.add(node.name)
    return found


class Knowledge(Machine):
    """The pass shows it each assignment in the order of the text, on all branches."""

    def __init__(
        self, site: Site, program: Program, changing: Changing, states: dict[str, State]
    ) -> None:
        """`states` grows as variables are learnt."""
        super().__init__(program)
        self.site = site
        # The variables that have one value, where more is known of it than its state.
        self.exact: Scope = {}
        self._changing, self._states = changing, states
        self._counts = walk.assignments(site.function.body)
        self._counts.update(parameter.variable.name for parameter in site.function.parameters)
        self._results: dict[int, tuple[Expr, State]] = {}

    def of(self, value: Expr) -> Any:
        return self.value(value, self.exact)

    def state(self, value: Expr) -> State:
        return _state_of(self.of(value))

    def saved(self, value: Expr) -> Tensor | None:
        """The tensor of the file that `value` always is."""
        return self._tensor_of(self.of(value))

    def number(self, value: Expr | None) -> int | float | None:
        """The number that `value` always is, or that it holds as a tensor."""
        return self._number_of(self.of(value)) if value else None

    def is_handle(self, value: Expr) -> bool:
        return isinstance(found := self.of(value), Member) and found.way in found.module.handles

    def having(self, value: Expr, state: State) -> Expr:
        """Note the state of code that the pass has made."""
        self._results[id(value)] = value, state
        return value

    def assign(self, statement: tree.Assign | tree.Unpack) -> None:
        given: Scope = {}
        self.statement(statement, given)
        for target in walk.targets(statement):
            value = given[target.name]
            state = _state_of(value) if unchanged(target.type) else None
            self.learn(target, state)
            is_whole = self._states[target.name] == state and not is_rounded(_state_of(value))
            if isinstance(value, Tensor) and self.site.aliases.is_changed_in_place(target):
                continue
            if is_whole and self._counts[target.name] == 1:
                self.exact[target.name] = value

    def learn(self, variable: Var, state: State) -> None:
        """The variable may also have this state."""
        self.exact.pop(variable.name, None)
        self._states[variable.name] = join(self._states.get(variable.name), state)

    def value(self, expr: Expr, scope: Scope) -> Any:
        match expr:
            case _ if id(expr) in self._results:
                return self._results[id(expr)][1]
            case Var(name):
                return self.exact.get(name, self._states.get(name))
            case GetAttr() if expr.type.kind is not Kind.MODULE:
                return self._read(expr)
            case tree.MakeDict():
                return _state_of(self.values(expr.values, scope))
            case Call() if expr.type.kind not in _NUMBERS:  # no list is made, as it could change
                return self.operator(expr, self.values(walk.children(expr), scope))
            case Call() | tree.Const() | tree.TensorConstant() | tree.Uninitialized():
                return super().value(expr, scope)
            case tree.MakeTuple() | tree.MakeList() | tree.TupleItem() | tree.Cast():
                return super().value(expr, scope)
        return unchanged(expr.type)

    def _read(self, read: GetAttr) -> object:
        if read.owner.type.kind is not Kind.MODULE:
            if isinstance(holder := self.of(read.owner), Member):
                return Member(holder.owner, holder.module, (*holder.way, read.name))
            return unchanged(read.type)
        module = self.program.modules[read.owner.type.names].module
        if unchanged(read.type) or read.type.kind is Kind.OPAQUE:
            return Member(read.owner, module, (read.name,))
        attribute = None if read.name in self._changing else module.attributes.get(read.name)
        return attribute.value if attribute and self.knows(attribute.value) else None

    def _tensor_of(self, value: object) -> Tensor | None:
        match value:
            case Member(_, module, (name,)) if name not in self._changing:
                value = module.parameters.get(name) or module.buffers.get(name)
                value = module.attributes[name].value if name in module.attributes else value
        return value if isinstance(value, Tensor) else None

    def _number_of(self, value: object) -> int | float | None:
        tensor = self._tensor_of(value)
        if tensor and tensor.numel == 1 and tensor.storage not in self._changing:
            value = (tensor.numbers() or (None,))[0]
        return value if isinstance(value, int | float) and math.isfinite(value) else None

    def operator(self, call: Call, operands: list[Any]) -> Any:
        if _PACKING.fullmatch(name := call.short_name):
            weight, *rest = given(call)
            bias = {} if name.startswith("fbgemm") else {"bias": rest.pop(0)}
            return Weights({"weight": weight, **bias}, Packing(half=name.endswith("fp16")), rest)
        if name == "mul" and call.type == types.TENSOR:
            left, right = map(self._number_of, operands[:2])
            if left is not None and right is not None:
                return Tensor.of([left * right], DType.float64, ())
        number = self._number_of(operands[0]) if _CONVERSIONS.fullmatch(call.schema.name) else None
        if number is not None and call.type == types.TENSOR:
            return self._tensor_of(operands[0])
        if number is not None:
            return int(number) if call.type == types.INT else number
        return unchanged(call.type)

    def knows(self, value: object) -> bool:
        return isinstance(value, int | float | str)

    def item(self, whole: Any, index: int, kind: Type) -> Any:
        if isinstance(whole, tuple):
            return whole[index]
        return merged(_state_of(whole)) if unchanged(kind) else None

    def items(self, whole: Any, targets: Sequence[Var]) -> Sequence[Any]:
        return [self.item(whole, index, target.type) for index, target in enumerate(targets)]


def _state_of(value: object) -> State:
    match value:
        case Grid():
            return value
        case tuple():
            return tuple(map(_state_of, value))
        case list():
            return merged(tuple(map(_state_of, value)))
    return UNCHANGED if value is UNCHANGED or isinstance(value, Tensor | Member | Weights) else None


def given(call: Call) -> list[Expr]:
    """The operands, with the defaults of those that are left out."""
    defaults: list[Any] = [argument.default for argument in call.schema.arguments]
    pairs = zip(call.operands, defaults, strict=False)
    return [x or build.expression(list(y) if isinstance(y, tuple) else y) for x, y in pairs]
