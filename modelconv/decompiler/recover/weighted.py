"""Recognizes a call that uses a module's weights the way one of torch's layers does."""

from __future__ import annotations

import re
from collections.abc import Mapping

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Plan, Setting, option
from modelconv.frozen import frozen
from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.ir.tree import Call, Expr

COUNTER = "num_batches_tracked"
BATCH_NORMS = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}
_CONVOLUTION = re.compile(r"conv(_transpose)?([123])d")
_DEFAULT_MOMENTUM = 0.1


@frozen
class Use:
    """A call that means the same as `layer(*operands)`, given the weights of `owner`."""

    owner: Node
    layer: Layer
    operands: tuple[Expr, ...]


class NoMatchError(Exception):
    """The call is not quite that of the layer."""


def require(condition: object) -> None:
    if not condition:
        raise NoMatchError


def known(call: Call, name: str) -> object:
    found = syntax.value(call, name)
    require(found is not syntax.UNKNOWN)
    return found


def setting(call: Call, name: str, default: object) -> Setting:
    return option(name, syntax.collapsed(known(call, name)), default)


def mode(call: Call, name: str, owner: Node) -> bool | None:
    """The mode that a trace baked in, or None if the call follows the mode of `owner`."""
    if syntax.member_of(call.get(name)) == (owner.path, "training"):
        return None
    return bool(known(call, name))


def owner_of(plan: Plan, weight: Expr | None, otherwise: Node | None = None) -> Node:
    member = syntax.member_of(weight)
    owner = plan.nodes[member[0]] if member else otherwise
    if owner is None:
        raise NoMatchError
    return owner


def _final(owner: Node, name: str) -> int:
    """A whole number among the constants of a scripted class, or 0."""
    found = syntax.constant(owner.finals.get(name))
    return found if isinstance(found, int) else 0


def finished(
    owner: Node,
    name: str,
    settings: list[Setting],
    shapes: Mapping[str, tuple[int, ...]],
    training: bool | None = None,
) -> Layer:
    """The layer, if the tensors of `owner` are exactly those that it would make."""
    tensors = owner.tensors
    require({key: tensor.shape for key, tensor in tensors.items()} == shapes)
    statistics = {"running_mean", "running_var", COUNTER}
    require(owner.module.buffers.keys() == statistics & shapes.keys())
    dtypes = {tensor.dtype for key, tensor in tensors.items() if key != COUNTER}
    require(len(dtypes) <= 1 and dtypes <= FLOATING_DTYPES)
    require(all(tensor.numel for tensor in tensors.values()))
    dtype = option("dtype", next(iter(dtypes), DType.float32), DType.float32)
    return Layer(name, (*settings, dtype), training)


def _given(call: Call, owner: Node, *names: str) -> list[str]:
    """Those of these arguments that are given, each of which must be the member of its name."""
    given = [name for name in names if syntax.value(call, name) is not None]
    for name in given:
        require(syntax.member_of(call[name]) == (owner.path, name) and name in owner.tensors)
    return given


def _weight(plan: Plan, call: Call, rank: int | None = None) -> tuple[Node, tuple[int, ...]]:
    owner = owner_of(plan, call.get("weight"))
    _given(call, owner, "weight")
    shape = owner.tensors["weight"].shape
    require(rank in (None, len(shape)))
    return owner, shape


def _linear(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=2)
    bias = _given(call, owner, "bias")
    settings = [
        Setting("in_features", shape[1]),
        Setting("out_features", shape[0]),
        option("bias", bool(bias), True),
    ]
    shapes = {"weight": shape, **dict.fromkeys(bias, shape[:1])}
    return Use(owner, finished(owner, "Linear", settings, shapes), (call["input"],))


def _convolution(plan: Plan, call: Call, transposed: bool, dims: int) -> Use:
    owner, shape = _weight(plan, call, rank=dims + 2)
    bias, groups = _given(call, owner, "bias"), known(call, "groups")
    if not isinstance(groups, int) or groups < 1 or shape[0] % groups:
        raise NoMatchError
    inputs, outputs = (shape[0], shape[1] * groups)[:: 1 if transposed else -1]
    defaults = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}
    if not transposed:
        del defaults["output_padding"]
    settings = [
        Setting("in_channels", inputs),
        Setting("out_channels", outputs),
        option("kernel_size", syntax.collapsed(shape[2:])),
        *(setting(call, name, default) for name, default in defaults.items()),
        option("bias", bool(bias), True),
    ]
    require(all(not isinstance(s.value, tuple) or len(s.value) == dims for s in settings))
    padding, stride = known(call, "padding"), syntax.collapsed(known(call, "stride"))
    require(not isinstance(padding, str) or padding == "valid" or (padding, stride) == ("same", 1))
    name = f"Conv{'Transpose' * transposed}{dims}d"
    shapes = {"weight": shape, **dict.fromkeys(bias, (outputs,))}
    return Use(owner, finished(owner, name, settings, shapes), (call["input"],))


def _running_norm(plan: Plan, call: Call, inside: Node | None) -> Use:
    """Batch and instance norms, whose class depends on the rank of the input."""
    is_batch = syntax.operator(call) == "batch_norm"
    weights = (x for x in (call["running_mean"], call["weight"]) if syntax.member_of(x))
    owner = owner_of(plan, next(weights, None), inside)
    affine = _given(call, owner, "weight", "bias")
    tracked = _given(call, owner, "running_mean", "running_var")
    require(len(affine) != 1 and len(tracked) != 1)
    given = affine + tracked
    shape = owner.tensors[given[0]].shape if given else (_final(owner, "num_features"),)
    training = mode(call, "training" if is_batch else "use_input_stats", owner)
    require(tracked or training)
    momentum, eps = known(call, "momentum"), known(call, "eps")
    require(len(shape) == 1 and shape[0] and isinstance(eps, float) and eps > 0)
    # Early releases passed a momentum of 0 whenever they were not training.
    if momentum == 0 and (training is False or not tracked):
        momentum = _DEFAULT_MOMENTUM
    settings = [
        Setting("num_features", shape[0]),
        option("eps", eps, 1e-5),
        option("momentum", momentum, _DEFAULT_MOMENTUM),
        option("affine", bool(affine), is_batch),
        option("track_running_stats", bool(tracked), is_batch),
    ]
    shapes = dict.fromkeys(given, shape) | ({COUNTER: ()} if tracked else {})
    name = "BatchNorm" if is_batch else "InstanceNorm"
    layer = finished(owner, name, settings, shapes, training if tracked else None)
    return Use(owner, layer, (call["input"],))


def _layer_norm(plan: Plan, call: Call, inside: Node | None) -> Use:
    """LayerNorm, or RMSNorm, which has no bias."""
    is_rms = syntax.operator(call) == "rms_norm"
    owner, shape = owner_of(plan, call.get("weight"), inside), known(call, "normalized_shape")
    given = _given(call, owner, "weight", *["bias"] * (not is_rms))
    if not isinstance(shape, tuple) or given == ["bias"]:
        raise NoMatchError
    settings = [
        Setting("normalized_shape", shape[0] if len(shape) == 1 else shape),
        setting(call, "eps", None if is_rms else 1e-5),
        option("elementwise_affine", bool(given), True),
        option("bias", is_rms or given != ["weight"], True),
    ]
    name = "RMSNorm" if is_rms else "LayerNorm"
    layer = finished(owner, name, settings, dict.fromkeys(given, shape))
    return Use(owner, layer, (call["input"],))


def _group_norm(plan: Plan, call: Call, inside: Node | None) -> Use:
    owner, groups = owner_of(plan, call.get("weight"), inside), known(call, "num_groups")
    given = _given(call, owner, "weight", "bias")
    channels = owner.tensors[given[0]].numel if given else _final(owner, "num_channels")
    if not isinstance(groups, int) or not channels or len(given) == 1:
        raise NoMatchError
    require(groups > 0 and channels % groups == 0)
    settings = [
        Setting("num_groups", groups),
        Setting("num_channels", channels),
        setting(call, "eps", 1e-5),
        option("affine", bool(given), True),
    ]
    shapes = dict.fromkeys(given, (channels,))
    return Use(owner, finished(owner, "GroupNorm", settings, shapes), (call["input"],))


def _embedding(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=2)
    padding = known(call, "padding_idx")
    require(isinstance(padding, int) and -1 <= padding < shape[0])
    settings = [
        Setting("num_embeddings", shape[0]),
        Setting("embedding_dim", shape[1]),
        option("padding_idx", None if padding == -1 else padding, None),
        setting(call, "scale_grad_by_freq", False),
        setting(call, "sparse", False),
    ]
    layer = finished(owner, "Embedding", settings, {"weight": shape})
    return Use(owner, layer, (call["indices"],))


def _prelu(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=1)
    layer = finished(owner, "PReLU", [Setting("num_parameters", shape[0], 1)], {"weight": shape})
    return Use(owner, layer, (call["self"],))


_MATCHERS = {"embedding": _embedding, "linear": _linear, "prelu": _prelu}
_NORMS = {
    "batch_norm": _running_norm,
    "group_norm": _group_norm,
    "instance_norm": _running_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _layer_norm,
}


def match(plan: Plan, call: Call, inside: Node | None = None) -> Use:
    """The layer of a call. A norm without weights is taken to belong to `inside`."""
    name = syntax.operator(call)
    if found := _CONVOLUTION.fullmatch(name):
        return _convolution(plan, call, bool(found[1]), int(found[2]))
    if name in _NORMS:
        return _NORMS[name](plan, call, inside)
    require(name in _MATCHERS)
    return _MATCHERS[name](plan, call)
