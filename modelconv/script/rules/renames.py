"""Operators that live on under another name or with more arguments, and mean the same."""

from __future__ import annotations

import re

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build, qualified
from modelconv.script.operators.schemas import old_names
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule

RENAMES = {
    "_addmm": "addmm",
    "_addmm_": "addmm_",
    "_addr": "addr",
    "_addr_": "addr_",
    "_argmax": "argmax",
    "_argmin": "argmin",
    "_cat": "cat",
    "_index_copy_": "index_copy_",
    "_is_tracing": "_get_tracing_state",
    "_mode": "mode",
    "_per_tensor_affine_qtensor": "_make_per_tensor_quantized_tensor",
    "_s_where": "where",
    "_std": "std",
    "_var": "var",
    "btrifact": "linalg_lu_factor",
    "max_values": "amax",
    "min_values": "amin",
    "native_clone": "clone",
    "native_pow": "pow",
    "native_zero_": "zero_",
    "nested_tensor": "_nested_tensor_from_tensor_list",
    "potri": "cholesky_inverse",
    "s_native_addmm": "addmm",
    "s_native_addmm_": "addmm_",
    "thnn_col2im": "col2im",
    "thnn_im2col": "im2col",
    "prim::Bool": "Bool",
    "prim::BoolToTensor": "prim::NumToTensor",
    "prim::DictIndex": "__getitem__",
    "prim::Float": "Float",
    "prim::FloatToInt": "Int",
    "prim::ImplicitTensorToNum": "ScalarImplicit",
    "prim::Int": "Int",
    "prim::IntToFloat": "Float",
    "prim::StringToFloat": "Float",
    "prim::TensorToBool": "Bool",
    "prim::TensorToNum": "item",
    "prim::is_mlc": "prim::is_mps",
    "prim::is_ort": "prim::is_maia",
    "prim::shape": "size",
    "quantized::relu": "relu",
    "quantized::sum_relu": "quantized::add_relu",
    "torchvision::_interpolate_bicubic2d_aa": "_upsample_bicubic2d_aa",
    "torchvision::_interpolate_bicubic_aa": "_upsample_bicubic2d_aa",
    "torchvision::_interpolate_bilinear2d_aa": "_upsample_bilinear2d_aa",
    "torchvision::_interpolate_linear_aa": "_upsample_bilinear2d_aa",
    "torchvision::_new_empty_tensor_op": "new_empty",
}

# 1.0 and 1.1 also registered the kernels below the public operators, as `_th_X` and `_thnn_X`.
_KERNEL = re.compile(r"_th_(\w+)|_thnn_(?!fused)(\w+?)(?:_forward)?(_?)")
_OTHER_KERNEL_NAMES = {
    **{name: f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")},
    **{f"i{name}_": f"__i{name}__" for name in ("and", "or", "xor", "lshift", "rshift")},
    "cross_kernel": "cross",
    "gesv_single": "gesv",
    "getri_single": "inverse",
    "potrf_single": "cholesky",
    "potrs_single": "potrs",
}


def public_name(kernel: str) -> str | None:
    """The operator that a kernel, named without its namespace, was the body of."""
    match = _KERNEL.fullmatch(kernel)
    if match is None:
        return None
    stem = match[1] or match[2] + match[3]
    names = [_OTHER_KERNEL_NAMES.get(stem, stem), f"thnn_{stem}"]
    if match[2] and stem.startswith("conv"):
        names = names[1:]  # `conv2d` took no kernel size
    return next((name for name in names if f"aten::{name}" in old_names()), None)


def _called(name: str, call: Call, site: Site) -> Expr:
    """The operands given to `name`: as an old call, for the later rules, if there was one."""
    positional, named = build.operands_of(call)
    try:
        return build.saved(site.release, name, *positional, **named)
    except build.Unexpressible:
        return build.today(name, *positional, **named)


@rule(
    "internal reduction replaced by its public operator",
    "_max _min _cumsum _cumprod _th_max _th_min _th_cumsum _th_cumprod",
    "1.0-",
)
def kernel_reduction(call: Call, site: Site) -> Expr | None:
    """Call today's operator, as these gave the first of ties too. They did not widen integers."""
    if call.get("dim") is None:
        return None
    result = build.as_today(call, call.short_name.rpartition("_")[2])
    return result if call.type.args else build.today("type_as", result, call["self"])


@rule(
    "internal kernel replaced by its public operator",
    " ".join(name for name in sorted(old_names()) if public_name(name.removeprefix("aten::"))),
    "1.0-1.4",
)
def kernel_name(call: Call, site: Site) -> Expr | None:
    name = public_name(call.short_name)
    assert name
    if name.startswith("thnn_conv") and call.type.args:
        raise build.Unexpressible("it also returns the buffers of the backward pass")
    public = _called(name, call, site)
    if public.type != call.type and f"aten::{name}_forward" in old_names():
        return build.old(f"{name}_forward", *children(call))
    return public


_TARGETS = {qualified(old): new for old, new in RENAMES.items()}


@rule("operator renamed", " ".join(RENAMES), "1.0-")
def renamed(call: Call, site: Site) -> Expr | None:
    return _called(_TARGETS[call.schema.name], call, site)


@rule("mask of deform_conv2d switched off", "torchvision::deform_conv2d", "1.5-")
def deform_conv2d_mask(call: Call, site: Site) -> Expr | None:
    """Before torchvision 0.9 it took no mask."""
    if call.get("use_mask"):
        return None
    tensor, weight, offset, *others = children(call)
    sizes = [build.today("size", tensor, 0), build.expression(1)]
    unread = build.today("new_zeros", tensor, sizes)
    return build.today(call.schema.name, tensor, weight, offset, unread, *others, False)
