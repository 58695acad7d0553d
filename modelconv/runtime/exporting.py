"""What the writers of `export` and `onnx` share: capturing one run, and checking the output."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram

from modelconv.errors import ModelConvError, OptionError, UnsupportedError
from modelconv.model import Model
from modelconv.runtime.compare import compare, fixed_axis
from modelconv.runtime.converted import open_converted
from modelconv.runtime.examples import Example, Question
from modelconv.runtime.original import Original
from modelconv.runtime.running import causes, quietly, reason
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import leaves, map_leaves, spell, tensors
from modelconv.script import fixed_size_warnings
from modelconv.script.clues.entry import public_methods
from modelconv.script.clues.inputs import as_options
from modelconv.script.ir import tree, walk
from modelconv.text import printable, some_of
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


def export_with(
    write: Callable[[Original, Path], Written], model: Model, path: Path, options: WriteOptions
) -> Written:
    """Write the file. For inputs that the search found, as many axes as can be are dynamic."""
    with quietly():
        original = _prepare(model, options)
        written = (
            _write_what_was_found(write, original, path)
            if original.found
            else write(original, path)
        )
    options.progress(path.stat().st_size)
    return written


def _write_what_was_found(
    write: Callable[[Original, Path], Written], original: Original, path: Path
) -> Written:
    assert original.found
    for texts in original.found.choices:
        try:
            original.use(texts)
            written = write(original, path)
            break
        except (OptionError, UnsupportedError):
            if texts == original.found.fixed:
                raise
            path.unlink(missing_ok=True)
    axes = ", ".join(original.outcome.example.sizes)
    kept = f"kept these axes dynamic: {axes}" if axes else "kept no axis dynamic"
    note = f"no --input was given, so it took {as_options(texts)} and {kept}"
    return replace(written, notes=(note, *written.notes))


def _prepare(model: Model, options: WriteOptions) -> Original:
    saved = [*(tensor for _, tensor in model.root.state()), *model.constants.values()]
    if devices := sorted({tensor.device for tensor in saved} - {"cpu"}):
        cause = f"a model is exported on the CPU, and not on {printable(devices[0])}"
        raise OptionError(cause, "Leave out --map-location, and move the model where you load it.")
    original = Original(model, Question(options.inputs, options.example_inputs, options.method))
    for name, leaf in leaves(original.outcome.result, "result"):
        if not isinstance(leaf, torch.Tensor | int | float | None):
            cause = (
                f"a graph gives tensors and numbers only, and the model's {name} is {spell(leaf)}"
            )
            raise UnsupportedError(printable(cause), USE_PYTHON)
    return original


@contextmanager
def explaining(failure: str, original: Original) -> Iterator[None]:
    """Turn an exporter's error, which can be of any class and run to pages, into a line."""
    try:
        yield
    except (ModelConvError, MemoryError, OSError):
        raise
    except Exception as error:
        raise UnsupportedError(f"{failure}: {_explained(error, original)}", USE_PYTHON) from error


def _explained(error: Exception, original: Original) -> str:
    if "aten::_pack_padded_sequence" in operators(walk.functions(original.program)):
        return "it packs sequences, whose sizes depend on the values in a tensor"
    if original.outcome.example.gradients:
        return "it takes gradients as it runs, which a graph cannot hold"
    text = "\n".join(map(str, causes(error)))
    for pattern, meaning in _KNOWN_FAILURES.items():
        if match := re.search(pattern, text):
            return match.expand(meaning).format(dtypes=_dtypes(original))
    return reason(error)


def _dtypes(original: Original) -> str:
    """Name the unusual dtypes in use, since ONNX Runtime does not say which one it lacks."""
    found = {str(x.dtype).removeprefix("torch.") for x in tensors(original.outcome.result)}
    return "float64 tensors" if found == {"float64"} else "the dtype that the model gives it"


def capture(original: Original) -> ExportedProgram:
    example = original.outcome.example

    def axes(leaf: object) -> dict[int, object] | None:
        # A named Dim would refuse every condition on the size, even "at least 3".
        sizes = leaf.axes if isinstance(leaf, TensorSpec) else ()
        return {i: Dim.AUTO for i, size in enumerate(sizes) if isinstance(size, str)} or None

    shapes = map_leaves(axes, example.specs) if example.sizes else None
    with (
        explaining("it cannot be exported", original),
        torch.set_grad_enabled(example.gradients),
        sequences_of_any_length(example),
    ):
        program = torch.export.export(
            original.module, example.arguments(), dynamic_shapes=shapes, strict=False
        )
    _check_axes(program, example)
    return program


@contextmanager
def sequences_of_any_length(example: Example) -> Iterator[None]:
    """Keep torch from unrolling an LSTM or a GRU to find its shapes, which fixes the length."""
    with ExitStack() as stack:
        if example.sizes:
            with suppress(ImportError):
                from torch.export import _patches

                stack.enter_context(_patches.register_lstm_while_loop_decomposition())
                stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


def _check_axes(program: ExportedProgram, example: Example) -> None:
    specs = [
        leaf for _, leaf in example.named_leaves() if isinstance(leaf, TensorSpec | torch.Tensor)
    ]
    for spec, tensor in zip(specs, _input_tensors(program), strict=False):
        for axis, size in zip(getattr(spec, "axes", ()), tensor.shape, strict=False):
            if isinstance(axis, str) and str(size).isdigit():
                raise fixed_axis(
                    axis, f"a graph of this model holds only for one size, here {size}"
                )


def _input_tensors(program: ExportedProgram) -> list[torch.Tensor]:
    """Stand-ins for the tensors among the arguments, whose dynamic sizes are symbols."""
    nodes = {node.name: node for node in program.graph.nodes}
    specs = program.graph_signature.input_specs
    values = [nodes[x.arg.name].meta.get("val") for x in specs if x.kind.name == "USER_INPUT"]
    return [value for value in values if isinstance(value, torch.Tensor)]


def checked(original: Original, path: Path, format: str) -> Written:
    """The report, if the file at `path` computes what the source does."""
    with explaining("the exported model does not load", original):
        converted = open_converted(path, format)
    comparison = compare(original, converted)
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
    written = original.written
    warnings = (*written.warnings, *fixed_size_warnings(original.program), *comparison.warnings)
    return replace(written, warnings=warnings, notes=tuple(notes))


def operators(functions: Iterable[tree.Function]) -> set[str]:
    return {node.schema.name for node in _nodes(functions) if isinstance(node, tree.Call)}


def _other_methods(original: Original) -> list[str]:
    """The root's methods that the exported one does not stand for."""
    nodes = _nodes(walk.functions(original.whole_program))
    covered = {original.method, *(node.name for node in nodes if isinstance(node, tree.MethodCall))}
    covered -= {"forward"} - {original.method}
    return [name for name in public_methods(original.whole_program) if name not in covered]


def _nodes(functions: Iterable[tree.Function]) -> Iterator[tree.Expr]:
    return (node for function in functions for node in walk.all_expressions(function.body))
