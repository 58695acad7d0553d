"""The two forms in which a quantized model's weights are written: floats, or plain integers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from modelconv.model import SCALE, ZERO_POINT, Device, DType, Handle, Model, Module, Tensor
from modelconv.tensors.changing import with_changed_tensors
from modelconv.tensors.plain import as_plain_tensors, plain_parts
from modelconv.tensors.prepacked import as_qint8
from modelconv.text import counted

Handles = dict[tuple[str, ...], Handle]
_QUANTIZED_CLASS = re.compile(r"__torch__\.torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.")
# What torch's quantized layers keep of the grid of their results.
_GRID_MEMBERS = ("scale", "zero_point", "dtype")


def for_code(model: Model, dequantize: bool) -> tuple[Model, list[str]]:
    """The model as the formats with code hold it, and the changes in words."""
    if not dequantize:
        return _each_layer(model, _with_integers), []
    return dequantized(_each_layer(model, _without_grid))


def dequantized(model: Model) -> tuple[Model, list[str]]:
    """The float model, whose layers have parameters that train."""
    if model.is_dequantized:
        return model, []
    from modelconv.tensors.floats import Dequantizer  # which imports numpy

    convert, count = Dequantizer(), 0

    def as_floats(part: Tensor | Device) -> Tensor | Device:
        nonlocal count
        if isinstance(part, Device) or part.quantization is None:
            return part
        count += 1
        return convert(part)

    model = with_changed_tensors(_each_layer(model, _with_scales_attached), as_floats)
    changes = [f"{counted(count, 'tensor')} dequantized to float32"] if count else []
    return replace(_each_layer(model, _with_parameters), is_dequantized=True), changes


def _each_layer(model: Model, change: Callable[[Module], Module]) -> Model:
    def is_quantized(module: Module) -> bool:
        return bool(module.handles or _QUANTIZED_CLASS.match(module.class_name or ""))

    if not any(is_quantized(module) for _, module in model.root.walk()):
        return model
    return replace(model, root=model.root.changed(lambda x: change(x) if is_quantized(x) else x))


def _without_grid(module: Module) -> Module:
    """Drop the layer's output scale and zero point. The code that names them still compiles."""
    if not _QUANTIZED_CLASS.match(module.class_name or ""):
        return module
    numbers = {x: y.value for x, y in module.attributes.items() if x in _GRID_MEMBERS}
    inert: Handles = {(name,): Handle() for name in module.buffers if name in _GRID_MEMBERS}
    return replace(
        module,
        attributes={x: y for x, y in module.attributes.items() if x not in numbers},
        buffers={x: y for x, y in module.buffers.items() if x not in _GRID_MEMBERS},
        handles={**module.handles, **inert},
        settings={**module.settings, **{(name,): x for name, x in numbers.items()}},
    )


def _packed_names(module: Module) -> list[str]:
    return [name for handle in module.handles.values() for name in handle.members.values()]


def _with_integers(module: Module) -> Module:
    """Each packed weight as plain integers beside its scale and zero point, or as float16."""
    buffers = dict(module.buffers)
    for handle in module.handles.values():
        for role, name in handle.members.items():
            is_half = handle.packing.half and not handle.packing.unrounded
            if is_half and role.startswith("weight") and buffers[name].dtype is DType.float32:
                from modelconv.tensors.floats import as_half  # which imports numpy

                buffers[name] = as_half(buffers[name])
    packed = {name: buffers[name] for name in _packed_names(module) if name in buffers}
    as_plain_tensors({**module.parameters, **module.buffers})  # refuses a name that is taken
    plain = {
        name + suffix: part
        for name, tensor in buffers.items()
        for suffix, part in (plain_parts(tensor) if name in packed else {"": tensor}).items()
    }
    return replace(module, buffers=plain)


def _with_scales_attached(module: Module) -> Module:
    """Join each int8 weight of torch.jit.quantized with its scale and zero point."""
    tensors = {**module.parameters, **module.buffers}
    changed: dict[str, Tensor | None] = {}
    for name in _packed_names(module):
        parts = (tensors.get(name + suffix) for suffix in (SCALE, ZERO_POINT))
        numbers = [x for part in parts if part and part.numel == 1 for x in part.numbers() or ()]
        if tensors[name].dtype is DType.int8 and len(numbers) == 2:
            changed[name] = as_qint8(tensors[name], *numbers)
            sums = name.replace("weight", "col_offsets")
            changed |= dict.fromkeys({name + SCALE, name + ZERO_POINT, sums} - {name})
    parameters, buffers = (
        {name: kept for name, tensor in members.items() if (kept := changed.get(name, tensor))}
        for members in (module.parameters, module.buffers)
    )
    # The code still names the column sums, which only the old kernel read.
    inert: Handles = {(name,): Handle() for name, tensor in changed.items() if tensor is None}
    return replace(
        module, parameters=parameters, buffers=buffers, handles={**module.handles, **inert}
    )


def _with_parameters(module: Module) -> Module:
    """Make parameters of the layer's float weights and biases, so that they train."""
    tensors = {**module.parameters, **module.buffers}
    names = {*_packed_names(module), *(x for x in tensors if x.startswith("bias"))}
    trained = {
        name: replace(tensor, requires_grad=True)
        for name, tensor in tensors.items()
        if name in names and tensor.dtype is DType.float32
    }
    buffers = {name: tensor for name, tensor in module.buffers.items() if name not in trained}
    return replace(module, parameters={**module.parameters, **trained}, buffers=buffers, order=())
