"""Recognizes the calls that layers without weights make: activations, pooling and dropout."""

from __future__ import annotations

import re
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Layer, Node, Setting, option
from modelconv.decompiler.recover.weighted import NoMatchError, known, mode, require
from modelconv.decompiler.simplify.sizes import FITTED_KERNEL
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Assign, Call, Expr, HelperCall, Statement
from modelconv.script.operators.records import record

_BY_POSITION = re.compile(
    r"kernel_size|negative_slope|output_size|p|(up|down)scale_factor|groups|lambd"
)
_PADS = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}
# Where a layer has other defaults than its operator.
_OWN_DEFAULTS: dict[str, dict[str, object]] = {
    "InstanceNorm": {"eps": 1e-5},
    "Unfold": {"dilation": 1, "padding": 0, "stride": 1},
    "Flatten": {"start_dim": 1},
}
_PAD = re.compile(r"(reflect|replicat)ion_pad[123]d")
_UPSAMPLE = re.compile(r"upsample_([a-z]+)[123]d")


def _form(call: Expr, label: str) -> list[str]:
    return record(syntax.operator(call).removesuffix("_")).form(label).split()


def hints(statement: Statement) -> list[str]:
    """Parts of the names that people give the layer which makes this call."""
    return _form(walk.expressions(statement)[0], "named")


def is_named(node: Node, hints: list[str]) -> bool:
    return any(hint in node.name.lower().replace("_", "") for hint in hints)


def match(statement: Statement, owner: Node) -> tuple[Layer, Expr] | None:
    """The layer that computes the statement in the mode of `owner`, and its input."""
    if not isinstance(statement, Assign) or not isinstance(statement.value, Call):
        return None
    call = statement.value
    try:
        return _pad(call) or _upsample(call) or _fitted(call, owner), walk.children(call)[0]
    except NoMatchError:
        return None


def padding(call: Expr) -> tuple[str, tuple[int, ...], Expr] | None:
    """The mode, the amounts and the input of a call that pads."""
    if not isinstance(call, Call):
        return None
    if found := _PAD.fullmatch(syntax.operator(call)):
        mode: object = "reflect" if found[1] == "reflect" else "replicate"
    elif syntax.calls(call, "pad", "constant_pad_nd"):
        mode = syntax.constant(call.get("mode")) if call.get("mode") else "constant"
    else:
        return None
    amounts = syntax.constant(call.operands[1])
    if not (isinstance(mode, str) and isinstance(amounts, tuple) and len(amounts) in (2, 4, 6)):
        return None
    return mode, amounts, call["self"]


def _pad(call: Call) -> Layer | None:
    if (found := padding(call)) is None:
        return None
    mode, amounts, _ = found
    require(mode in (*_PADS, "constant"))
    settings, kind = [Setting("padding", syntax.collapsed(amounts))], _PADS.get(mode, "Zero")
    if mode == "constant" and (value := known(call, "value")):
        settings, kind = [*settings, Setting("value", value)], "Constant"
    return Layer(f"{kind}Pad{len(amounts) // 2}d", tuple(settings))


def _upsample(call: Call) -> Layer | None:
    if (found := _UPSAMPLE.fullmatch(syntax.operator(call))) is None:
        return None
    given = {x.name: known(call, x.name) for x in call.schema.arguments[1:]}
    require(not any(value for key, value in given.items() if key.startswith("scales")))
    settings = (
        option("size", syntax.collapsed(given["output_size"]), None),
        option("scale_factor", syntax.collapsed(given.get("scale_factors")), None),
        option("mode", found[1], "nearest"),
        option("align_corners", given.get("align_corners"), None),
    )
    return Layer("Upsample", settings)


def _fitted(call: Call, owner: Node) -> Layer:
    """The layer of a call. Pooling that allows for a small input has classes of our own."""
    kernel = call.get("kernel_size")
    if not isinstance(kernel, HelperCall) or kernel.name != FITTED_KERNEL:
        return _layer(call, owner)
    tensor, _, size, padding, dilation = kernel.operands
    require(tensor == call["self"] and syntax.only_gives(call, "self", "kernel_size", "stride"))
    size_is, *others = (syntax.collapsed(syntax.constant(x)) for x in (size, padding, dilation))
    require(isinstance(size_is, int) and others == [0, 1])
    layer = _layer(call.giving(kernel_size=size), owner)
    return replace(layer, name=f"Fitted{layer.name}")


def _layer(call: Call, owner: Node) -> Layer:
    name = syntax.operator(call)
    require(_form(call, "layer") and syntax.is_tensor(call))
    kind, *arguments = _form(call, "layer")
    names = [argument for argument in arguments if argument != "inplace"]
    if kind == "InstanceNorm":
        tensors = ("weight", "bias", "running_mean", "running_var")
        require(known(call, "use_input_stats") and all(known(call, x) is None for x in tensors))
    else:
        require(syntax.only_gives(call, call.schema.arguments[0].name, "train", *names))
    require("inplace" in arguments or not name.endswith("_"))
    values = {key: syntax.collapsed(known(call, key)) for key in names}
    defaults = {a.name: syntax.collapsed(a.default) for a in call.schema.arguments if a.has_default}
    if "stride" in values:
        defaults["stride"] = values["kernel_size"]
        values["stride"] = values["stride"] or values["kernel_size"]
    defaults |= _OWN_DEFAULTS.get(kind, {})
    if kind == "Hardtanh":
        low, high = values["min_val"], values["max_val"]
        require(isinstance(low, int | float) and isinstance(high, int | float) and low < high)
        if (low, high) == (0, 6):
            kind, values = "ReLU6", {}
    if "p" in values:
        require(isinstance(values["p"], float) and 0 <= values["p"] <= 1)
    settings = [
        Setting(key, value, defaults.get(key, syntax.UNKNOWN), not _BY_POSITION.fullmatch(key))
        for key, value in values.items()
    ]
    if kind == "InstanceNorm":
        features = syntax.constant(owner.finals.get("num_features", syntax.NONE))
        settings.insert(0, Setting("num_features", features))
    if "inplace" in arguments:
        settings.append(option("inplace", name.endswith("_"), False))
    return Layer(kind, tuple(settings), mode(call, "train", owner) if "p" in values else None)
