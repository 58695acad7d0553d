"""The constants of `constants.pkl`, as expressions."""

from __future__ import annotations

from functools import cached_property

from modelconv.model import Device, Model, Tensor, Value
from modelconv.script.frontend.typer.context import Untypable
from modelconv.script.frontend.typer.operations import common_type
from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Expr
from modelconv.script.operators import build


class Constants:
    def __init__(self, model: Model) -> None:
        self._model = model

    def get(self, index: int) -> Expr | None:
        if index in self._model.constants:
            return tree.TensorConstant(index, types.TENSOR)
        others = self._model.other_constants
        return self.expression(others[index]) if index in others else None

    @cached_property
    def _indices(self) -> dict[Tensor, int]:
        return {tensor: index for index, tensor in self._model.constants.items()}

    def expression(self, value: Value) -> Expr:
        match value:
            case None | bool() | int() | float() | complex() | str():
                return build.expression(value)
            case Tensor():
                return tree.TensorConstant(self._indices[value], types.TENSOR)
            case Device():
                return tree.Const(value.name, types.DEVICE)
            case tuple():
                return build.make_tuple(*map(self.expression, value))
            case list():
                items, kind = common_type(list(map(self.expression, value)), types.TENSOR)
                return tree.MakeList(items, types.list_of(kind))
            case dict():
                keys, key = common_type(list(map(self.expression, value)), types.STR)
                items, kind = common_type(list(map(self.expression, value.values())), types.TENSOR)
                return tree.MakeDict(keys, items, types.dict_of(key, kind))
        raise Untypable("a constant", f"it is an object of {value.class_name}")
