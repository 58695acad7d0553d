"""The graph as an ONNX model, with its state and any large weights in files beside it."""

from __future__ import annotations

import importlib.util
import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.export import ExportedProgram

from modelconv.errors import OptionError, UnsupportedError
from modelconv.graphs import conditions
from modelconv.graphs.capture.graph import Graph
from modelconv.graphs.job import USE_PYTHON, FinalError, Job, Target, explaining, export_as
from modelconv.graphs.names import plain_name
from modelconv.graphs.recurrent import layers_kept_whole
from modelconv.graphs.restated.common import COMMON
from modelconv.graphs.restated.for_onnx import FOR_ONNX
from modelconv.model import Model
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import leaves, tensors
from modelconv.storage.names import companion_names
from modelconv.text import printable
from modelconv.verification.converted import NEXT, STATE, turn_telemetry_off
from modelconv.writers.options import WriteOptions, Written

if TYPE_CHECKING:
    from onnxscript import ir

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
# An ONNX file is one protobuf message of less than 2 GiB, and the graph needs room too.
MOST_INNER_BYTES = 2**31 - 2**27
_CALLING = """the model keeps state in {names}. Feed each call's back into the next:
  state = dict(numpy.load({file!r}))
  results = session.run(None, inputs | state)
  state = dict(zip(state, results[{count}:]))"""


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        advice = f"Install modelconv with its extra `onnx`, or run: pip install {' '.join(missing)}"
        raise OptionError("--to onnx needs packages that are not installed", advice)
    turn_telemetry_off()  # The exporter may import ONNX Runtime too.
    files = [destination, *map(destination.with_name, companion_names(destination.name))]
    return export_as(Target([COMMON, FOR_ONNX], _write, files), model, options)


def _write(job: Job, graph: Graph) -> Written:
    outputs = _output_names(job.outcome.result)
    if any(x.is_complex() for x in tensors((graph.arguments, graph.result))):
        cause = "it takes or gives complex tensors, which ONNX Runtime cannot"
        raise FinalError(cause, "Use --to export or --to python.")
    program = job.as_program(graph, is_flat=True)
    _check_windows(program)
    state: dict[str, Any] = {}
    for each in graph.state:
        name = STATE + ".".join(map(plain_name, each.name.split(".")))
        while name in state:
            name += "_"
        state[name] = each.start.detach().numpy()
    with explaining("it cannot be exported to ONNX", job, graph):
        assumed = _save(program, job, outputs, list(state))
    notes = []
    if state:
        _, state_file, _ = job.target.files
        with state_file.open("xb") as file:
            np.savez_compressed(file, **state)
        file_name = printable(state_file.name)
        notes.append(_CALLING.format(names=", ".join(state), file=file_name, count=len(outputs)))
    written = job.checked(graph, "onnx", assumed)
    warnings = (*written.warnings, *_tie_order(program))
    return replace(written, warnings=warnings, notes=(*written.notes, *notes))


def _check_windows(program: ExportedProgram) -> None:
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


def _tie_order(program: ExportedProgram) -> list[str]:
    calls = (node for node in program.graph.nodes if node.target is torch.ops.aten.topk.default)
    if any(item.args[1] == 1 and item.users for call in calls for item in call.users):
        return ["aten::topk: ONNX may give other indices for equal values than the source"]
    return []


def _output_names(result: object) -> list[str]:
    names = [name for name, leaf in leaves(result, "output") if leaf is not None]
    if not names:
        raise UnsupportedError("the model returns no tensor or number", USE_PYTHON)
    return names


def _save(program: ExportedProgram, job: Job, outputs: list[str], state: list[str]) -> list[str]:
    """Write the file, and return the conditions on sizes, which ONNX drops."""
    from onnxscript import ir

    from modelconv.graphs.onnx_operators import TRANSLATIONS

    with layers_kept_whole(unless=False):
        exported = torch.onnx.export(
            program,
            dynamo=True,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
    assert exported is not None and exported.exported_program is not None
    graph = exported.model.graph
    leaves = job.outcome.example.named_leaves()
    inputs = {name: x for name, x in leaves if isinstance(x, torch.Tensor | TensorSpec)}
    following = (NEXT + name for name in state)
    _name_values(graph, [*map(plain_name, inputs), *state, *map(plain_name, outputs), *following])
    _name_axes(graph, list(inputs.values()))
    for node in chain(graph.all_nodes(), *exported.model.functions.values()):
        node.metadata_props.clear()  # It has a traceback, with the paths of this machine.
    nbytes = sum(x.const_value.nbytes for x in graph.initializers.values() if x.const_value)
    path, _, data_file = job.target.files
    data = data_file.name if nbytes > MOST_INNER_BYTES else None
    ir.save(exported.model, path, format="protobuf", external_data=data)
    return [*conditions.assumed(program), *conditions.assumed(exported.exported_program)]


def _values(graph: ir.Graph) -> list[ir.Value]:
    computed = (value for node in graph.all_nodes() for value in node.outputs)
    return [*graph.inputs, *graph.initializers.values(), *computed]


def _name_values(graph: ir.Graph, names: list[str]) -> None:
    """Name the inputs after the parameters, and the outputs after their places in the result."""
    ends = [*graph.inputs, *graph.outputs]
    taken = {value.name for value in _values(graph) if value not in ends}
    for value, name in zip(ends, names, strict=True):
        while name in taken:
            name += "_"
        taken.add(name)
        value.name = name


def _name_axes(graph: ir.Graph, inputs: list[torch.Tensor | TensorSpec]) -> None:
    """Put the user's names in the place of torch's symbols, which sizes such as `2*s7` use too."""
    names: dict[str, str] = {}
    for value, spec in zip(graph.inputs, inputs, strict=False):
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
