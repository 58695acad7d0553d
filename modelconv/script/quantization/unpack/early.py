"""The layers of torch.jit.quantized: plain int8 weights, whose scales are in the code."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from modelconv.model import (
    SCALE,
    ZERO_POINT,
    Attribute,
    DType,
    Handle,
    Module,
    Packing,
    Tensor,
    Value,
    parts,
    tensors_in,
)
from modelconv.script.frontend.archive import Archive
from modelconv.script.quantization.unpack.layers import EARLY_CELLS
from modelconv.script.quantization.unpack.saved_code import Method, member, number, operator
from modelconv.tensors.prepacked import early_cell, is_packed


def without_addresses(module: Module, archive: Archive) -> Module:
    """The layer with handles for the buffers that held addresses, and scales for its weights."""
    tensors = {**module.parameters, **module.buffers}
    if not any(x.dtype is DType.uint8 and "packed" in name for name, x in tensors.items()):
        return module
    module = _with_cells(module)
    handles: dict[tuple[str, ...], Handle] = {}
    added: dict[str, Tensor] = {}
    for method in map(Method, archive.methods(module).values()):
        for call in method.calls():
            operands = list(map(method.value, call.args))
            if operator(call) == "set_" and len(operands) == 2:
                address, packing = member(operands[0]), operands[1]
                if isinstance(packing, ast.Call) and packing.args and address in tensors:
                    weight, name = member(method.value(packing.args[0])), operator(packing)
                    if name.startswith("fbgemm_pack_") and weight in tensors:
                        packed = Packing(half=name.endswith("fp16"), unrounded=True)
                        handles[address,] = Handle({"weight": weight}, packed)
            for weight, scale, zero_point in _scales(operator(call), operands):
                if weight in tensors and scale is not None and isinstance(zero_point, int):
                    device = tensors[weight].device
                    added[weight + SCALE] = Tensor.of([scale], DType.float64, (), device)
                    added[weight + ZERO_POINT] = Tensor.of([zero_point], DType.int64, (), device)
    if not handles and not any(is_packed(x) for x, _ in parts(_cells(module))):
        return module
    # A recurrent layer's packed buffers and a float16 layer's `weight` hold addresses too.
    stale = (name for name, x in tensors.items() if x.dtype is DType.uint8)
    handles = {(x,): Handle() for x in stale if x == "weight" or "packed" in x} | handles
    buffers = {name: x for name, x in module.buffers.items() if (name,) not in handles}
    return replace(
        module,
        parameters={name: x for name, x in module.parameters.items() if (name,) not in handles},
        buffers=buffers | {name: x for name, x in added.items() if name not in tensors},
        order=(),
        handles=handles,
    )


def _cells(module: Module) -> Value:
    return module.attributes[EARLY_CELLS].value if EARLY_CELLS in module.attributes else None


def _with_cells(module: Module) -> Module:
    """Make packed cells of a recurrent layer's list, which has twelve tensors a cell up to 1.5."""
    listed, cells = list(tensors_in(_cells(module))), list[Value]()
    for start in range(0, len(listed), 12):
        own = listed[start : start + 12]
        numbers = [x for tensor in own[8:] if tensor.numel == 1 for x in tensor.numbers() or ()]
        if len(numbers) != 4 or any(x.dtype is not DType.int8 for x in own[:2]):
            return module
        cells.append(early_cell(own, numbers[:2], numbers[2:]))
    if not cells:
        return module
    # Only the dropped packing methods read its other lists of tensors.
    kept = {name: x for name, x in module.attributes.items() if not any(tensors_in(x.value))}
    return replace(module, attributes={**kept, EARLY_CELLS: Attribute("", cells)})


def _scales(
    name: str, operands: list[ast.expr]
) -> Iterator[tuple[str, float | None, float | None]]:
    """The member, scale and zero point of each weight that the operator `name` is given."""
    places: tuple[tuple[int, int, int], ...] = ()
    if name.startswith("fbgemm_linear_int8_weight") and len(operands) == 7:
        places = ((1, 4, 5),)
    elif name.startswith("quantized_") and name.endswith("_cell") and len(operands) == 14:
        places = ((2, 10, 12), (3, 11, 13))
    for weight, scale, zero_point in places:
        yield member(operands[weight]), number(operands[scale]), number(operands[zero_point])
