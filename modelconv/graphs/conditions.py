"""Finds the sizes for which a condition that held for the example does not."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

import torch
from torch.export import ExportedProgram

from modelconv.graphs.names import parameter_names
from modelconv.runtime.examples import Example
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import map_leaves

# Every small size, and then ever fewer. torch has conditions of its own about 2**31 elements.
_SIZES = (*range(2, 300), *(int(1.5**power) for power in range(15, 42)))


def assumed(program: ExportedProgram) -> list[str]:
    """What torch.export assumed of the sizes, as Python expressions over `L`, the arguments."""
    return list(program._guards_code)


def breaking(condition: str, example: Example) -> Iterator[tuple[str, int]]:
    """For each axis, the least size that was found for which a true condition turns false."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    code = compile(condition, "<condition>", "eval")
    numbers = [int(text) for text in re.findall(r"\b\d{3,8}\b", condition)]
    sizes = sorted({*_SIZES, *(x + step for x, step in itertools.product(numbers, (0, 1)))})

    def holds(other: Example) -> bool:
        def shaped(leaf: object) -> object:
            if isinstance(leaf, TensorSpec):
                return torch.empty(other.shape(leaf), device="meta")
            return leaf

        shapes = map_leaves(shaped, other.specs) if "L[" in condition else ()
        arguments = dict(zip(parameter_names(other.names), shapes, strict=False))
        names = {**SYMPY_INTERP, "math": math, "inf": math.inf, "S": other.sizes, "L": arguments}
        try:
            return bool(eval(code, names))
        except (ArithmeticError, KeyError, NameError):
            return True

    for name in example.sizes if holds(example) else ():
        if size := next((x for x in sizes if not holds(example.resized(name, x))), None):
            yield name, size
