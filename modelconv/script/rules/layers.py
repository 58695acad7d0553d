"""Lower-level forms of layers, as today's public operators."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import axes_in, build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import number_of, stored, with_unread_results
from modelconv.script.rules.rule import rule


@rule(
    "convolution kernel replaced by the general convolution",
    "thnn_conv3d thnn_conv_depthwise2d thnn_conv_dilated2d thnn_conv_dilated3d"
    " thnn_conv_transpose2d thnn_conv_transpose3d conv_dilated2d conv_dilated3d conv_transpose2d"
    " conv_transpose3d _convolution_nogroup",
    "1.0-1.10",
    restates=True,
)
def convolution_kernel(call: Call, site: Site) -> Expr | None:
    name = call.short_name
    if name == "_convolution_nogroup":
        return today("convolution", *children(call), 1)
    if not call.get("kernel_size"):
        return None
    axes = axes_in(name)
    given = (call[x] for x in ("self", "weight", "bias", "stride", "padding"))
    dilation = call.get("dilation") or build.expression([1] * axes)
    extra = call.get("output_padding") or build.expression([0] * axes)
    groups = today("size", call["self"], 1) if "depthwise" in name else 1
    return today("convolution", *given, dilation, "transpose" in name, extra, groups)


@rule(
    "normalization kernel replaced by its layer",
    "native_layer_norm _batch_norm_impl_index",
    "1.0-1.7",
    restates=True,
)
def normalization_kernel(call: Call, site: Site) -> Expr | None:
    if call.get("normalized_shape"):  # today's form, from 1.8 on
        return None
    if call.short_name == "native_layer_norm":
        return site.helper("old_native_layer_norm", *children(call))
    return with_unread_results(call, site, today("batch_norm", *children(call)))


@rule("input scale of elu kept on both sides of zero", "elu elu_", "1.0-1.1")
def elu_input_scale(call: Call, site: Site) -> Expr | None:
    if number_of(call["input_scale"]) == 1:
        return None
    scaled = today("mul", call["self"], call["input_scale"])
    return stored(call, today("elu", scaled, call["alpha"], call["scale"]))


@rule("statistics of an empty layer_norm kept flat", "native_layer_norm", "1.8-1.12")
def empty_statistics(call: Call, site: Site) -> Expr | None:
    if not (site.is_used(call, 1) or site.is_used(call, 2)):
        return None
    results = site.bind(build.as_today(call))
    statistics = (site.helper("flat_if_empty", build.item(results, index)) for index in (1, 2))
    return build.make_tuple(build.item(results, 0), *map(site.bind, statistics))


@rule(
    "mask of a fused attention kept one of padding",
    "_native_multi_head_attention _transformer_encoder_layer_fwd",
    "1.12",
    restates=True,
)
def padding_mask(call: Call, site: Site) -> Expr | None:
    """1.12 took any mask of two dims for one of padding. Today the call must say so."""
    if not build.is_none(call.get("mask_type")) or build.is_none(call["mask"]):
        return None
    return build.as_today(call).giving(mask_type=build.expression(1))
