"""What the writers of `export` and `onnx` share: capturing the graph, and checking the output."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch.export import ExportedProgram

from modelconv import script
from modelconv.errors import ModelConvError, OptionError, UnsupportedError
from modelconv.graphs import dynamic, names
from modelconv.graphs.capture.graph import ONE_SIZE, Graph, capture
from modelconv.graphs.check import GraphJudge
from modelconv.graphs.program import Replayed, exported
from modelconv.model import Model
from modelconv.runtime.build import restore
from modelconv.runtime.examples import Example, Question
from modelconv.runtime.running import causes, quietly, reason
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import dtype_name, leaves, spell, tensors
from modelconv.script.evaluate.plain import Table
from modelconv.script.inputs.entry import entered_by
from modelconv.script.inputs.signature import as_options
from modelconv.script.ir import tree
from modelconv.text import printable, some_of
from modelconv.verification.compare import FixedAxisError, fixed_axis
from modelconv.verification.converted import open_converted, user_inputs
from modelconv.verification.methods import entry_points
from modelconv.verification.original import Original
from modelconv.writers.options import WriteOptions, Written

_PYTHON = "--to python, which keeps the whole model as code."
USE_PYTHON = f"Use {_PYTHON}"

# Patterns in the exporters' errors, and what they mean.
_KNOWN_FAILURES = {
    r"[Cc]ould not (?:guard on|extract specialized integer from) data-dependent": (
        "torch needs to know a size or a number that the values in a tensor decide"
    ),
    r"^(aten\.\w+)\.\w+$": r"torch.export cannot tell the sizes of the results of \1",
    r"^invalid syntax": "torch.export writes invalid code for one of its operators",
    r"torchvision_(\w+)\(\) takes": r"torch's ONNX exporter cannot take torchvision's \1",
    r"No ONNX function found for <OpOverload\(op='([\w.]+)'": r"ONNX has no operator for \1",
    r"Could not find an implementation for (\w+)\(": (r"ONNX Runtime has no \1 for {dtypes}"),
    r"Type 'tensor\((\w+)\)' of input parameter .* of operator \((\w+)\)": (
        r"ONNX has no \2 for \1 tensors"
    ),
}


class FinalError(UnsupportedError):
    """No other choice of axes or branches would mend it."""


class OtherSizeError(UnsupportedError):
    axis = ""


class Target(NamedTuple):
    restated: Sequence[Table]
    write: Callable[[Job, Graph], Written]
    # The output, and then the files that it may write beside it.
    files: Sequence[Path]


class Job(Original):
    """The source, with what every attempt to capture it shares."""

    def __init__(self, model: Model, options: WriteOptions, target: Target) -> None:
        saved = [*(tensor for _, tensor in model.root.state()), *model.constants.values()]
        if devices := sorted({tensor.device for tensor in saved} - {"cpu"}):
            cause = f"a model is exported on the CPU, and not on {printable(devices[0])}"
            raise OptionError(cause, "Leave out --device, and move the model where you load it.")
        super().__init__(model, Question(options.inputs, options.example_inputs, options.method))
        self.target, self.tolerance, self.builder = target, options.tolerance, TensorBuilder()
        for name, leaf in leaves(self.outcome.result, "result"):
            if not isinstance(leaf, torch.Tensor | int | float | None):
                found = printable(f"the model's {name} is {spell(leaf)}")
                cause = f"a graph gives tensors and numbers only, and {found}"
                raise UnsupportedError(cause, USE_PYTHON)

    @cached_property
    def restored(self) -> tuple[Model, tree.Program]:
        """After its `__setstate__` methods have run, so that a graph has the weights they build."""
        model = restore(self.model)
        is_same = model is self.model
        return model, self.program if is_same else entered_by(script.upgrade(model), self.method)

    def takes(self, example: Example) -> bool:
        return not isinstance(self.run(example), Exception)

    def capture(self, follows_all: bool) -> Graph:
        example, restated = self.outcome.example, self.target.restated
        with explaining("it cannot be exported", self):
            return capture(self.restored[1], self.builder, example, restated, follows_all)

    def write(self, graph: Graph) -> Written:
        for path in self.target.files:
            path.unlink(missing_ok=True)
        return self.target.write(self, graph)

    def as_program(self, graph: Graph, is_flat: bool) -> ExportedProgram:
        example = self.outcome.example
        with explaining("it cannot be exported", self, graph):
            module = Replayed(graph, self.restored[0], self.builder, example, is_flat)
            program = exported(module, graph, example, is_flat)
        specs = (x for x in example.leaves() if isinstance(x, TensorSpec | torch.Tensor))
        for spec, tensor in zip(specs, tensors(user_inputs(program)), strict=False):
            for axis, size in zip(getattr(spec, "axes", ()), tensor.shape, strict=False):
                if isinstance(axis, str) and str(size).isdigit():
                    raise fixed_axis(axis, f"{ONE_SIZE} {size}")
        return program

    def checked(self, graph: Graph, format: str, conditions: Sequence[str] = ()) -> Written:
        """The report, if the written file computes what the source does."""
        with explaining("the exported model does not load", self, graph):
            converted = open_converted(self.target.files[0], format)
        judge = GraphJudge(self, converted, self.tolerance)
        judge.graph, judge.conditions = graph, conditions
        comparison = judge.compare()
        if comparison.differences and graph.lost_state:
            with explaining("its state cannot be exported", self):
                raise graph.lost_state
        if comparison.differences:
            cause = f"the exported model does not match the source: {comparison.differences[0]}"
            if not comparison.other_sizes:
                advice = "If that is near enough, give --tolerance. Or use --to python."
                raise UnsupportedError(cause, advice if " differs in " in cause else USE_PYTHON)
            *_, axis = comparison.other_sizes
            refusal = OtherSizeError(cause, f"Give a number for axis '{axis}', or use --to python.")
            refusal.axis = axis
            raise refusal

        example = self.outcome.example
        others = "".join(
            f", and with {name}={', '.join(map(str, sizes))}"
            for name, sizes in comparison.other_sizes.items()
        )
        notes = [f"its results match the source's on {example}{others}"]
        plain = [name for name, x in example.named_leaves() if isinstance(x, int | float | str)]
        if plain:
            notes.append(f"the output holds only for the given value of {some_of(plain)}")
        if methods := [x for x in entry_points(self.whole_program) if x != self.method]:
            notes.append(
                f"the output holds only {printable(self.method)}, and not {some_of(methods)}"
            )
        model, program = self.restored
        warnings = (*program.warnings, *script.fixed_size_warnings(program), *comparison.warnings)
        changes = (*map(str, program.changes), *names.renamings(model))
        return Written(changes, warnings, (*notes, *graph.limits))


def export_as(target: Target, model: Model, options: WriteOptions) -> Written:
    """Write the file. With `dynamic` or found inputs, as many axes as can be are dynamic."""
    with quietly():
        job = Job(model, options, target)
        if job.found:
            written = _write_first(job, job.found)
        elif options.dynamic:
            written = _write_first(job, dynamic.choices(job.outcome.example, job.takes))
        else:
            written = _write(job)
    options.progress(sum(path.stat().st_size for path in target.files if path.exists()))
    return written


def _write_first(job: Job, choices: Sequence[tuple[str, ...] | Example]) -> Written:
    """Each choice of inputs has fewer dynamic axes than the one before."""
    pending = list(choices)
    while True:
        try:
            job.use(choice := pending.pop(0))
            written = _write(job, is_last=not pending)
            break
        except (OptionError, UnsupportedError) as error:
            if not pending or isinstance(error, FinalError):
                raise
            axis, given = getattr(error, "axis", ""), choices[-1]
            if axis and isinstance(given, Example) and axis not in given.sizes:
                pending.insert(0, dynamic.without(job.outcome.example, axis, given))
    axes = ", ".join(job.outcome.example.sizes)
    note = f"kept these axes dynamic: {axes}" if axes else "kept no axis dynamic"
    start = "it"
    if isinstance(choice, tuple):
        start = f"no --input was given, so it took {as_options(choice)} and"
    return replace(written, notes=(f"{start} {note}", *written.notes))


def _write(job: Job, is_last: bool = True) -> Written:
    """If a graph with both sides of its branches on sizes fails, one with the example's may do."""
    graph = None
    try:
        return job.write(graph := job.capture(follows_all=False))
    except (OptionError, UnsupportedError) as error:
        may_help = graph.has_choices if graph else is_last and isinstance(error, FixedAxisError)
        if not may_help or isinstance(error, FinalError):
            raise
        with suppress(OptionError, UnsupportedError):
            return job.write(job.capture(follows_all=True))
        raise


@contextmanager
def explaining(failure: str, job: Job, graph: Graph | None = None) -> Iterator[None]:
    """Turn an exporter's error, which can be of any class and run to pages, into a line."""
    try:
        yield
    except (ModelConvError, MemoryError, OSError):
        raise
    except Exception as error:
        chain = causes(error)
        cause, text = reason(error), "\n".join(map(str, chain))
        place = next((vars(x)["place"] for x in chain if vars(x).get("place")), "")
        # ONNX Runtime does not say which dtype it lacks.
        is_double = {*map(dtype_name, tensors(job.outcome.result))} == {"float64"}
        dtypes = "float64 tensors" if is_double else "the dtype that the model gives it"
        for pattern, meaning in _KNOWN_FAILURES.items():
            if match := re.search(pattern, text):
                cause = match.expand(meaning).format(dtypes=dtypes)
                break
        operator = re.search(r"\b(?:aten|torchvision)\.(\w+)|$", cause + text)[1]  # type: ignore[index]
        place = place or (graph.places.get(operator, "") if graph else "")
        advice = USE_PYTHON
        if graph and "ONNX" in failure + cause:
            advice = f"Use --to export, or {_PYTHON}"
        elif job.outcome.example.sizes:
            advice = f"Give numbers for the dynamic axes. Or use {_PYTHON}"
        where = printable(f" ({place})") if place else ""
        lacks = cause.startswith("ONNX has no operator") and operator in job.outcome.operators
        raise (FinalError if lacks else UnsupportedError)(
            f"{failure}: {cause}{where}", advice
        ) from error
