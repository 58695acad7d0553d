"""One method while it is lowered: its numbers, its packed weights and the grids of its tensors."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from modelconv.model import SCALE, ZERO_POINT, DType, Handle, Module, Packing, Tensor
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, GetAttr, Program, Var
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.operators.build import Operand, Unexpressible, today
from modelconv.script.passes.site import Site
from modelconv.script.quantization.lowering.grids import RANGES, Grid, State, is_rounded

_CONVERSIONS = re.compile(r"aten::(Float|Int|Scalar)(Implicit)?|aten::(item|detach|to)")
_PACKING = re.compile(r"(fbgemm_)?(linear|conv(_transpose)?([123]d)?)_prepack|fbgemm_pack_\w+")


@dataclass(frozen=True)
class Packed:
    """A packed object: the code for its saved tensors by role, and its settings."""

    tensors: Mapping[str, Expr]
    packing: Packing
    # As `Convolution.operands`.
    convolution: Sequence[Operand] = ()


class Values:
    def __init__(
        self, site: Site, program: Program, assigned: set[str], arguments: Mapping[str, Expr]
    ) -> None:
        """`assigned` are the members that code changes, and `arguments` those that are known."""
        self.site = site
        self.rounds = not site.upgrade.model.is_dequantized
        self._program = program
        self._assigned = assigned
        self._states: dict[int, tuple[Expr, State]] = {}
        counts = walk.assignments(site.function.body)
        self._definitions = dict(arguments)
        self._appended: dict[str, list[Expr]] = defaultdict(list)
        for statement in walk.statements(site.function.body):
            if isinstance(statement, tree.Assign) and counts[statement.target.name] == 1:
                self._definitions[statement.target.name] = statement.value
        for statement in site.function.body:
            match walk.expressions(statement):
                case [Call(operands=[Var(name), item]) as x] if item and x.short_name == "append":
                    self._appended[name].append(item)

    def state(self, value: Expr | None) -> State:
        return self._states.get(id(value), (None, None))[1]

    def having(self, value: Expr, state: State) -> Expr:
        self._states[id(value)] = value, state
        return value

    def source(self, value: Expr) -> Expr:
        """The expression that a variable was given, as it was before this pass."""
        while True:
            if isinstance(value, tree.Cast):
                value = value.value
            elif isinstance(value, Var) and value.name in self._definitions:
                value = self._definitions[value.name]
            else:
                return value

    def _module(self, value: Expr) -> Module | None:
        is_module = value.type.kind is Kind.MODULE
        return self._program.modules[value.type.names].module if is_module else None

    def saved(self, value: Expr) -> object:
        """The tensor or attribute that `value` names, unless some code changes it."""
        value = self.source(value)
        if isinstance(value, tree.TensorConstant):
            return self._program.constants[value.index]
        if not isinstance(value, GetAttr) or value.name in self._assigned:
            return None
        module = self._module(value.owner)
        attribute = module and module.attributes.get(value.name)
        return attribute.value if attribute else self._program.saved_tensor(value)

    def number(self, value: Expr | None) -> int | float | None:
        """The number that `value` always is, or that it holds as a tensor."""
        found: object = value and self.source(value)
        if isinstance(found, Call) and (operands := walk.children(found)):
            numbers = list(map(self.number, operands))
            if found.short_name == "mul" and None not in numbers:
                return math.prod(filter(None, numbers)) if all(numbers) else 0
            if numbers[0] is None or not _CONVERSIONS.fullmatch(found.schema.name):
                return None
            return int(numbers[0]) if found.type == types.INT else numbers[0]
        if value is not None:
            found = found.value if isinstance(found, tree.Const) else self.saved(value)
        if isinstance(found, Tensor) and found.numel == 1:
            found = (found.numbers() or (None,))[0]
        return found if isinstance(found, int | float) and math.isfinite(found) else None

    def note_constant(self, call: Call, value: Expr) -> None:
        """What a call such as `q_scale` has come to."""
        for variable in self.site.targets:
            if self._definitions.get(variable.name) == call:
                self._definitions[variable.name] = value

    def handle(self, value: Expr) -> tuple[Expr, Handle] | None:
        """The layer and the handle, if `value` reads a packed object of a module."""
        names: tuple[str, ...] = ()
        while isinstance(read := self.source(value), GetAttr):
            value, names = read.owner, (read.name, *names)
            if module := self._module(value):
                return (value, module.handles[names]) if names in module.handles else None
        return None

    def packed(self, value: Expr) -> Packed:
        if found := self.handle(value):
            owner, handle = found
            members = handle.members.items()
            tensors: dict[str, Expr] = {x: GetAttr(owner, y, types.TENSOR) for x, y in members}
            convolution = handle.packing.convolution
            return Packed(tensors, handle.packing, convolution.operands if convolution else ())
        call = self.source(value)
        if not isinstance(call, Call) or not _PACKING.fullmatch(call.short_name):
            raise Unexpressible("which packed weights it is given is known only at run time")
        weight, *rest = given(call)
        tensors, name = {"weight": weight}, call.short_name
        if not name.startswith("fbgemm"):
            tensors["bias"] = rest.pop(0)
        return Packed(tensors, Packing(half=name.endswith("fp16")), rest)

    def packed_list(self, value: Expr) -> list[Packed]:
        listed = self.source(value)
        if isinstance(listed, tree.MakeList) and listed.items:
            first = self.source(listed.items[0])
            if isinstance(first, GetAttr) and first.name == "w_ih_l0":  # 1.2 spelled this list out
                listed = GetAttr(first.owner, "all_weights", listed.type)
        if isinstance(listed, GetAttr) and (module := self._module(listed.owner)):
            places = [path[-1] for path in module.handles if path[:-1] == (listed.name,)]
            return [self.packed(GetAttr(listed, place, types.TENSOR)) for place in places]
        if not isinstance(listed, tree.MakeList):
            raise Unexpressible("which packed weights it is given is known only at run time")
        added = self._appended[value.name] if isinstance(value, Var) else []
        return list(map(self.packed, (*listed.items, *added)))

    def saved_parts(self, value: Expr) -> list[Expr]:
        """The integers, scale and zero point that a weight is saved as, or else its floats."""
        if isinstance(value, GetAttr):
            beside = [GetAttr(value.owner, value.name + x, value.type) for x in (SCALE, ZERO_POINT)]
            if all(map(self.saved, beside)):
                return [value, *beside]
        return [self.floats(value)]

    def integers(self, value: Expr, scale: Operand = 1.0, zero_point: Operand = 0) -> list[Expr]:
        """A weight with its scale and its zero point, which are these if it has none beside it."""
        parts = self.saved_parts(value)
        return (
            parts
            if len(parts) == 3
            else [*parts, *(today("scalar_tensor", x) for x in (scale, zero_point))]
        )

    def weight(self, packed: Packed, role: str = "weight", rows: Expr | None = None) -> Expr:
        """The floats of a packed weight, or of some of its rows."""
        saved, parts = self.saved(packed.tensors[role]), self.saved_parts(packed.tensors[role])
        if rows is not None:
            parts = [today("embedding", part, rows) for part in parts]
        if len(parts) == 3:
            return self.site.bind(self.site.helper("weight_values", *parts), "weight")
        if self.rounds and packed.packing.half:
            is_half = isinstance(saved, Tensor) and saved.dtype is DType.float16
            half = parts[0] if is_half else today("to", parts[0], DType.float16)
            return self.site.bind(today("to", half, DType.float32), "weight")
        return parts[0]

    def floats(self, value: Expr) -> Expr:
        """An operand that the old kernel took quantized."""
        saved = self.saved(value)
        is_float = isinstance(saved, Tensor) and saved.quantization is None
        if is_float or not self.rounds or is_rounded(self.state(value)) or build.is_none(value):
            return value
        return today("dequantize", value) if value.type == types.TENSOR else value

    def grid(self, value: Expr) -> Grid:
        """The grid of an operand whose scale the old kernel used."""
        state = self.state(value)
        if not isinstance(state, Grid) or state.scale is None:
            raise Unexpressible("the scale of its quantized operand is known only at run time")
        return state

    def rounded(self, value: Expr, dtype: DType, scale: Operand, zero_point: Operand) -> Expr:
        if not self.rounds:  # the code may still ask whether it is quantized
            return self.having(replace(value), Grid())
        operands = build.expression(scale), build.expression(zero_point)
        step, zero = map(self.number, operands)
        grid = Grid(dtype)
        if step and zero is not None:
            grid, scale, zero_point = Grid(dtype, float(step), int(zero)), float(step), int(zero)
        limits = RANGES[dtype] if dtype is not DType.quint8 else ()
        call = self.site.helper("round_to_grid", self.site.bind(value), scale, zero_point, *limits)
        return self.having(call, grid)

    def on(self, value: Expr, grid: Grid) -> Expr:
        return self.rounded(value, grid.dtype, grid.scale, grid.zero_point)

    def quantized_again(self, value: Expr) -> Expr:
        """A real quantized tensor, for the caller or for an operator that is not restated."""
        state = self.state(value)
        if not is_rounded(state) or not self.rounds:
            return value
        if isinstance(value, tree.MakeTuple | tree.MakeList):
            return type(value)(tuple(map(self.quantized_again, value.items)), value.type)
        if isinstance(state, tuple):
            items = (self.having(build.item(value, at), x) for at, x in enumerate(state))
            return tree.MakeTuple(tuple(map(self.quantized_again, items)), value.type)
        if value.type != types.TENSOR:
            raise Unexpressible(f"quantized tensors would leave the code inside {value.type}")
        grid = self.grid(value)
        self.site.note("quantized_again", "quantized dtype kept where the code needs one")
        return today("quantize_per_tensor", value, grid.scale, grid.zero_point, grid.dtype)


def given(call: Call) -> list[Expr]:
    """The operands, with the defaults of those that are left out."""

    def default(value: tree.Literal | tuple[tree.Literal, ...]) -> Expr:
        listed: list[Operand] | None = list(value) if isinstance(value, tuple) else None
        return build.expression(listed if isinstance(value, tuple) else value)

    pairs = zip(call.schema.arguments, call.operands, strict=False)
    return [operand or default(argument.default) for argument, operand in pairs]
