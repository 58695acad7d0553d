"""The defaults of operators that make a tensor."""

from __future__ import annotations

from modelconv.model import DType
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Const, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import is_optional
from modelconv.script.rules.rule import rule

_OLD_MKLDNN_LAYOUT = 2
_DEFAULT_STEPS = 100
_FLOAT_FACTORIES = (
    "zeros ones empty empty_strided rand randn normal eye linspace logspace range scalar_tensor"
    " full bartlett_window blackman_window hamming_window hann_window"
)


def _with_default_dtype(call: Call, default: DType, site: Site) -> Call | None:
    dtype = call.get("dtype")
    if dtype is not None and build.is_none(dtype):
        return call.giving(dtype=build.expression(default))
    if dtype is not None and is_optional(dtype):
        return call.giving(dtype=site.helper("dtype_or", dtype, default))
    return None


@rule(
    "float32 kept as the default dtype", "arange full randint randperm", "1.0-1.4", takes_out=True
)
def float_default(call: Call, site: Site) -> Expr | None:
    name = call.short_name
    if name == "arange" and not site.release.before("1.4"):
        return None
    if name in ("arange", "full") and any(x.type == types.FLOAT for x in children(call)):
        return None
    return _with_default_dtype(call, DType.float32, site)


@rule("old dtype of a tensor made from numbers kept", "tensor as_tensor", "1.0-1.4", takes_out=True)
def literal_dtype(call: Call, site: Site) -> Expr | None:
    element = children(call)[0].type
    while element.kind is Kind.LIST:
        element = element.args[0]
    if element.kind is Kind.FLOAT:
        return _with_default_dtype(call, DType.float64, site)
    if element.kind is Kind.BOOL and site.release.before("1.2"):
        return _with_default_dtype(call, DType.uint8, site)
    return None


@rule(
    "",
    f"{_FLOAT_FACTORIES} arange randint randperm tensor tril_indices triu_indices",
    "1.0-1.4",
    takes_out=True,
)
def host_defaults(call: Call, site: Site) -> Expr | None:
    """Write out float32 and the CPU, since the program that runs the model may set others."""
    result = call
    is_float = call.short_name in _FLOAT_FACTORIES.split() or (
        call.short_name == "arange" and any(x.type == types.FLOAT for x in children(call))
    )
    if is_float:
        result = _with_default_dtype(call, DType.float32, site) or call
    if (device := call.get("device")) is not None and build.is_none(device):
        result = result.giving(device=Const("cpu", types.DEVICE))
    return None if result is call else result


@rule("default of 100 steps written out", "linspace logspace", "1.0", takes_out=True)
def default_steps(call: Call, site: Site) -> Expr | None:
    if call.get("steps"):
        return None
    options = {name: call[name] for name in ("dtype", "layout", "device", "out") if call.get(name)}
    return today(call.schema.name, call["start"], call["end"], _DEFAULT_STEPS, **options)


@rule("", "empty", "1.1-1.4", takes_out=True)
def mkldnn_layout(call: Call, site: Site) -> Expr | None:
    """Refuse MKL-DNN's layout, whose code is that of sparse CSR today."""
    if build.literal(call.get("layout")) == _OLD_MKLDNN_LAYOUT:
        raise build.Unexpressible("MKL-DNN's own layout is not handled")
    return None


@rule("indices of a sparse tensor still checked", "sparse_coo_tensor", "1.0-1.4")
def sparse_indices(call: Call, site: Site) -> Expr | None:
    """Check the indices. Today one beyond the size is trusted, and reads outside the tensor."""
    if not (call.get("indices") and call.get("size")):
        return None
    checked = site.helper("checked_indices", call["indices"], call["values"], call["size"])
    return call.giving(indices=checked)
