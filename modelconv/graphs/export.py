"""The graph as a `torch.export` archive."""

from __future__ import annotations

import copy
import io
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_map_only

from modelconv.graphs.capture.graph import Graph
from modelconv.graphs.capture.tape import traced
from modelconv.graphs.job import Job, Target, explaining, export_as
from modelconv.graphs.restated.common import COMMON
from modelconv.model import Model
from modelconv.runtime.values import copied
from modelconv.writers.options import WriteOptions, Written

_ROUNDINGS: dict[object, list[tuple[Callable[[Any, float], Any], float]]] = {
    math.floor: [(operator.floordiv, 1.0)],
    math.ceil: [(operator.floordiv, -1.0), (operator.mul, -1.0)],
}


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    return export_as(Target([COMMON], _write, [destination]), model, options)


def _write(job: Job, graph: Graph) -> Written:
    program = job.as_program(graph, is_flat=False)
    if any(step.writes for step in graph.steps) and not _runs_with_gradients(program, job):
        with explaining("it cannot be exported", job):
            program = program.run_decompositions({})
    _save(program, job, job.target.files[0])
    return job.checked(graph, "export")


def _save(program: torch.export.ExportedProgram, job: Job, path: Path) -> None:
    # Writing by itself, torch records the temporary name, and takes a full disk for its own bug.
    archive = io.BytesIO()
    with explaining("its graph cannot be saved", job):
        symbols: set[object] = set()
        for module in program.graph_module.modules():
            _restate_arithmetic(module)
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # It has the paths of this machine.
                symbols.update(*map(free_symbols, traced(node.meta.get("val"))))
        # The loader warns of a range whose symbol is in no node.
        program._range_constraints = {
            x: bounds
            for x, bounds in program.range_constraints.items()
            if x.free_symbols <= symbols
        }
        # AOTInductor needs an example, and only with one does torch check the sizes of a call.
        zeros = tree_map_only(torch.Tensor, torch.zeros_like, program.example_inputs)
        program._example_inputs = zeros
        torch.export.save(program, archive)
    with path.open("xb") as file:
        file.write(archive.getbuffer())


def _restate_arithmetic(module: torch.fx.GraphModule) -> None:
    """torch cannot save the floor, the ceiling or a long sum of dynamic sizes."""
    graph = module.graph
    for node in [x for x in graph.nodes if x.target in (*_ROUNDINGS, torch.sym_sum)]:
        [value] = node.args
        if node.target is torch.sym_sum:
            value, steps = value[0], [(operator.add, term) for term in value[1:]]
            last: Any = operator.add, 0
        else:
            steps, last = _ROUNDINGS[node.target], (math.trunc,)
        for step, other in steps:
            known = step(*torch.fx.map_arg((value, other), lambda x: x.meta["val"]))
            with graph.inserting_before(node):
                value = graph.call_function(step, (value, other))
            value.meta = {**node.meta, "val": known}
        node.target, node.args = last[0], (value, *last[1:])
    module.recompile()


def _runs_with_gradients(program: torch.export.ExportedProgram, job: Job) -> bool:
    """Whether autograd accepts the model. It refuses some writes in place that it once took."""
    try:
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            copy.deepcopy(program.module())(*copied(job.outcome.example.arguments()))
    except RuntimeError:
        return False
    return True
