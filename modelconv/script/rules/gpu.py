"""Operators that only a GPU or only a CPU has, as equivalents that run anywhere."""

from __future__ import annotations

from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Const, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.ir.walk import children, map_children
from modelconv.script.operators import build
from modelconv.script.operators.build import today
from modelconv.script.passes.site import Site
from modelconv.script.rules.common import items_of, nothing_like, with_unread_results
from modelconv.script.rules.rule import rule

_SUMMARY = "GPU-only {} replaced by one that runs anywhere"
_CUDNN_RNN_MODES = {0: "rnn_relu", 1: "rnn_tanh", 2: "lstm", 3: "gru"}
_WEIGHTS_WITH_BIASES = 4


@rule(
    _SUMMARY.format("sampling"),
    "cudnn_affine_grid_generator cudnn_grid_sampler",
    "1.0-",
    restates=True,
)
def cudnn_sampling(call: Call, site: Site) -> Expr | None:
    first, *others = children(call)
    if call.short_name == "cudnn_grid_sampler":
        return today("grid_sampler", first, *others, 0, 0, True)
    if not site.release.before("1.5"):
        return today("affine_grid_generator", first, others, True)
    return build.old("affine_grid_generator", first, others)


@rule(
    _SUMMARY.format("convolution"),
    "cudnn_convolution cudnn_convolution_transpose",
    "1.0-",
    restates=True,
)
def cudnn_convolution(call: Call, site: Site) -> Expr | None:
    return _convolution(call)


def _convolution(call: Call) -> Expr:
    given = map(call.get, ("self", "weight", "bias", "stride", "padding", "dilation"))
    extra = call.get("output_padding")
    zeros = today("mul", [0], today("len", call["padding"]))
    return today("convolution", *given, extra is not None, extra or zeros, call["groups"])


@rule(
    _SUMMARY.format("fused convolution"),
    "cudnn_convolution_relu cudnn_convolution_add_relu",
    "1.9-",
    restates=True,
)
def fused_convolution(call: Call, site: Site) -> Expr | None:
    """`optimize_for_inference` writes these on a GPU."""
    result = site.bind(_convolution(call))
    if not call.get("z"):
        return today("relu", result)
    alpha = build.expression(1) if build.is_none(call["alpha"]) else call["alpha"]
    if alpha.type.kind is Kind.OPTIONAL:
        alpha = site.helper("or_one", alpha)
    return today("relu", site.bind(today("add", result, call["z"], alpha=alpha)))


@rule(_SUMMARY.format("product"), "mm bmm addmm baddbmm", "2.7-", takes_out=True, restates=True)
def widening_product(call: Call, site: Site) -> Expr | None:
    """With `out_dtype`, halves are multiplied and summed in that dtype."""
    if (dtype := call.get("out_dtype")) is None:
        return None
    operands, keywords = build.operands_of(call)
    return today(call.schema.name, *(today("to", x, dtype) for x in operands[:-1]), **keywords)


@rule("pinned memory replaced by a plain copy", "pin_memory", "1.0-", restates=True)
def pinned_copy(call: Call, site: Site) -> Expr | None:
    """Pinning needs a GPU, and a tensor that is not on it."""
    return today("clone", call["self"])


@rule(_SUMMARY.format("batch norm"), "cudnn_batch_norm", "1.0-", restates=True)
def cudnn_batch_norm(call: Call, site: Site) -> Expr | None:
    return with_unread_results(call, site, today("batch_norm", *children(call), True))


@rule(
    _SUMMARY.format("recurrent cell"),
    "_thnn_fused_lstm_cell _thnn_fused_gru_cell",
    "1.0-",
    restates=True,
)
def fused_cell(call: Call, site: Site) -> Expr | None:
    if call.short_name == "_thnn_fused_gru_cell":
        return with_unread_results(call, site, site.helper("gru_gates", *children(call)))
    state = site.bind(site.helper("lstm_gates", *children(call)))
    return with_unread_results(call, site, build.item(state, 0), build.item(state, 1))


@rule(
    _SUMMARY.format("recurrent layer"),
    "_cudnn_rnn _cudnn_rnn_flatten_weight",
    "1.0-",
    restates=True,
)
def cudnn_rnn(call: Call, site: Site) -> Expr | None:
    if call.short_name == "_cudnn_rnn_flatten_weight":  # it only moved the weights together
        return nothing_like(today("__getitem__", call["weight_arr"], 0))
    mode, batch_sizes = build.literal(call["mode"]), items_of(call["batch_sizes"])
    if not isinstance(mode, int) or mode not in _CUDNN_RNN_MODES or batch_sizes != ():
        raise build.Unexpressible("only a literal mode and unpacked input are handled")
    if call.get("proj_size") and build.literal(call["proj_size"]) != 0:
        raise build.Unexpressible("projections are not handled")
    name, state = _CUDNN_RNN_MODES[mode], call["hx"]
    has_biases = today("eq", call["weight_stride0"], _WEIGHTS_WITH_BIASES)
    options = (call[x] for x in ("num_layers", "dropout", "train", "bidirectional", "batch_first"))
    first = [state, call["cx"]] if name == "lstm" else state
    results = site.bind(today(name, call["input"], first, call["weight"], has_biases, *options))
    items = (build.item(results, index) for index in range(len(results.type.args)))
    return with_unread_results(call, site, *items)


@rule("CPU-only fused sum replaced by add and relu", "_add_relu _add_relu_", "1.7-", restates=True)
def fused_sum(call: Call, site: Site) -> Expr | None:
    """`optimize_for_mobile` writes these."""
    add, relu = ("add_", "relu_") if call.schema.mutates else ("add", "relu")
    return today(relu, site.bind(build.as_today(call, add)))


@rule(
    "CPU-only operator given its operands there",
    "histogram histogramdd _histogramdd_bin_edges _histogramdd_from_bin_cts"
    " _histogramdd_from_bin_tensors _upsample_lanczos2d_aa",
    "1.10-",
    restates=True,
)
def through_the_cpu(call: Call, site: Site) -> Expr | None:
    def moved(value: Expr, device: Expr) -> Expr:
        if value.type.kind is Kind.TUPLE:
            items = (build.item(value, index) for index in range(len(value.type.args)))
            return build.make_tuple(*(moved(item, device) for item in items))
        if value.type == types.list_of(types.TENSOR):
            return site.helper("all_moved", value, device)
        return today("to", value, device) if value.type == types.TENSOR else value

    on_cpu = map_children(call, lambda operand: moved(operand, Const("cpu", types.DEVICE)))
    return moved(site.bind(on_cpu), today("prim::device", children(call)[0]))
