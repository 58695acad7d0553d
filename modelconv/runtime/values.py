"""Arguments and results: tensors and plain values inside tuples, lists and dicts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import torch

from modelconv.model import EnumValue
from modelconv.runtime.arguments import CODES
from modelconv.script.evaluate.machine import Object
from modelconv.script.ir.types import Kind
from modelconv.text import printable

DTYPES_BY_CODE = {code: x for x, code in CODES.items() if isinstance(x, torch.dtype)}
# Two correct runtimes sum in different orders.
_TOLERANCES = {
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float64: 1e-7,
    torch.complex128: 1e-7,
}


def map_leaves(change: Callable[[Any], object], value: object) -> Any:
    """`value` with each leaf changed. Named tuples become plain ones."""
    if isinstance(value, Mapping):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def leaves(value: object, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf in order, with a name such as `x[0]['a']`."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{name}[{key!r}]")
    else:
        yield name, value


def tensors(value: object) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(value, "") if isinstance(leaf, torch.Tensor)]


def copied(value: object) -> Any:
    """A copy that a model may write to, or that its later writes leave alone."""
    return map_leaves(lambda x: x.detach().clone() if isinstance(x, torch.Tensor) else x, value)


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def spell(value: object) -> str:
    """As `float32[2, 3]` for a tensor."""
    if isinstance(value, torch.Tensor):
        return f"{dtype_name(value)}{list(value.shape)}"
    if isinstance(value, Mapping):
        return f"a dict of {len(value)}"
    if isinstance(value, list | tuple):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of {len(value)}"
    return printable(repr(value)[:80])


def plain(value: object) -> Any:
    """`value` in the one form that every kind of model can give: objects are dicts of fields."""

    def converted(leaf: Any) -> object:
        match leaf:
            case Enum() | EnumValue():
                return leaf.value
            case Object() if leaf.type.kind is Kind.CLASS:
                return plain(leaf.members)
            case Object() | torch.nn.Module():
                return "a module"
            case torch.device():
                return str(leaf)
            case torch.dtype() | torch.layout() | torch.memory_format():
                return CODES[leaf]
            case torch.Tensor() | torch.ScriptObject():
                return leaf
        return plain(vars(leaf)) if hasattr(leaf, "__dict__") else leaf

    return map_leaves(converted, value)


def has_nan(value: object) -> bool:
    return any(dense(tensor).isnan().any() for tensor in tensors(value))


def is_same(left: object, right: object) -> bool:
    return not any(differences(left, right, "", tolerance=0))


def tolerance_for(want: object, given: float | None = None) -> float:
    """Integers and the like have none."""
    dtype = torch.float32 if isinstance(want, float) else getattr(want, "dtype", None)
    return 0 if dtype not in _TOLERANCES else _TOLERANCES[dtype] if given is None else given


def differences(
    got: Any, want: Any, name: str, tolerance: float | None = None, floor: float = 1.0
) -> Iterator[str]:
    """Where `got` is not `want`, by structure, dtype, shape and value.

    The absolute tolerance follows the size of a tensor's values, taken to be at least `floor`.
    """
    if isinstance(want, torch.Tensor) and spell(got) == spell(want):
        if problem := _other_values(got, want, tolerance_for(want, tolerance), floor):
            yield f"{name} {problem}"
    elif isinstance(want, Mapping) and isinstance(got, Mapping):
        if got.keys() != want.keys():
            yield f"{name} has other keys"
            return
        for key in want:
            place = printable(f"{name}[{key!r}]")
            yield from differences(got[key], want[key], place, tolerance, floor)
    elif isinstance(want, list | tuple) and spell(got) == spell(want):
        for index, item in enumerate(want):
            yield from differences(got[index], item, f"{name}[{index}]", tolerance, floor)
    elif not _same_plain(got, want, tolerance_for(want, tolerance)):
        yield f"{name} is {spell(got)}, not {spell(want)}"


def largest_difference(got: object, want: object) -> float | None:
    """None where it is no finite number, as between two shapes, or between NaN and a number."""
    if isinstance(got, int | float) and isinstance(want, int | float):
        got, want = (torch.tensor(float(x), dtype=torch.float64) for x in (got, want))
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        return 0.0 if not any(differences(got, want, "")) else None
    if got.shape != want.shape:
        return None
    wide = torch.complex128 if got.is_complex() or want.is_complex() else torch.float64
    left, right = (dense(x).to(wide) for x in (got, want))
    gaps = (left - right).abs()[(left != right) & ~(left.isnan() & right.isnan())]
    largest = float(gaps.max()) if gaps.numel() else 0.0
    return largest if math.isfinite(largest) else None


def dense(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    return tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()


def _same_plain(got: object, want: object, tolerance: float) -> bool:
    if isinstance(got, float) and isinstance(want, float):
        both_nan = math.isnan(got) and math.isnan(want)
        return both_nan or math.isclose(got, want, rel_tol=tolerance, abs_tol=tolerance)
    is_plain = not isinstance(want, torch.Tensor | Mapping | list | tuple)
    return is_plain and type(got) is type(want) and got == want


def _other_values(got: torch.Tensor, want: torch.Tensor, tolerance: float, floor: float) -> str:
    got, want = dense(got), dense(want)
    if torch.equal(got, want):
        return ""
    if want.is_floating_point() or want.is_complex():
        # Rounding errors grow with the values. The median ignores a few huge ones, as in a mask.
        finite = want[want.isfinite()].abs() if tolerance else want.new_empty(0)
        scale = float(max(floor, finite.median(), min(finite.max(), 1))) if len(finite) else 0
        wrong = ~torch.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return ""
    left, right = (format(x[wrong][0].item(), ".8g" * x.is_floating_point()) for x in (got, want))
    return f"differs in {int(wrong.sum()):,} of {want.numel():,} values, such as {left} for {right}"
