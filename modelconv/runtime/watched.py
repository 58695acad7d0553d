"""The reference, with a record of what its calls did and limits on what they may do."""

from __future__ import annotations

import math
import re
import time
from typing import Any

import torch

from modelconv.runtime.reference import Reference
from modelconv.runtime.values import leaves, tensors
from modelconv.script.inputs.search import OutOfTime
from modelconv.script.ir.tree import Call, Program

_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
_LARGEST_COUNT = 1000
# Operators that take the size of their result from the values in a tensor.
_COUNTING = re.compile("bincount|one_hot|repeat_interleave|packed|padded|sparse|segment")
_MEASURING = ("size", "len", "numel", "stride")


class Watched(Reference):
    """Records the operators that run, and stops at `deadline`, a time of `time.monotonic`."""

    def __init__(self, program: Program, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self.operators: list[str] = []
        # The answers of `is_contiguous()`, which a graph keeps as they were in its example.
        self.contiguity: list[bool] = []
        super().__init__(program)

    def operator(self, call: Call, operands: list[Any]) -> Any:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.operators.append(call.short_name)
        result = super().operator(call, operands)
        if call.short_name == "is_contiguous":
            self.contiguity.append(result)
        return result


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
