"""Operators that ran only on a GPU, as equivalents that run anywhere."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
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
    given = map(call.get, ("self", "weight", "bias", "stride", "padding", "dilation"))
    extra = call.get("output_padding")
    zeros = today("mul", [0], today("len", call["padding"]))
    return today("convolution", *given, extra is not None, extra or zeros, call["groups"])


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
