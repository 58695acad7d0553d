"""The dtype of a result, as far as branches on it and the choice of an input's need it."""

from __future__ import annotations

from functools import cache

from modelconv.model import DIFFERENTIABLE_DTYPES, DTYPE_OF_CODE, FLOATING_DTYPES, DType
from modelconv.script.evaluate.shapes.values import UNKNOWN, Operands, Shaped, gives
from modelconv.script.operators.records import record

_DTYPES = DType.__members__
_COMPLEX = DIFFERENTIABLE_DTYPES - FLOATING_DTYPES
# The others have the dtype that their record names, or else that of their operands.
_FIXED: dict[str, DType | None] = {
    **dict.fromkeys("isinf isfinite any all logical_not logical_xor isclose".split(), DType.bool),
    **dict.fromkeys(("one_hot", "randint"), DType.int64),
    **dict.fromkeys("stft istft fft_rfft fft_irfft polar complex view_as_complex".split(), None),
    **dict.fromkeys("tensor as_tensor scalar_tensor NumToTensor arange full".split(), None),
    **dict.fromkeys("dequantize quantize_per_tensor int_repr".split(), None),
}


@gives("dtype is_floating_point is_complex")
def _dtype(x: Shaped, o: Operands) -> object:
    if (dtype := x.assumed_dtype) is None:
        return UNKNOWN
    answers = {"is_floating_point": dtype in FLOATING_DTYPES, "is_complex": dtype in _COMPLEX}
    return answers.get(o["op"], dtype.code)


def with_dtype(result: Shaped, o: Operands) -> Shaped:
    """The result with its dtype. It keeps an input's demands only while it has that dtype."""
    dtype = _result_dtype(o)
    is_tied = o.get("dtype") is None and dtype is result.assumed_dtype
    if dtype is result.dtype and (is_tied or not result.demands):
        return result
    return Shaped(
        result.shape, dtype, result.demands if is_tied else None, result.saved, result.number
    )


@cache
def _word(name: str) -> str:
    return next((facts.dtype for facts in reversed([*record(name).facts.values()])), "")


def _result_dtype(o: Operands) -> DType | None:
    word = _word(name := o["op"])
    if (code := o.get("dtype")) is not None:
        return DTYPE_OF_CODE.get(code)
    if name in _FIXED or word in _DTYPES:
        return _FIXED.get(name, _DTYPES.get(word))
    given: list[object] = []
    for value in o.values():
        given += value if isinstance(value, list) else (value,)
    dtypes = [x.assumed_dtype for x in given if type(x) is Shaped]
    if name in ("to", "type_as") and dtypes:
        return dtypes[-1]
    if None in dtypes or not _COMPLEX.isdisjoint(dtypes):
        return None
    if word == "first" and dtypes:
        return dtypes[0]
    if floats := [x for x in dtypes if x and x in FLOATING_DTYPES]:
        return max(floats, key=lambda x: x.itemsize)
    if not dtypes or word in ("inexact", "floating") or float in map(type, given):
        return DType.float32
    is_kept = word != "widened" and not name.startswith(("div", "true_div"))
    return dtypes[0] if is_kept and len(set(dtypes)) == 1 else None
