"""Numbers that only a call of the graph will know.

One that follows from the sizes of the arguments has a hint: its value in the example. One that
follows from the values in a tensor has none.
"""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

SYMBOLS: Any = (torch.SymInt, torch.SymFloat, torch.SymBool)
DTYPES: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}


def kind_of(number: Any) -> type:
    """`bool`, `int` or `float`, also for a symbol."""
    return number.node.pytype if isinstance(number, SYMBOLS) else type(number)


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLS) else sympy.sympify(number)


def has_hint(number: object) -> bool:
    return not isinstance(number, SYMBOLS) or number.node.hint is not None


def is_natural(number: Any) -> bool:
    return kind_of(number) is int and statically_known_true(number >= 0)
