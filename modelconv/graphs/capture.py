"""What the writers of `export` and `onnx` share: capturing one run, and checking the output."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch.export import ExportedProgram

from modelconv.errors import ModelConvError, OptionError, UnsupportedError
from modelconv.graphs import dynamic, symbolic
from modelconv.graphs.check import GraphJudge
from modelconv.graphs.names import Decompiled
from modelconv.model import Model
from modelconv.runtime.examples import Example, Question
from modelconv.runtime.running import causes, quietly, reason
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import leaves, spell, tensors
from modelconv.script import fixed_size_warnings
from modelconv.script.inputs.entry import public_methods
from modelconv.script.inputs.signature import as_options
from modelconv.script.ir import tree, walk
from modelconv.text import printable, some_of
from modelconv.verification.compare import fixed_axis
from modelconv.verification.converted import open_converted, user_inputs
from modelconv.verification.original import Original
from modelconv.writers.options import WriteOptions, Written

USE_PYTHON = "Use --to python, which keeps the whole model as code."

# Patterns in the exporters' errors, and what they mean.
_KNOWN_FAILURES = {
    r"[Cc]ould not (?:guard on|extract specialized integer from) data-dependent": (
        "its branches, loops or sizes depend on the values in a tensor, which a graph cannot follow"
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


class Job(Original):
    """The source, and the generated module that is captured in its place."""

    @cached_property
    def decompiled(self) -> Decompiled:
        return Decompiled(self)


def export_with(
    write: Callable[[Job, Path], Written], model: Model, path: Path, options: WriteOptions
) -> Written:
    """Write the file. With `dynamic` or found inputs, as many axes as can be are dynamic."""
    with quietly():
        original = _prepare(model, options)
        if original.found:
            written = _write_first(write, original, path, original.found)
        elif options.dynamic:
            choices = dynamic.choices(
                original.outcome.example, lambda x: not isinstance(original.run(x), Exception)
            )
            written = _write_first(write, original, path, choices)
        else:
            written = write(original, path)
    options.progress(path.stat().st_size)
    return written


def _write_first(
    write: Callable[[Job, Path], Written],
    original: Job,
    path: Path,
    choices: Sequence[tuple[str, ...] | Example],
) -> Written:
    """Each choice of inputs has fewer dynamic axes than the one before."""
    for choice in choices:
        try:
            original.use(choice)
            written = write(original, path)
            break
        except (OptionError, UnsupportedError):
            if choice is choices[-1]:
                raise
            path.unlink(missing_ok=True)
    axes = ", ".join(original.outcome.example.sizes)
    note = f"kept these axes dynamic: {axes}" if axes else "kept no axis dynamic"
    took = (
        isinstance(choice, tuple) and f"no --input was given, so it took {as_options(choice)} and"
    )
    return replace(written, notes=(f"{took or 'it'} {note}", *written.notes))


def _prepare(model: Model, options: WriteOptions) -> Job:
    saved = [*(tensor for _, tensor in model.root.state()), *model.constants.values()]
    if devices := sorted({tensor.device for tensor in saved} - {"cpu"}):
        cause = f"a model is exported on the CPU, and not on {printable(devices[0])}"
        raise OptionError(cause, "Leave out --device, and move the model where you load it.")
    original = Job(model, Question(options.inputs, options.example_inputs, options.method))
    for name, leaf in leaves(original.outcome.result, "result"):
        if not isinstance(leaf, torch.Tensor | int | float | None):
            cause = (
                f"a graph gives tensors and numbers only, and the model's {name} is {spell(leaf)}"
            )
            raise UnsupportedError(printable(cause), USE_PYTHON)
    return original


@contextmanager
def explaining(failure: str, original: Job) -> Iterator[None]:
    """Turn an exporter's error, which can be of any class and run to pages, into a line."""
    try:
        yield
    except (ModelConvError, MemoryError, OSError):
        raise
    except Exception as error:
        raise UnsupportedError(f"{failure}: {_explained(error, original)}", USE_PYTHON) from error


def _explained(error: Exception, original: Job) -> str:
    if "_pack_padded_sequence" in original.outcome.operators:
        return "it packs sequences, whose sizes depend on the values in a tensor"
    if original.outcome.example.gradients:
        return "it takes gradients as it runs, which a graph cannot hold"
    text = "\n".join(map(str, causes(error)))
    for pattern, meaning in _KNOWN_FAILURES.items():
        if match := re.search(pattern, text):
            return match.expand(meaning).format(dtypes=_dtypes(original))
    return reason(error)


def _dtypes(original: Job) -> str:
    """Name the unusual dtypes in use, since ONNX Runtime does not say which one it lacks."""
    found = {str(x.dtype).removeprefix("torch.") for x in tensors(original.outcome.result)}
    return "float64 tensors" if found == {"float64"} else "the dtype that the model gives it"


def capture(original: Job) -> ExportedProgram:
    module = original.decompiled.module
    with explaining("it cannot be exported", original):
        program = symbolic.trace(module, original.outcome.example)
    _check_axes(program, original.outcome.example)
    return program


def _check_axes(program: ExportedProgram, example: Example) -> None:
    specs = [
        leaf for _, leaf in example.named_leaves() if isinstance(leaf, TensorSpec | torch.Tensor)
    ]
    for spec, tensor in zip(specs, tensors(user_inputs(program)), strict=False):
        for axis, size in zip(getattr(spec, "axes", ()), tensor.shape, strict=False):
            if isinstance(axis, str) and str(size).isdigit():
                raise fixed_axis(
                    axis, f"a graph of this model holds only for one size, here {size}"
                )


def checked(original: Job, path: Path, format: str, conditions: Sequence[str] = ()) -> Written:
    """The report, if the file at `path` computes what the source does."""
    with explaining("the exported model does not load", original):
        converted = open_converted(path, format)
    judge = GraphJudge(original, converted, None)
    judge.conditions, judge.decompiled = conditions, original.decompiled
    comparison = judge.compare()
    if comparison.differences:
        cause = f"the exported model does not match the source: {comparison.differences[0]}"
        if not comparison.other_sizes:
            raise UnsupportedError(cause, USE_PYTHON)
        *_, axis = comparison.other_sizes
        raise UnsupportedError(cause, f"Give a number for axis '{axis}', or use --to python.")

    example = original.outcome.example
    others = "".join(
        f", and with {name}={', '.join(map(str, sizes))}"
        for name, sizes in comparison.other_sizes.items()
    )
    notes = [f"its results match the source's on {example}{others}"]
    plain = [name for name, x in example.named_leaves() if isinstance(x, int | float | str)]
    if plain:
        notes.append(f"the output holds only for the given value of {some_of(plain)}")
    if methods := _other_methods(original):
        notes.append(
            f"the output holds only {printable(original.method)}, and not {some_of(methods)}"
        )
    written = original.decompiled.written
    warnings = (*written.warnings, *fixed_size_warnings(original.program), *comparison.warnings)
    return replace(written, warnings=warnings, notes=tuple(notes))


def _other_methods(original: Job) -> list[str]:
    """The root's methods that the exported one does not stand for."""
    functions = walk.functions(original.whole_program)
    nodes = (node for function in functions for node in walk.all_expressions(function.body))
    covered = {original.method, *(node.name for node in nodes if isinstance(node, tree.MethodCall))}
    covered -= {"forward"} - {original.method}
    return [name for name in public_methods(original.whole_program) if name not in covered]
