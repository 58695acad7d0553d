"""Recognizes a call that uses a module's weights the way one of torch's layers does."""

from __future__ import annotations

import re
from dataclasses import dataclass

from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.ir.tree import Call, Expr
from modelconv.writers.python import syntax
from modelconv.writers.python.plan import Layer, Node, Plan, Setting

COUNTER = "num_batches_tracked"
_CONVOLUTION = re.compile(r"conv(_transpose)?([123])d")
_DEFAULT_MOMENTUM = 0.1


@dataclass(frozen=True)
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
    return Setting(name, syntax.collapsed(known(call, name)), default, by_name=True)


def mode(call: Call, name: str, owner: Node) -> bool | None:
    """The mode that a trace baked in, or None if the call follows the mode of `owner`."""
    if syntax.member_of(call.get(name)) == (owner.path, "training"):
        return None
    return bool(known(call, name))


def owner_of(plan: Plan, weight: Expr | None) -> Node:
    member = syntax.member_of(weight)
    if member is None:
        raise NoMatchError
    return plan.nodes[member[0]]


def finished(
    owner: Node,
    name: str,
    settings: list[Setting],
    shapes: dict[str, tuple[int, ...]],
    training: bool | None = None,
) -> Layer:
    """The layer, if the tensors of `owner` are exactly those that it would make."""
    tensors = owner.tensors
    require({key: tensor.shape for key, tensor in tensors.items()} == shapes)
    statistics = {"running_mean", "running_var", COUNTER}
    require(owner.module.buffers.keys() == statistics & shapes.keys())
    dtypes = {tensor.dtype for key, tensor in tensors.items() if key != COUNTER}
    require(len(dtypes) == 1 and dtypes <= FLOATING_DTYPES)
    require(all(tensor.numel for tensor in tensors.values()))
    dtype = Setting("dtype", dtypes.pop(), DType.float32, by_name=True)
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
        Setting("bias", bool(bias), True, by_name=True),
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
        Setting("kernel_size", syntax.collapsed(shape[2:]), by_name=True),
        *(setting(call, name, default) for name, default in defaults.items()),
        Setting("bias", bool(bias), True, by_name=True),
    ]
    require(all(not isinstance(s.value, tuple) or len(s.value) == dims for s in settings))
    require(not any(isinstance(s.value, str) for s in settings))
    name = f"Conv{'Transpose' * transposed}{dims}d"
    shapes = {"weight": shape, **dict.fromkeys(bias, (outputs,))}
    return Use(owner, finished(owner, name, settings, shapes), (call["input"],))


def _batch_norm(plan: Plan, call: Call) -> Use:
    owner = owner_of(plan, call.get("running_mean"))
    given = _given(call, owner, "weight", "bias", "running_mean", "running_var")
    require(given[-2:] == ["running_mean", "running_var"] and len(given) in (2, 4))
    shape = owner.tensors["running_mean"].shape
    training = mode(call, "training", owner)
    momentum, eps = known(call, "momentum"), known(call, "eps")
    require(len(shape) == 1 and isinstance(eps, float) and eps > 0)
    # Early releases passed a momentum of 0 whenever they were not training.
    if training is False and momentum == 0:
        momentum = _DEFAULT_MOMENTUM
    settings = [
        Setting("num_features", shape[0]),
        Setting("eps", eps, 1e-5, by_name=True),
        Setting("momentum", momentum, _DEFAULT_MOMENTUM, by_name=True),
        Setting("affine", len(given) == 4, True, by_name=True),
    ]
    shapes = {**dict.fromkeys(given, shape), COUNTER: ()}
    return Use(owner, finished(owner, "BatchNorm", settings, shapes, training), (call["input"],))


def _layer_norm(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call)
    require(_given(call, owner, "bias") and known(call, "normalized_shape") == shape)
    settings = [
        Setting("normalized_shape", shape[0] if len(shape) == 1 else shape),
        setting(call, "eps", 1e-5),
    ]
    shapes = {"weight": shape, "bias": shape}
    return Use(owner, finished(owner, "LayerNorm", settings, shapes), (call["input"],))


def _group_norm(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=1)
    groups = known(call, "num_groups")
    require(_given(call, owner, "bias") and isinstance(groups, int) and groups > 0)
    require(isinstance(groups, int) and shape[0] % groups == 0)
    settings = [
        Setting("num_groups", groups),
        Setting("num_channels", shape[0]),
        setting(call, "eps", 1e-5),
    ]
    shapes = {"weight": shape, "bias": shape}
    return Use(owner, finished(owner, "GroupNorm", settings, shapes), (call["input"],))


def _embedding(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=2)
    padding = known(call, "padding_idx")
    require(isinstance(padding, int) and -1 <= padding < shape[0])
    settings = [
        Setting("num_embeddings", shape[0]),
        Setting("embedding_dim", shape[1]),
        Setting("padding_idx", None if padding == -1 else padding, None, by_name=True),
        setting(call, "scale_grad_by_freq", False),
        setting(call, "sparse", False),
    ]
    layer = finished(owner, "Embedding", settings, {"weight": shape})
    return Use(owner, layer, (call["indices"],))


def _prelu(plan: Plan, call: Call) -> Use:
    owner, shape = _weight(plan, call, rank=1)
    layer = finished(owner, "PReLU", [Setting("num_parameters", shape[0], 1)], {"weight": shape})
    return Use(owner, layer, (call["self"],))


_MATCHERS = {
    "batch_norm": _batch_norm,
    "embedding": _embedding,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "prelu": _prelu,
}


def match(plan: Plan, call: Call) -> Use:
    name = syntax.operator(call)
    if found := _CONVOLUTION.fullmatch(name):
        return _convolution(plan, call, bool(found[1]), int(found[2]))
    require(name in _MATCHERS)
    return _MATCHERS[name](plan, call)
