"""Operators beyond arithmetic whose result had the dtype of their tensor."""

from __future__ import annotations

from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.arithmetic import cast_number
from modelconv.script.rules.common import (
    is_inexact,
    is_integral,
    is_optional,
    is_tensor,
    number_of,
    stored,
)
from modelconv.script.rules.rule import rule

_COMPARISONS = "eq ne lt le gt ge"
_LARGEST_EXACT_FLOAT32 = 2**24
# The first release in which each promoted an integer tensor beside a fraction.
_PROMOTES_FROM = {"addr": "1.7", "remainder": "1.8", "fmod": "1.8", "clamp": "1.12"}


def truncated(number: Expr, like: Expr, site: Site) -> Expr:
    """`number` as it acted beside the tensor `like`: without its fraction, beside integers."""
    facts = like.type.facts
    if is_inexact(like) or build.is_none(number) or is_tensor(number):
        return number
    if types.required(number.type).kind in (Kind.INT, Kind.BOOL):
        return number
    if is_optional(number):
        return site.helper("truncate_bound", number, like)
    value = number_of(number)
    if value is not None and not abs(value) < 2**63:
        return number  # integers refused it
    if value is not None and (value % 1 == 0 or facts.dtypes.isdisjoint(FLOATING_DTYPES)):
        return build.expression(int(value))
    return site.helper("truncate_for", number, like)


def _truncating(call: Call, like: Expr, site: Site, *arguments: str) -> Expr | None:
    given = call.given(*arguments)
    changed = {name: truncated(number, like, site) for name, number in given.items()}
    return None if changed == given else call.giving(**changed)


def _unless_bounding_any(call: Call, site: Site) -> bool:
    """Networks clamp floats all the time, so there only known integers call for a warning."""
    return "clamp" not in call.short_name or is_integral(call["self"])


@rule(
    "number compared in the tensor's dtype",
    " ".join(f"{name} {name}_" for name in _COMPARISONS.split()),
    "1.0-1.2",
)
def compared_number(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call) or is_tensor(call["other"]):
        return None
    tensor, value = call["self"], number_of(call["other"])
    if tensor.type.facts.dtype is DType.bool and value not in (0, 1):
        return build.old(
            call.schema.name, tensor, site.helper("cast_number", call["other"], tensor)
        )
    if value is not None and value % 1 == 0 and abs(value) <= _LARGEST_EXACT_FLOAT32:
        return None
    return _truncating(call, tensor, site, "other")


@rule(
    "number truncated beside an integer tensor",
    "remainder remainder_ fmod fmod_ clamp_min clamp_min_ clamp_max clamp_max_ addr addr_",
    "1.0-1.11",
    shows=_unless_bounding_any,
)
def truncated_number(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call) or is_tensor(call.get("other")):
        return None
    if not site.release.before(_PROMOTES_FROM[call.short_name.partition("_")[0]]):
        return None
    return _truncating(call, call["self"], site, "other", "min", "max", "beta", "alpha")


@rule("power of an integer tensor kept an integer", "pow pow_", "1.0-1.5")
def integer_power(call: Call, site: Site) -> Expr | None:
    base, exponent = children(call)
    if is_tensor(base) == is_tensor(exponent):
        return None
    if is_tensor(exponent):
        return _truncating(call, exponent, site, "self")
    value = number_of(exponent)
    is_whole = exponent.type.kind is Kind.INT or (
        value is not None and value % 1 == 0 and value > 0
    )
    if site.release.before("1.3") or is_whole or is_inexact(base):
        return _truncating(call, base, site, "exponent")
    return stored(call, site.helper("power_in_dtype", base, exponent))


@rule(
    "clamp kept: bounds in the tensor's dtype, the lower one first",
    "clamp clamp_",
    "1.0-1.11",
    shows=_unless_bounding_any,
)
def clamp_bounds(call: Call, site: Site) -> Expr | None:
    tensor, low, high = call["self"], call["min"], call["max"]
    if any(types.required(bound.type) == types.TENSOR for bound in (low, high)):
        return None
    is_open = site.release.before("1.5") and (is_optional(low) or is_optional(high))
    if not _may_cross(low, high, site) and not is_open:
        return _truncating(call, tensor, site, "min", "max")
    if not site.release.before("1.3") and None not in (number_of(low), number_of(high)):
        site.warn(
            "aten::clamp: with min above max, the old result depended on the CPU's vector width"
        )
    return stored(call, site.helper("old_clamp", tensor, low, high))


@rule("hardtanh with crossed bounds kept", "hardtanh hardtanh_", "1.0-1.7")
def hardtanh_bounds(call: Call, site: Site) -> Expr | None:
    low, high = call["min_val"], call["max_val"]
    if not _may_cross(low, high, site):
        return None
    return stored(call, site.helper("old_clamp", call["self"], low, high))


def _may_cross(low: Expr, high: Expr, site: Site) -> bool:
    """Whether the lower bound may have won. From 1.5 to 1.7 only literals count: the scripted
    layers pass theirs as variables, and most of a tensor already got today's answer."""
    if build.is_none(low) or build.is_none(high):
        return False
    least, most = number_of(low), number_of(high)
    if least is None or most is None:
        return site.release.before("1.5")
    return least > most and site.release.before("1.8")


@rule("integer addcdiv kept", "addcdiv addcdiv_", "1.0-1.5")
def integer_addcdiv(call: Call, site: Site) -> Expr | None:
    tensors = call["self"], call["tensor1"], call["tensor2"]
    if any(map(is_inexact, tensors)):
        return None
    return stored(call, site.helper("old_addcdiv", *tensors, call["value"]))


@rule(
    "number of a bitwise operator cast to the tensor's dtype",
    "__and__ __or__ __xor__ __iand__ __ior__ __ixor__ bitwise_xor bitwise_xor_",
    "1.0-1.4",
)
def bitwise_number(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call) or is_tensor(call["other"]):
        return None
    number = cast_number(call["other"], call["self"], site)
    return number and today(call.schema.name, call["self"], number)


@rule(
    "shift kept: logical, and a scaling of floats",
    "__lshift__ __rshift__ __ilshift__ __irshift__",
    "1.0-1.6",
)
def shift(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call):
        return None
    tensor, count = call["self"], call["other"]
    is_left, dtypes = "lshift" in call.short_name, tensor.type.facts.dtypes
    is_plain = dtypes.isdisjoint(FLOATING_DTYPES) if is_left else dtypes == {DType.uint8}
    if is_plain and count.type.kind in (Kind.INT, Kind.TENSOR):
        return None
    return _shifted(call, site, "shift_right")


def _shifted(call: Call, site: Site, rightwards: str) -> Expr:
    tensor, count = call["self"], call["other"]
    count = count if is_tensor(count) else site.helper("cast_number", count, tensor)
    is_left = "lshift" in call.short_name or "left" in call.short_name
    return stored(call, site.helper("shift_left" if is_left else rightwards, tensor, count))


@rule(
    "shift of floats kept as a scaling",
    "__lshift__ __rshift__ __ilshift__ __irshift__ bitwise_left_shift bitwise_right_shift"
    " bitwise_left_shift_ bitwise_right_shift_",
    "1.7-1.11",
    restates=True,
)
def float_shift(call: Call, site: Site) -> Expr | None:
    if not is_tensor(call.get("self")):
        return None
    tensor, count = call["self"], call["other"]
    if is_integral(tensor) and count.type.kind in (Kind.INT, Kind.TENSOR):
        return None
    return _shifted(call, site, "signed_shift_right")


@rule("angle of a real number kept 0", "angle", "1.4-1.7")
def real_angle(call: Call, site: Site) -> Expr | None:
    return site.helper("old_angle", call["self"]) if is_tensor(call) else None


@rule("trace of an integer matrix kept in its dtype", "trace", "1.0-1.7")
def trace_dtype(call: Call, site: Site) -> Expr | None:
    matrix = call["self"]
    if matrix.type.facts.dtypes <= {DType.int64, *FLOATING_DTYPES}:
        return None
    return today("type_as", build.as_today(call), matrix)


@rule("assigned values cast to the tensor's dtype", "index_put index_put_", "1.0-1.2")
def assigned_dtype(call: Call, site: Site) -> Expr | None:
    tensor, values = call["self"], call["values"]
    if (dtype := tensor.type.facts.dtype) and dtype is values.type.facts.dtype:
        return None
    return call.giving(values=today("type_as", values, tensor))


@rule("0-dim source of a scatter used as a number", "scatter scatter_", "1.0-1.4")
def scattered_number(call: Call, site: Site) -> Expr | None:
    source = call.get("src")
    if source is None or source.type.facts.has_dims:
        return None
    return call.giving(src=site.helper("scatter_source", source, call["index"], call["self"]))
