"""Recognizes the calls that layers without weights make: activations, pooling and dropout."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from modelconv.script.ir.tree import Assign, Call, Expr, HelperCall, Statement
from modelconv.writers.python import syntax
from modelconv.writers.python.plan import Layer, Node, Setting
from modelconv.writers.python.polish.sizes import FITTED_KERNEL
from modelconv.writers.python.recover.weighted import NoMatchError, known, mode, require


@dataclass(frozen=True)
class _Kind:
    name: str
    # The arguments of the operator that the layer takes too.
    arguments: str = ""
    # Parts of the names that people give such a layer, the most telling first.
    hints: str = ""
    takes_inplace: bool = False


_KINDS = {
    "relu": _Kind("ReLU", "", "relu act nonlin", True),
    "leaky_relu": _Kind("LeakyReLU", "negative_slope", "leaky relu act", True),
    "elu": _Kind("ELU", "alpha", "elu act", True),
    "celu": _Kind("CELU", "alpha", "celu act", True),
    "selu": _Kind("SELU", "", "selu act", True),
    "hardtanh": _Kind("Hardtanh", "min_val max_val", "hardtanh relu act", True),
    "threshold": _Kind("Threshold", "threshold value", "threshold", True),
    "gelu": _Kind("GELU", "", "gelu act"),
    "sigmoid": _Kind("Sigmoid", "", "sig act"),
    "log_sigmoid": _Kind("LogSigmoid", "", "logsig"),
    "tanh": _Kind("Tanh", "", "tanh act"),
    "softplus": _Kind("Softplus", "beta threshold", "softplus act"),
    "softmax": _Kind("Softmax", "dim", "softmax"),
    "log_softmax": _Kind("LogSoftmax", "dim", "softmax"),
    "glu": _Kind("GLU", "dim", "glu"),
    "flatten": _Kind("Flatten", "start_dim end_dim", "flat"),
    "pixel_shuffle": _Kind("PixelShuffle", "upscale_factor", "shuffle"),
    "dropout": _Kind("Dropout", "p", "drop", True),
    "feature_dropout": _Kind("Dropout2d", "p", "drop", True),
    "alpha_dropout": _Kind("AlphaDropout", "p", "drop"),
}
for _n in (1, 2, 3):
    _WINDOW = "kernel_size stride padding ceil_mode"
    _KINDS |= {
        f"max_pool{_n}d": _Kind(f"MaxPool{_n}d", f"{_WINDOW} dilation", "max pool"),
        f"avg_pool{_n}d": _Kind(f"AvgPool{_n}d", f"{_WINDOW} count_include_pad", "avg pool"),
        f"adaptive_avg_pool{_n}d": _Kind(f"AdaptiveAvgPool{_n}d", "output_size", "avg gap pool"),
        f"reflection_pad{_n}d": _Kind(f"ReflectionPad{_n}d", "padding", "pad"),
        f"replication_pad{_n}d": _Kind(f"ReplicationPad{_n}d", "padding", "pad"),
    }
_BY_POSITION = re.compile(r"kernel_size|negative_slope|output_size|p|upscale_factor")


def hints(statement: Statement) -> list[str]:
    assert isinstance(statement, Assign)
    return _KINDS[syntax.operator(statement.value).removesuffix("_")].hints.split()


def is_named(node: Node, hints: list[str]) -> bool:
    return any(hint in node.name.lower().replace("_", "") for hint in hints)


def is_activation(layer: Layer) -> bool:
    return any(kind.name == layer.name and "act" in kind.hints for kind in _KINDS.values())


def match(statement: Statement, owner: Node) -> tuple[Layer, Expr] | None:
    """The layer that `owner` would have to be to compute this, and what it would be given."""
    if not isinstance(statement, Assign) or not isinstance(statement.value, Call):
        return None
    try:
        return _fitted(statement.value, owner), statement.value[_input(statement.value)]
    except NoMatchError:
        return None


def _input(call: Call) -> str:
    return call.schema.arguments[0].name


def _fitted(call: Call, owner: Node) -> Layer:
    """Pooling that allows for a small input, as 1.0 and 1.1 did, has classes of our own."""
    kernel = call.get("kernel_size")
    if not isinstance(kernel, HelperCall) or kernel.name != FITTED_KERNEL:
        return _layer(call, owner)
    tensor, _, size, padding, dilation = kernel.operands
    require(
        tensor == call[_input(call)] and syntax.only_gives(call, "self", "kernel_size", "stride")
    )
    size_is, *others = (syntax.collapsed(syntax.constant(x)) for x in (size, padding, dilation))
    require(isinstance(size_is, int) and others == [0, 1])
    layer = _layer(call.giving(kernel_size=size), owner)
    return replace(layer, name=f"Fitted{layer.name}")


def _layer(call: Call, owner: Node) -> Layer:
    name = syntax.operator(call)
    kind = _KINDS.get(name.removesuffix("_"))
    if kind is None or not syntax.is_tensor(call):
        raise NoMatchError
    names = kind.arguments.split()
    require(syntax.only_gives(call, _input(call), "train", *names))
    require(kind.takes_inplace or not name.endswith("_"))
    values = {key: syntax.collapsed(known(call, key)) for key in names}
    defaults = {a.name: syntax.collapsed(a.default) for a in call.schema.arguments if a.has_default}
    layer_name = kind.name
    if "stride" in values:
        defaults["stride"] = values["kernel_size"]
        values["stride"] = values["stride"] or values["kernel_size"]
    if kind.name == "Flatten":
        defaults["start_dim"] = 1
    if kind.name == "Hardtanh":
        low, high = values["min_val"], values["max_val"]
        require(isinstance(low, int | float) and isinstance(high, int | float) and low < high)
        if (low, high) == (0, 6):
            layer_name, values = "ReLU6", {}
    if "p" in values:
        require(isinstance(values["p"], float) and 0 <= values["p"] <= 1)
    settings = [
        Setting(key, value, defaults.get(key, syntax.UNKNOWN), by_name=not _is_bare(kind, key))
        for key, value in values.items()
    ]
    if kind.takes_inplace:
        settings.append(Setting("inplace", name.endswith("_"), False, by_name=True))
    return Layer(layer_name, tuple(settings), mode(call, "train", owner) if "p" in values else None)


def _is_bare(kind: _Kind, argument: str) -> bool:
    return bool(_BY_POSITION.fullmatch(argument)) or "Pad" in kind.name
