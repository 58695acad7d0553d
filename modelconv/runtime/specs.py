"""The texts of `--input`, read by the types of the parameters of `forward`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any

from modelconv import limits
from modelconv.errors import OptionError
from modelconv.model import QUANTIZED_DTYPES, DType
from modelconv.script.evaluate.shapes.values import Demands
from modelconv.script.inputs.signature import item_name
from modelconv.script.ir.tree import Var
from modelconv.script.ir.types import Kind, Type
from modelconv.text import counted, printable

_DTYPES = {dtype.name: dtype for dtype in DType if dtype not in QUANTIZED_DTYPES}
_DTYPES |= {"float": DType.float32, "double": DType.float64, "half": DType.float16}
_DTYPES |= {"long": DType.int64, "int": DType.int32}
_AXIS = re.compile(
    r"(?P<size>[0-9]{1,18})|(?P<name>[A-Za-z_]\w*)(=(?P<example>[0-9]{1,18}))?", re.A
)
_TENSOR_FORM = "Write a tensor as its sizes and its dtype, such as batch,3,224,224:float32."
_FORMS = {
    Kind.INT: "a whole number",
    Kind.FLOAT: "a number",
    Kind.NUMBER: "a number",
    Kind.BOOL: "true or false",
    Kind.LIST: "[A; B; ...], in quotes for the shell",
    Kind.TUPLE: "[A; B; ...], in quotes for the shell",
    Kind.DICT: "{key: A; key: B}, in quotes for the shell",
}


@dataclass(frozen=True)
class TensorSpec:
    # A str is the name of a dynamic axis.
    axes: tuple[int | str, ...]
    dtype: DType
    # The least value, and the first that is too large.
    bounds: tuple[float, float] | None = None
    # A tensor of the caller's, which is cut or repeated to fit.
    data: Any = field(default=None, compare=False)
    # The dynamic axis whose size is the largest value in `data`, as for the lengths of sequences.
    longest: str = ""
    # What the code asks of it, which a dry run fills in.
    demands: Demands | None = field(default=None, compare=False)


class Specs:
    """Reads arguments, with a TensorSpec for each tensor, and collects the dynamic axes."""

    def __init__(self, default_dtype: DType) -> None:
        # Each name, with the size that the user wants for the example.
        self.axes: dict[str, int | None] = {}
        self._default_dtype = default_dtype

    def argument(self, text: str, parameter: Var) -> object:
        try:
            return self._value(text, parameter.name, parameter.type)
        except OptionError as error:
            cause = f"--input '{printable(text)}' for {parameter.name}: {error.cause}"
            raise OptionError(cause, error.advice) from None

    def _value(self, text: str, name: str, kind: Type) -> object:
        if kind.kind is Kind.OPTIONAL:
            return None if text.strip().lower() == "none" else self._value(text, name, kind.args[0])
        if kind.kind is Kind.STR:
            return text
        if kind.kind is Kind.TENSOR:
            return self._tensor(text.strip(), name)
        if kind.kind not in _FORMS:
            cause = f"a value of type {printable(str(kind))} cannot be written as text"
            raise OptionError(cause, "Call modelconv.convert with example_inputs.")
        try:
            is_container = kind.kind in (Kind.LIST, Kind.TUPLE, Kind.DICT)
            return (
                self._container(text.strip(), name, kind) if is_container else _number(text, kind)
            )
        except ValueError:
            cause = f"it is no {printable(str(kind))}"
            raise OptionError(cause, f"Write it as {_FORMS[kind.kind]}.") from None

    def _container(self, text: str, name: str, kind: Type) -> object:
        if kind.kind is Kind.DICT:
            entries = {}
            for entry in _items(text, "{}"):
                spelled, value = map(str.strip, entry.split(":", 1))
                key = self._value(spelled, name, kind.args[0])
                entries[key] = self._value(value, item_name(name, key), kind.args[1])
            return entries
        texts = _items(text, "[]")
        kinds = kind.args * (len(texts) if kind.kind is Kind.LIST else 1)
        pairs = enumerate(zip(texts, kinds, strict=True))
        items = [self._value(item, item_name(name, i), of) for i, (item, of) in pairs]
        return items if kind.kind is Kind.LIST else tuple(items)

    def _tensor(self, text: str, name: str) -> TensorSpec:
        shape, dtype_name, bounds = (*(part.strip() for part in text.split(":", 2)), "", "")[:3]
        if dtype_name and dtype_name not in _DTYPES:
            names = ", ".join(key for key, dtype in _DTYPES.items() if key == dtype.name)
            raise OptionError(
                f"there is no dtype '{printable(dtype_name)}'", f"Choose from {names}."
            )
        if shape in _DTYPES:
            raise OptionError("it has no sizes", f"A tensor without axes is :{shape}.")
        axes = tuple(map(self._axis, shape.split(","))) if shape else ()
        if len(axes) > limits.MAX_RANK:
            raise OptionError(f"it has {counted(len(axes), 'size')}", _TENSOR_FORM)
        demands = Demands(self._default_dtype, _DTYPES.get(dtype_name))
        dtype = demands.dtype or demands.usual
        return TensorSpec(axes, dtype, _bounds(bounds) if bounds else None, demands=demands)

    def _axis(self, text: str) -> int | str:
        match = _AXIS.fullmatch(text.strip())
        if not match:
            cause = f"'{printable(text)}' is neither a size nor the name of an axis"
            raise OptionError(cause, _TENSOR_FORM)
        if match["size"]:
            return int(match["size"])
        name, before = match["name"], self.axes.get(match["name"])
        size = int(match["example"]) if match["example"] else before
        if size is not None and size < 2:
            cause = f"the example of axis '{name}' needs a size of at least 2"
            raise OptionError(cause, "PyTorch takes the sizes 0 and 1 for constants.")
        if before not in (None, size):
            cause = f"axis '{name}' is given the sizes {before} and {size}"
            raise OptionError(cause, "Axes of one name have one size.")
        self.axes[name] = size
        return name


def _number(text: str, kind: Type) -> object:
    if kind.kind is Kind.BOOL:
        return bool(["false", "true"].index(text.strip().lower()))
    is_whole = kind.kind is Kind.NUMBER and re.fullmatch(r"\s*[-+]?[0-9]+\s*", text)
    return int(text) if is_whole or kind.kind is Kind.INT else float(text)


def _bounds(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = 0.0
    if not low < high or not math.isfinite(high - low):
        advice = "Write the least value and the first that is too large, as in 1,16:int64:0..100."
        raise OptionError(f"'{printable(text)}' is no range of values", advice)
    return low, high


def _items(text: str, brackets: str) -> list[str]:
    """What stands between the brackets, split at the semicolons outside any inner ones."""
    if text[:1] + text[-1:] != brackets:
        raise ValueError(text)
    items, depth = [""], 0
    for char in text[1:-1]:
        depth += (char in "[{") - (char in "]}")
        if char == ";" and depth == 0:
            items.append("")
        else:
            items[-1] += char
    return [item.strip() for item in items] if text[1:-1].strip() else []
