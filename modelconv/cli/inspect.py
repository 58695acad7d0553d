"""`modelconv inspect`."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

import modelconv
from modelconv.cli import options as shared
from modelconv.cli.output import say, warn
from modelconv.text import byte_size, counted, printable

if TYPE_CHECKING:
    from modelconv.api.inspect import ModuleSummary, Summary, TensorSummary

_WIDEST_COLUMN = 32


@click.command()
@click.argument("source")
@click.option("--code", is_flag=True, help="Also print the code, as it was saved.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@shared.method_option
@shared.source_options
@shared.records_option
def inspect(source: str, as_json: bool, libraries: tuple[str, ...], **options: Any) -> None:
    """Show what a model file holds.

    This reads no weights and runs none of the file's code.
    """
    shared.load_libraries(libraries)
    summary = modelconv.inspect(source, **options)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(summary), indent=2))
        return
    say("\n".join(map(printable, _lines(summary))))
    for name, text in summary.code.items():
        say(f"\n# {printable(name)}\n" + text.replace("\r\n", "\n").rstrip())
    for warning in summary.warnings:
        warn(warning)


def _lines(summary: Summary) -> Iterator[str]:
    producer = f", written by {summary.producer}" if summary.producer else ""
    unchecked = "" if summary.checksummed else " (not checksummed)"
    yield f"{summary.source}: {summary.format}{producer}{unchecked}"
    yield from (f"  {name}: {value}" for name, value in summary.details.items())
    yield ""
    for module in summary.modules:
        yield from _module(module, summary.name or "model")
    constants = _table([_tensor(tensor, "") for tensor in summary.constants])
    yield from _section("Trace constants", constants)
    files = [f"{name} ({byte_size(size)})" for name, size in summary.extra_files.items()]
    yield from _section("Extra files", files)
    yield from _section("Inputs", summary.inputs)
    yield from _section("A working input", _working_input(summary))
    yield from _section("Changes that converting the code makes", summary.changes)
    yield ""
    if release := summary.release_to_ask:
        yield f"To prove a conversion, give verify --against a Python with torch {release}."
    yield (
        f"Total: {counted(len(summary.modules), 'module')}, {counted(summary.tensors, 'tensor')}, "
        f"{counted(summary.elements, 'element')}, {byte_size(summary.nbytes)}"
    )


def _working_input(summary: Summary) -> list[str]:
    if summary.working_inputs is None:
        return [f"none was found: {summary.input_search}"] if summary.input_search else []
    options = " ".join(f"--input {shlex.quote(text)}" for text in summary.working_inputs)
    return [options, summary.input_search] if options else []


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", f"{title}:", *body] if body else []


def _module(module: ModuleSummary, root_name: str) -> Iterator[str]:
    indent = "  " * len(module.path)
    mode = {None: "", True: " (training)", False: " (eval)"}[module.training]
    yield f"{indent}{module.path[-1] if module.path else root_name}{mode}"
    prefix = "".join(f"{name}." for name in module.path)
    members = [
        *_table([_tensor(tensor, prefix) for tensor in module.tensors]),
        *(f"{name}: {type_}" for name, type_ in module.attributes.items()),
        *module.methods,
    ]
    yield from (f"{indent}  {member}" for member in members)


def _tensor(tensor: TensorSummary, prefix: str) -> list[str]:
    remarks = [] if tensor.kind == "constant" else [tensor.kind]
    if tensor.kind == "parameter" and not tensor.requires_grad:
        remarks.append("frozen")
    if tensor.scale is not None:
        remarks.append(f"scale {tensor.scale:g}, zero point {tensor.zero_point}")
    if tensor.shares_with is not None:
        remarks.append(f"shares memory with {tensor.shares_with}")
    remarks += [f"{label} {text}" for label, text in tensor.labels.items()]
    name = tensor.key.removeprefix(prefix)
    return [name, f"{tensor.dtype}{list(tensor.shape)}", tensor.device, ", ".join(remarks)]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
