"""Code for the packed weights and the quantized tensors of one method."""

from __future__ import annotations

from dataclasses import replace

from modelconv.model import RANGES, SCALE, ZERO_POINT, DType
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Expr, GetAttr
from modelconv.script.operators import build
from modelconv.script.operators.build import Operand, Unexpressible, today
from modelconv.script.quantization.lowering.grids import Grid, is_rounded
from modelconv.script.quantization.lowering.knowledge import Knowledge, Member, Weights

_UNKNOWN_WEIGHTS = "which packed weights it is given is known only at run time"


class Values(Knowledge):
    @property
    def rounds(self) -> bool:
        return not self.site.upgrade.model.is_dequantized

    def packed(self, value: Expr) -> Weights:
        return _packed(self.of(value))

    def packed_list(self, value: Expr) -> list[Weights]:
        match listed := self.of(value):
            case [Member(way=("w_ih_l0",)) as first, *_]:  # 1.2 spelled this list out
                listed = replace(first, way=("all_weights",))
        if isinstance(listed, Member):
            listed = [replace(listed, way=x) for x in listed.module.handles if x[:-1] == listed.way]
        if not isinstance(listed, list):
            raise Unexpressible(_UNKNOWN_WEIGHTS)
        return list(map(_packed, listed))

    def source(self, value: Expr) -> Expr:
        """The member that a variable holds; anything else as it is."""
        if isinstance(found := self.of(value), Member):
            return GetAttr(found.owner, found.way[0], value.type)
        return value

    def saved_parts(self, value: Expr) -> list[Expr]:
        """The integers, scale and zero point that a weight is saved as, or else its floats."""
        if isinstance(value, GetAttr):
            beside = [GetAttr(value.owner, value.name + x, value.type) for x in (SCALE, ZERO_POINT)]
            if all(map(self.saved, beside)):
                return [value, *beside]
        return [self.floats(value)]

    def integers(self, value: Expr, scale: Operand = 1.0, zero_point: Operand = 0) -> list[Expr]:
        """A weight, its scale and its zero point. The last two are those given, unless saved."""
        if len(parts := self.saved_parts(value)) == 3:
            return parts
        return [*parts, today("scalar_tensor", scale), today("scalar_tensor", zero_point)]

    def weight(self, packed: Weights, role: str = "weight", rows: Expr | None = None) -> Expr:
        """The floats of a packed weight, or of some of its rows."""
        saved, parts = self.saved(packed.tensors[role]), self.saved_parts(packed.tensors[role])
        if rows is not None:
            parts = [today("embedding", part, rows) for part in parts]
        if len(parts) == 3:
            return self.site.bind(self.site.helper("weight_values", *parts), "weight")
        if self.rounds and packed.packing.half:
            is_half = saved and saved.dtype is DType.float16
            half = parts[0] if is_half else today("to", parts[0], DType.float16)
            return self.site.bind(today("to", half, DType.float32), "weight")
        return parts[0]

    def floats(self, value: Expr) -> Expr:
        """The floats of an operand that the old kernel took quantized."""
        if isinstance(value, tree.MakeList):
            return tree.MakeList(tuple(map(self.floats, value.items)), value.type)
        saved = self.saved(value)
        is_float = saved and saved.quantization is None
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


def _packed(value: object) -> Weights:
    if isinstance(value, Weights):
        return value
    if not isinstance(value, Member) or not (handle := value.module.handles.get(value.way)):
        raise Unexpressible(_UNKNOWN_WEIGHTS)
    members, convolution = handle.members.items(), handle.packing.convolution
    tensors: dict[str, Expr] = {x: GetAttr(value.owner, y, types.TENSOR) for x, y in members}
    return Weights(tensors, handle.packing, convolution.operands if convolution else ())
