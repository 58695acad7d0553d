"""The defaults of operators that make a tensor."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.evaluate import plain
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Const, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_optional, items_of, may_be, number_of
from modelconv.script.rules.rule import rule

_OLD_MKLDNN_LAYOUT = 2
_DEFAULT_STEPS = 100
# The first release in which each gave integers for integers, and for no dtype.
_INTEGERS_FROM = {"arange": "1.4", "full": "1.6", "randperm": "1.9", "randint": "1.13"}
# The dtype in which a tensor is first made from such numbers.
_DTYPES = {
    types.BOOL: DType.bool,
    types.INT: DType.int64,
    types.FLOAT: DType.float32,
    types.COMPLEX: DType.complex64,
}
_FLOAT_FACTORIES = (
    "zeros ones empty empty_strided rand randn normal eye linspace logspace range scalar_tensor"
    " bartlett_window blackman_window hamming_window hann_window"
)


def _with_default_dtype(call: Call, default: DType, site: Site) -> Call | None:
    dtype = call.get("dtype")
    if dtype is not None and build.is_none(dtype):
        return call.giving(dtype=build.expression(default))
    if dtype is not None and is_optional(dtype):
        return call.giving(dtype=site.helper("dtype_or", dtype, default))
    return None


@rule(
    "float32 kept as the default dtype", "arange full randint randperm", "1.0-1.12", takes_out=True
)
def float_default(call: Call, site: Site) -> Expr | None:
    name = call.short_name
    if not site.release.before(_INTEGERS_FROM[name]):
        return None
    if name in ("arange", "full") and any(x.type == types.FLOAT for x in children(call)):
        return None
    return _with_default_dtype(call, DType.float32, site)


def _element(call: Call) -> types.Type:
    """The type of the numbers, however deep in lists, that a tensor is made from."""
    return types.innermost(children(call)[0].type)


@rule("old dtype of a tensor made from numbers kept", "tensor as_tensor", "1.0-1.5", takes_out=True)
def literal_dtype(call: Call, site: Site) -> Expr | None:
    element = _element(call)
    if element.kind is Kind.FLOAT:
        return _with_default_dtype(call, DType.float64, site)
    if element.kind is Kind.BOOL and site.release.before("1.2"):
        return _with_default_dtype(call, DType.uint8, site)
    return None


def _gives_default_dtype(call: Call) -> bool:
    kinds = {operand.type.kind for operand in children(call)}
    if call.short_name in ("tensor", "as_tensor"):
        return _element(call) == types.FLOAT
    if call.short_name in ("arange", "full"):
        return Kind.FLOAT in kinds
    return call.short_name in _FLOAT_FACTORIES.split() and Kind.COMPLEX not in kinds


@rule(
    "",
    f"{_FLOAT_FACTORIES} full arange randint randperm tensor as_tensor tril_indices triu_indices"
    " sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor",
    "1.0-",
    takes_out=True,
)
def host_defaults(call: Call, site: Site) -> Expr | None:
    """Write out float32 and the CPU, since the program that runs the model may set others."""
    if call.short_name == "as_tensor" and _element(call) == types.TENSOR:
        return None
    result = call
    if _gives_default_dtype(call):
        result = _with_default_dtype(call, DType.float32, site) or call
    if (device := call.get("device")) is not None and build.is_none(device):
        values = call.get("values")  # A sparse tensor lies where its values do.
        place = today("prim::device", values) if values else Const("cpu", types.DEVICE)
        result = result.giving(device=place)
    return None if result is call else result


@rule("", "tensor as_tensor", "1.0-")
def empty_list_dtype(call: Call, site: Site) -> Expr | None:
    """Write out the dtype of a list that may be empty, which Python takes to hold floats."""
    data, dtype = children(call)[0], _DTYPES.get(_element(call))
    if dtype not in (DType.int64, DType.bool) or _has_numbers(data):
        return None
    return _with_default_dtype(call, dtype, site)


def _has_numbers(data: Expr) -> bool:
    return data.type.kind is not Kind.LIST or any(map(_has_numbers, items_of(data) or ()))


@rule("numbers become float32 or int64 before the cast", "tensor as_tensor", "1.6-")
def cast_after_making(call: Call, site: Site) -> Expr | None:
    """Floats were rounded to float32 whatever the dtype, and ints wrapped round in a small one."""
    own, wanted = _DTYPES.get(_element(call)), call["dtype"]
    if own is None or build.is_none(wanted) or not _cast_shows(children(call)[0], own, wanted):
        return None
    flag = call.get("requires_grad")
    made = call.giving(dtype=build.expression(own))
    made = made.giving(requires_grad=build.expression(False)) if flag else made
    cast = today(
        "to", made, site.helper("dtype_or", wanted, own) if is_optional(wanted) else wanted
    )
    return today("requires_grad_", cast, flag) if flag and may_be(flag, True) else cast


def _cast_shows(data: Expr, own: DType, wanted: Expr) -> bool:
    if (items := items_of(data)) is not None:
        return any(_cast_shows(item, own, wanted) for item in items)
    code, number = build.literal(wanted), number_of(data)
    if own is DType.bool or code == own.code:
        return False
    if own is DType.int64:
        is_small = code in (DType.uint8.code, DType.int8.code, DType.int16.code)
        return is_small and (number is None or not 0 <= number < 128)
    return number is None or plain.as_float32(number) != number


@rule(
    "default of 100 steps written out",
    "linspace logspace",
    "1.0-1.10",
    takes_out=True,
    restates=True,
)
def default_steps(call: Call, site: Site) -> Expr | None:
    if steps := call.get("steps"):
        if is_optional(steps):
            return call.giving(steps=site.helper("int_or", steps, _DEFAULT_STEPS))
        return call.giving(steps=build.expression(_DEFAULT_STEPS)) if build.is_none(steps) else None
    options = call.given("dtype", "layout", "device", "out")
    return today(call.schema.name, call["start"], call["end"], _DEFAULT_STEPS, **options)


@rule("", "empty", "1.1-1.4", takes_out=True)
def mkldnn_layout(call: Call, site: Site) -> Expr | None:
    """Refuse MKL-DNN's layout, whose code is that of sparse CSR today."""
    if build.literal(call.get("layout")) == _OLD_MKLDNN_LAYOUT:
        raise build.Unexpressible("MKL-DNN's own layout is not handled")
    return None
