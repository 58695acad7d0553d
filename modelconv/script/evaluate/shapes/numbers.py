"""Follows the values of tensors without axes, through which a trace computes its sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace

from modelconv.model import FLOATING_DTYPES
from modelconv.script.evaluate import plain
from modelconv.script.evaluate.shapes.values import UNKNOWN, Operands, Shaped, gives

_ROUNDINGS: dict[str | None, Callable[[float], float]] = {
    None: float,
    "floor": math.floor,
    "trunc": math.trunc,
}
_UNCHANGED: plain.Compute = operator.pos
_OPERATORS: plain.Table = {
    **{name: plain.NUMBERS[name] for name in "add sub mul div neg remainder floor ceil".split()},
    **dict.fromkeys(("NumToTensor", "scalar_tensor", "tensor", "to", "detach"), _UNCHANGED),
    "rsub": lambda left, right: right - left,
    "floor_divide": plain.NUMBERS["floordiv"],
}


@gives("Int IntImplicit Float FloatImplicit Bool item ScalarImplicit")
def _number(x: Shaped, o: Operands) -> object:
    convert = {"Int": int, "Float": float, "Bool": bool}.get(o["op"].removesuffix("Implicit"))
    return UNKNOWN if x.number is None else convert(x.number) if convert else x.number


def with_number(result: Shaped, first: object, o: Operands) -> Shaped:
    if result.shape or o["op"] not in _OPERATORS or o.get("alpha", 1) != 1:
        return result
    given = [first, o["other"]] if "other" in o and o["op"] != "to" else [first]
    try:
        number = _OPERATORS[o["op"]](*(x.number if isinstance(x, Shaped) else x for x in given))
        number = _ROUNDINGS[o.get("rounding_mode")](number) if o["op"] == "div" else number
    except plain.UNDECIDED:
        return result
    if not abs(number) < 2**53:
        return result
    is_whole = result.dtype is not None and result.dtype not in FLOATING_DTYPES
    return replace(result, number=int(number) if is_whole else number)
