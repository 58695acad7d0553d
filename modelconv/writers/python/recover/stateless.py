"""Recognizes the calls that layers without weights make: activations, pooling and dropout."""

from __future__ import annotations

import re
from dataclasses import replace

from modelconv.script.ir import walk
from modelconv.script.ir.tree import Assign, Call, Expr, HelperCall, Statement
from modelconv.script.operators.records import record
from modelconv.writers.python import syntax
from modelconv.writers.python.plan import Layer, Node, Setting
from modelconv.writers.python.polish.sizes import FITTED_KERNEL
from modelconv.writers.python.recover.weighted import NoMatchError, known, mode, require

_BY_POSITION = re.compile(r"kernel_size|negative_slope|output_size|p|upscale_factor")


def _form(call: Expr, label: str) -> list[str]:
    return record(syntax.operator(call).removesuffix("_")).form(label).split()


def hints(statement: Statement) -> list[str]:
    """Parts of the names that people give the layer which makes this call."""
    return _form(walk.expressions(statement)[0], "named")


def is_named(node: Node, hints: list[str]) -> bool:
    return any(hint in node.name.lower().replace("_", "") for hint in hints)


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
    """The layer of a call. Pooling that allows for a small input has classes of our own."""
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
    require(_form(call, "layer") and syntax.is_tensor(call))
    kind, *arguments = _form(call, "layer")
    names = [argument for argument in arguments if argument != "inplace"]
    require(syntax.only_gives(call, _input(call), "train", *names))
    require("inplace" in arguments or not name.endswith("_"))
    values = {key: syntax.collapsed(known(call, key)) for key in names}
    defaults = {a.name: syntax.collapsed(a.default) for a in call.schema.arguments if a.has_default}
    if "stride" in values:
        defaults["stride"] = values["kernel_size"]
        values["stride"] = values["stride"] or values["kernel_size"]
    if kind == "Flatten":
        defaults["start_dim"] = 1
    if kind == "Hardtanh":
        low, high = values["min_val"], values["max_val"]
        require(isinstance(low, int | float) and isinstance(high, int | float) and low < high)
        if (low, high) == (0, 6):
            kind, values = "ReLU6", {}
    if "p" in values:
        require(isinstance(values["p"], float) and 0 <= values["p"] <= 1)
    settings = [
        Setting(key, value, defaults.get(key, syntax.UNKNOWN), by_name=not _is_bare(kind, key))
        for key, value in values.items()
    ]
    if "inplace" in arguments:
        settings.append(Setting("inplace", name.endswith("_"), False, by_name=True))
    return Layer(kind, tuple(settings), mode(call, "train", owner) if "p" in values else None)


def _is_bare(kind: str, argument: str) -> bool:
    return bool(_BY_POSITION.fullmatch(argument)) or "Pad" in kind
