"""`modelconv convert`."""

from __future__ import annotations

import itertools
import json
import os
import posixpath
import shlex
from collections.abc import Mapping
from typing import Any

import click

import modelconv
from modelconv.api.formats import FORMATS
from modelconv.cli import options as shared
from modelconv.cli.output import fail, progress_bar, say, warn
from modelconv.redaction import shown
from modelconv.storage import urls
from modelconv.text import byte_size, counted, printable

_OPENING = {
    "state-dict": {"Python": "state = torch.load({path}, weights_only=True)"},
    "safetensors": {"Python": "state = safetensors.torch.load_file({path})"},
    "torchscript": {
        "Python": "model = torch.jit.load({path})",
        "C++": "auto model = torch::jit::load({path});",
    },
    # An import would give the first folder's `model` for every later one.
    "python": {"Python": 'import runpy; model = runpy.run_path({path})["load"]()'},
    "export": {"Python": "model = torch.export.load({path}).module()"},
    "onnx": {"Python": "session = onnxruntime.InferenceSession({path})"},
}
# What to hand the loader in place of a path whose suffix would mislead it.
_CONTENT = {"state-dict": 'open({path}, "rb")', "onnx": 'open({path}, "rb").read()'}


_READING = ("records", "from_format", "names_from", "written_by")


@click.command()
@click.argument("source")
@click.argument("destination")
@shared.conversion_options
@click.option("--dynamic", is_flag=True, help="Keep every axis of --input dynamic that can be.")
@shared.method_option
@shared.tolerance_option
@shared.records_option
@click.option("--force", is_flag=True, help="Replace an existing output.")
@shared.memory_log_option
def convert(source: str, destination: str, libraries: tuple[str, ...], **options: Any) -> None:
    """Convert one model file.

    SOURCE is a file, an unzipped folder or a URL, and is told by its content. DESTINATION
    appears whole or not at all.
    """
    shared.check_usage(options, destination)
    shared.load_libraries(libraries)
    with progress_bar() as progress:
        report = modelconv.convert(source, destination, progress=progress, **options)

    for warning in report.warnings:
        warn(warning)
    for change in report.changes:
        say(f"Changed: {change}")
    for note in report.notes:
        say(f"Note: {note}")
    if report.peak_bytes is not None:
        say(f"Peak of logged memory: {byte_size(report.peak_bytes)}")
    if report.code_left_behind and options["salvage"]:
        say("Note: the source also has code, which converts only from an undamaged file")
    elif report.code_left_behind:
        _show_commands_for_code(report, options, libraries)
    _show_result(report)
    if report.lost:
        lines = [f"  {printable(key)}: {cause}" for key, cause in report.lost.items()]
        fail("\n".join([f"{report.source}: damage lost {counted(len(lines), 'tensor')}:", *lines]))
        click.get_current_context().exit(1)


def _show_commands_for_code(
    report: modelconv.ConversionReport, options: Mapping[str, Any], libraries: tuple[str, ...]
) -> None:
    given = (x for x in convert.params if x.name in _READING and options[x.name] is not None)
    flags = [word for x in given for word in (x.opts[0], shown(options[x.name or ""]))]
    flags += (f"--import={name}" for name in libraries)
    flags += (f"--allow-operators={name}" for name in options["allow_operators"])
    has_code = "The source also has code, which a file of weights does not hold."
    if not report.code_checked:
        say(f"{has_code} To see whether it converts:")
        say("  " + shlex.join(["modelconv", "inspect", report.source, *flags]))
        return
    stem = os.path.splitext(report.destination)[0]
    say(f"{has_code} For a model that runs:")
    for to, suffix in (("python", "_model"), ("torchscript", ".ts")):
        name = _unused(stem, suffix)
        say("  " + shlex.join(["modelconv", "convert", report.source, name, "--to", to, *flags]))


def _unused(stem: str, suffix: str) -> str:
    names = (f"{stem}{number if number > 1 else ''}{suffix}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _show_result(report: modelconv.ConversionReport) -> None:
    facts = f"{report.format}, {counted(report.tensors, 'tensor')}, {byte_size(report.nbytes)}"
    name, how = report.destination, "Open it with"
    if urls.is_url(name):  # no loader takes one
        local = urls.local_path(name)
        name = str(local) if local else posixpath.basename(name.rstrip("/"))
        how = how if local else "Download it, then"
    say(f"Wrote {printable(' and '.join(report.files))} ({facts}). {how}:")
    if FORMATS[report.format].is_folder:
        name = os.path.join(name, "model.py")
    path = json.dumps(name, ensure_ascii=False)  # a literal of Python and of C++
    if FORMATS[report.format].misreads(report.destination):
        path = _CONTENT[report.format].format(path=path)
    lines = _OPENING[report.format]
    for language, line in lines.items():
        label = f"{language + ':':8}" if len(lines) > 1 else ""
        say(f"  {label}{line.format(path=path)}")
