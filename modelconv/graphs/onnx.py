"""One run of `forward` as an ONNX model in one file."""

from __future__ import annotations

import importlib.util
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from modelconv.errors import OptionError, UnsupportedError
from modelconv.graphs import capture, symbolic
from modelconv.graphs.capture import Job
from modelconv.model import Model
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import leaves
from modelconv.text import byte_size
from modelconv.verification.converted import as_onnx_outputs, turn_telemetry_off
from modelconv.writers.options import WriteOptions, Written

if TYPE_CHECKING:
    from onnxscript import ir

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
# An ONNX file is one protobuf message.
MAX_FILE_BYTES = 2**31 - 1


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        advice = f"Install modelconv with its extra `onnx`, or run: pip install {' '.join(missing)}"
        raise OptionError("--to onnx needs packages that are not installed", advice)
    _check_size(sum(tensor.nbytes for tensor in {tensor for _, tensor in model.root.state()}))
    turn_telemetry_off()  # The exporter may import ONNX Runtime too.
    return capture.export_with(_write, model, destination, options)


def _write(original: Job, path: Path) -> Written:
    outputs = _output_names(original.outcome.result)
    # The hook comes off again, since the source is run once more for each other size.
    with original.decompiled.module.register_forward_hook(
        lambda _, __, x: tuple(as_onnx_outputs(x))
    ):
        program = capture.capture(original)
    _check_windows(program)
    with capture.explaining("it cannot be exported to ONNX", original):
        conditions = _save(program, original, outputs, path)
    written = capture.checked(original, path, "onnx", conditions)
    return replace(written, warnings=(*written.warnings, *_tie_order(program)))


def _check_windows(program: torch.export.ExportedProgram) -> None:
    """ONNX has no adaptive pooling, so the exporter writes out the example's windows."""
    for node in program.graph.nodes:
        if pooling := re.search(r"adaptive_(?:avg|max)_pool(\d)d", str(node.target)):
            pooled: Any = node.args[0]
            sizes = pooled.meta["val"].shape[-int(pooling[1]) :]
            is_global = all(size == 1 for size in node.args[1])
            if not is_global and not all(str(size).isdigit() for size in sizes):
                raise UnsupportedError(
                    "it pools a dynamic axis to a given size, which ONNX does for one size only",
                    "Give numbers for the axes that are pooled, or use --to export.",
                )


def _tie_order(program: torch.export.ExportedProgram) -> list[str]:
    calls = (node for node in program.graph.nodes if node.target is torch.ops.aten.topk.default)
    if any(item.args[1] == 1 and item.users for call in calls for item in call.users):
        return ["aten::topk: ONNX may give other indices for equal values than the source"]
    return []


def _check_size(nbytes: int) -> None:
    if nbytes > MAX_FILE_BYTES:
        raise UnsupportedError(
            f"its weights take {byte_size(nbytes)}, and an ONNX file holds less than 2 GiB",
            "Use --to export or --to python. From either, torch.onnx.export can write the weights "
            "to a second file.",
        )


def _output_names(result: object) -> list[str]:
    names = [name for name, leaf in leaves(result, "output") if leaf is not None]
    if not names:
        raise UnsupportedError("the model returns no tensor or number", capture.USE_PYTHON)
    return names


def _plain(name: str) -> str:
    """`x_0_a` for `x[0]['a']`."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).rstrip("_")


def _save(
    program: torch.export.ExportedProgram, original: Job, outputs: list[str], path: Path
) -> list[str]:
    """Write the file, and return the conditions on sizes, which ONNX drops."""
    from modelconv.graphs.onnx_operators import TRANSLATIONS

    with symbolic.sequences_of_any_length(original.outcome.example):
        exported = torch.onnx.export(
            program, dynamo=True, verbose=False, custom_translation_table=TRANSLATIONS
        )
    assert exported is not None and exported.exported_program is not None
    graph = exported.model.graph
    leaves = original.outcome.example.named_leaves()
    inputs = {name: x for name, x in leaves if isinstance(x, torch.Tensor | TensorSpec)}
    _name_values(graph, [*inputs, *outputs])
    _name_axes(graph, list(inputs.values()))
    for node in chain(graph.all_nodes(), *exported.model.functions.values()):
        node.metadata_props.clear()  # It has a traceback, with the paths of this machine.
    _check_size(sum(x.const_value.nbytes for x in graph.initializers.values() if x.const_value))
    with path.open("xb") as file:
        file.write(exported.model_proto.SerializeToString())
    return [*symbolic.conditions(program), *symbolic.conditions(exported.exported_program)]


def _values(graph: ir.Graph) -> list[ir.Value]:
    computed = (value for node in graph.all_nodes() for value in node.outputs)
    return [*graph.inputs, *graph.initializers.values(), *computed]


def _name_values(graph: ir.Graph, names: list[str]) -> None:
    """Name the inputs after the parameters, and the outputs after their places in the result."""
    ends = [*graph.inputs, *graph.outputs]
    taken = {value.name for value in _values(graph) if value not in ends}
    for value, name in zip(ends, map(_plain, names), strict=True):
        while name in taken:
            name += "_"
        taken.add(name)
        value.name = name


def _name_axes(graph: ir.Graph, inputs: list[torch.Tensor | TensorSpec]) -> None:
    """Put the user's names in the place of torch's symbols, which sizes such as `2*s7` use too."""
    names: dict[str, str] = {}
    for value, spec in zip(graph.inputs, inputs, strict=True):
        if isinstance(spec, TensorSpec) and value.shape:
            pairs = zip(value.shape, spec.axes, strict=True)
            names |= {str(size): axis for size, axis in pairs if isinstance(axis, str)}

    def renamed(size: str) -> str:
        return names.get(size) or re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size)

    # Values may share a shape object, which must not be renamed twice.
    for value in _values(graph):
        if (shape := value.shape) and not shape.is_static():
            value.shape = shape.copy()
            for index, size in enumerate(shape):
                if not isinstance(size, int) and size.value:
                    value.shape[index] = renamed(str(size))
