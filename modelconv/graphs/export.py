"""One run of `forward` as a `torch.export` archive."""

from __future__ import annotations

import copy
import io
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from modelconv.graphs import capture
from modelconv.graphs.capture import Job
from modelconv.model import Model
from modelconv.writers.options import WriteOptions, Written

_ROUNDINGS: dict[object, list[tuple[Callable[[Any, float], Any], float]]] = {
    math.floor: [(operator.floordiv, 1.0)],
    math.ceil: [(operator.floordiv, -1.0), (operator.mul, -1.0)],
}


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    return capture.export_with(_write, model, destination, options)


def _write(original: Job, path: Path) -> Written:
    program = capture.capture(original)
    if not _runs_with_gradients(original):
        with capture.explaining("it cannot be exported", original):
            program = program.run_decompositions({})
    _save(program, original, path)
    return capture.checked(original, path, "export")


def _save(program: torch.export.ExportedProgram, original: Job, path: Path) -> None:
    # Writing by itself, torch records the temporary name, and takes a full disk for its own bug.
    archive = io.BytesIO()
    with capture.explaining("its graph cannot be saved", original):
        _round_by_division(program)
        _leave_out_what_is_private(program)
        torch.export.save(program, archive)
    with path.open("xb") as file:
        file.write(archive.getbuffer())


def _leave_out_what_is_private(program: torch.export.ExportedProgram) -> None:
    """Remove the example's values, and the stack traces with the paths of this machine."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    # torch checks its conditions on sizes only in a program that has an example, so zeros stand in.
    program._example_inputs = (
        tree_map_only(torch.Tensor, torch.zeros_like, program.example_inputs)
        if getattr(program, "_guards_code", None)
        else None
    )


def _round_by_division(program: torch.export.ExportedProgram) -> None:
    """Restate the floor or ceiling of a dynamic size with `//`, which torch can save."""
    graph = program.graph
    for node in [node for node in graph.nodes if node.target in _ROUNDINGS]:
        [value] = node.args
        for step, number in _ROUNDINGS[node.target]:
            known = step(value.meta["val"], number)
            with graph.inserting_before(node):
                value = graph.call_function(step, (value, number))
            value.meta = {**node.meta, "val": known}
        node.target, node.args = math.trunc, (value,)
    program.graph_module.recompile()


def _runs_with_gradients(original: Job) -> bool:
    """Whether autograd accepts the model. It refuses some writes in place that it once took."""
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            copy.deepcopy(original.decompiled.module)(*original.outcome.example.arguments())
    except RuntimeError:
        return False
    return True
