"""The reference, with a record of what its calls did and limits on what they may do."""

from __future__ import annotations

import math
import re
import time
from typing import Any

import torch

from modelconv import model
from modelconv.runtime.arguments import CODES
from modelconv.runtime.reference import Reference
from modelconv.runtime.values import leaves, map_leaves, tensors
from modelconv.script.inputs.search import OutOfTime
from modelconv.script.ir.tree import Call, If, Program, While
from modelconv.script.ir.types import Kind

_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_LARGEST_COUNT = 1000
# Operators that take the size of their result from the values in a tensor.
_COUNTING = re.compile("bincount|one_hot|repeat_interleave|packed|padded|sparse|segment")
_READING = re.compile(
    r"(Bool|Int|Float|Scalar)(Implicit)?|item|equal|allclose|index|where|\w*(nonzero|unique|nms|masked_select)\w*"
)
_MEASURING = ("size", "len", "numel", "stride")


class Watched(Reference):
    """Records the operators that run, and stops at `deadline`, a time of `time.monotonic`."""

    def __init__(self, program: Program, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self.operators: list[str] = []
        # The answers of `is_contiguous()`, which a graph keeps as they were in its example.
        self.contiguity: list[bool] = []
        # Each branch by its id with the side that it took, and whether values may have decided.
        self.sides: set[tuple[int, bool]] = set()
        self.reads_values = False
        super().__init__(program)

    def holds(self, condition: Any, statement: If | While) -> bool:
        self.sides.add((id(statement), bool(condition)))
        return bool(condition)

    def operator(self, call: Call, operands: list[Any]) -> Any:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.operators.append(call.short_name)
        self.reads_values |= bool(_READING.fullmatch(call.short_name) and tensors(operands))
        result = super().operator(call, operands)
        if call.short_name == "is_contiguous":
            self.contiguity.append(result)
        return result


class InFloat64(Reference):
    """Computes in float64 where the code says float32, to show how much rounding matters."""

    def tensor(self, saved: model.Tensor) -> Any:
        return widened(super().tensor(saved))

    def operator(self, call: Call, operands: list[Any]) -> Any:
        for index, argument in enumerate(call.schema.arguments):
            if argument.type.holds(Kind.DTYPE) and operands[index] == CODES[torch.float32]:
                operands[index] = CODES[torch.float64]
        result = super().operator(call, operands)
        if call.short_name == "dtype" and result == CODES[torch.float64]:
            return CODES[torch.float32]
        return map_leaves(widened, result) if tensors(result) else result


def widened(leaf: Any) -> Any:
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
    return leaf.to(wider[leaf.dtype]) if getattr(leaf, "dtype", None) in wider else leaf


class WithWideIntegers(Reference):
    """Ends a run that takes a large value in a tensor for a size or a count."""

    # A large or negative integer has been made a float.
    became_floats = False

    def operator(self, call: Call, operands: list[Any]) -> Any:
        integers = [x.to_dense() for x in tensors(operands) if x.dtype in _INTEGERS and x.numel()]
        is_large = any(x.abs().max() > _LARGEST_COUNT for x in integers)
        if is_large and _COUNTING.search(call.short_name):
            raise OverflowError
        result = super().operator(call, operands)
        is_lookup = call.short_name.startswith(("index", "gather", "embedding"))
        if not is_lookup and any(x.is_floating_point() for x in tensors(result)):
            self.became_floats |= is_large or any(x.min() < 0 for x in integers)
        return _small(result) if tensors(operands) and call.short_name not in _MEASURING else result

    def to_list(self, tensor: Any) -> Any:
        return _small(tensor.tolist())


def _small(value: object) -> object:
    if any(isinstance(x, int | float) and abs(x) > _LARGEST_COUNT for _, x in leaves(value, "")):
        raise OverflowError
    return value
