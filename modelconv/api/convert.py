"""`modelconv.convert`."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modelconv import script
from modelconv.api.arguments import (
    as_arguments,
    as_destination,
    as_location,
    as_method,
    as_renames,
    as_texts,
    as_tolerance,
    check_callback,
)
from modelconv.api.devices import device_name, on_device
from modelconv.api.formats import Format, choose_format
from modelconv.api.prepare import (
    Location,
    MapLocation,
    Opened,
    Source,
    convertible,
    name_of,
    naming,
    open_source,
)
from modelconv.api.weights import Renames, Weights, check_not_emptied, collect_weights
from modelconv.errors import DamagedError, ModelConvError, OutputError
from modelconv.memory_log import Target
from modelconv.model import Model, Module, Tensor, tensors_in
from modelconv.redaction import shown
from modelconv.script.quantization.forms import for_code
from modelconv.storage import companions, locate, urls
from modelconv.storage.names import RECORD_FILES, RECORD_FOLDERS
from modelconv.storage.ownership import write_manifest
from modelconv.storage.staging import Destination
from modelconv.writers.options import Progress, WriteOptions, ignore_progress

NOT_CHECKSUMMED = "the source is not checksummed, so damage to its tensors cannot be detected"
NUMBERED_KEYS = (
    "PySyft saved no names, so the keys are numbers; --names-from FILE takes the names from a"
    " state_dict of the same model"
)
# Checking code takes some milliseconds for each KiB and module, which weights should not wait for.
_MAX_CHECKED_CHARACTERS = 64 << 10
_MAX_CHECKED_MODULES = 1000


@dataclass(frozen=True, kw_only=True)
class ConversionReport:
    """What `convert` did."""

    source: str
    destination: str
    format: str
    # The destination, and then the files that belong beside it.
    files: tuple[str, ...] = ()
    # The number of state_dict entries, and the size of the output on disk.
    tensors: int
    nbytes: int
    checksummed: bool
    # The source has code that other formats would carry, and the output holds weights only.
    code_left_behind: bool
    # That code has passed the checks of those formats. Long code is not checked.
    code_checked: bool = False
    # How the output differs from the source in form: the rules that fired, moves, renames.
    changes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # With `salvage`: key -> the damage that kept it out of the output.
    lost: Mapping[str, str] = field(default_factory=dict)
    # With `memory_log`: the most bytes that were held at once.
    peak_bytes: int | None = None


def convert(
    source: Source,
    destination: Location,
    *,
    to: str | None = None,
    force: bool = False,
    map_location: MapLocation = "cpu",
    constants: bool = False,
    dequantize: bool = False,
    float32: bool = False,
    rename: Renames = (),
    salvage: bool = False,
    check_code: bool = True,
    example_inputs: object = None,
    inputs: Sequence[str] = (),
    dynamic: bool = False,
    method: str | None = None,
    tolerance: float | None = None,
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    allow_operators: Sequence[str] = (),
    memory_log: Target | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> ConversionReport:
    """Convert `source` (a path, a URL or a binary file object) and write `destination`.

    The destination appears whole or not at all, with any files that belong beside it.

    Args:
        to: "state-dict", "safetensors", "torchscript", "python", "export" or "onnx".
            By default the destination's suffix decides.
        force: replace an existing file, or a folder that holds only what modelconv wrote.
            The input is never replaced.
        map_location: the device to record for every tensor, or "keep".
        constants: write a trace's constants too, as "CONSTANTS.cN". Weights only.
        dequantize: write quantized tensors as float32. Code becomes the float network, which
            can be trained, and whose answers differ.
        float32: make float32 of every float16 and bfloat16, in the weights and in the code.
        rename: (old, new) pairs of literal text to replace in the keys, in order. Weights only.
        salvage: write the intact tensors of a damaged file, and list the others in the
            report's `lost`. Weights only.
        check_code: check short code that is left behind, for the report. Weights only.
        example_inputs: a tuple of arguments of `forward`, for "export" and "onnx".
        inputs: the same as texts, such as "batch,3,224,224:float32", or as data files.
            Without either, a search finds some.
        dynamic: keep every axis of the given inputs dynamic that can be.
        method: the method to export in place of `forward`, such as "encoder.forward".
        tolerance: for floats in the check of the exported model, in place of that of their dtype.
        records: the zip or folder that holds the records of a bare descriptor.
        from_format: the source's format, where its content leaves a doubt.
        names_from: a state_dict or safetensors file whose keys name a PySyft State's tensors.
        written_by: the release of PyTorch that wrote the source, such as "1.8", where the file
            leaves a doubt that matters to its code.
        allow_operators: the namespaces of other libraries whose operators the code may call.
            Import those libraries first.
        memory_log: a path or a text stream for a log of allocations.
        progress: called with the bytes written so far and the bytes expected.

    Raises:
        ModelConvError: the source is refused or damaged, or the output cannot be written.
    """
    output = choose_format(to, as_location(destination, "the destination"))
    source_name = name_of(source)
    destination = as_destination(destination, is_folder=output.is_folder)
    destination_name = shown(destination)
    rename, inputs = as_renames(rename), as_texts(inputs)
    check_callback(progress, "progress")
    output.check_options(inputs=inputs, dynamic=dynamic, method=as_method(method))
    output.check_options(tolerance=as_tolerance(tolerance) is not None)
    output.check_options(constants=constants, rename=rename, salvage=salvage)
    device = device_name(map_location)
    misfits = [output.misreading(destination_name)] if output.misreads(destination_name) else []
    if device != "cpu" and not output.records_device:
        misfits.append(f"{output.name} records no device, so --device {device} has no effect")
        device = "cpu"
    if isinstance(memory_log, str | os.PathLike) and urls.overlap(
        as_location(memory_log, "memory_log"), destination
    ):
        raise OutputError("the memory log and the output need two names", file=destination)
    given = list(_locations(source, records, names_from))
    place = locate(destination)
    target = Destination(place, force, output.is_folder, output.companions(place.name))
    if not all(map(urls.local_path, given)):  # before a download is spent on it
        with naming(source_name):
            target.check(given)

    reading = records, from_format, names_from, written_by, allow_operators
    with (
        open_source(
            source, *reading, float32=float32, salvage=salvage, memory_log=memory_log
        ) as opened,
        _staged(target, source, opened, given, inputs) as temporary,
    ):
        model = convertible(opened.model)
        if output.holds_code:
            prepared, moves = on_device(model, device)
            prepared, changes = for_code(prepared, dequantize)
            weights = Weights(dict(prepared.root.state()), changes=[*moves, *changes])
        else:
            weights = collect_weights(
                model,
                device,
                constants=constants,
                dequantize=dequantize,
                rename=rename,
                salvage=salvage,
            )
            check_not_emptied(model, weights)
            prepared = replace(model, root=Module(buffers=weights.state))
        options = WriteOptions(
            example_inputs=as_arguments(example_inputs),
            inputs=inputs,
            dynamic=dynamic,
            method=method,
            tolerance=tolerance,
            progress=_counting(progress, prepared, output),
        )
        written = output.write(prepared, temporary, options)
        if output.is_folder:
            write_manifest(temporary)
        if beside := target.written(temporary):
            companions.record(temporary, beside)
        unchecked = () if model.checksummed else (NOT_CHECKSUMMED,)
        code_left_behind, code_checked = (
            (False, False) if output.holds_code else _account_for_code(model, weights, check_code)
        )
        if model.has_numbered_keys:
            weights.notes.append(NUMBERED_KEYS)
        warnings = (*model.warnings, *weights.warnings, *written.warnings, *misfits)
        return ConversionReport(
            source=source_name,
            destination=destination_name,
            format=output.name,
            files=(destination_name, *(str(place.beside(name)) for name in beside)),
            tensors=len(weights.state),
            nbytes=sum(map(_size_on_disk, (temporary, *map(temporary.with_name, beside)))),
            checksummed=model.checksummed,
            code_left_behind=code_left_behind,
            code_checked=code_checked,
            changes=(*weights.changes, *written.changes),
            warnings=tuple(dict.fromkeys(warnings)),
            notes=(*weights.left_out, *weights.notes, *written.notes, *unchecked),
            lost=weights.lost,
            peak_bytes=opened.step.peak_bytes if opened.step else None,
        )


def _account_for_code(model: Model, weights: Weights, check: bool) -> tuple[bool, bool]:
    """Whether there is code for another format to carry, and whether it was checked for that.

    If there is code that none would carry, say so.
    """
    try:
        length = sum(map(len, script.sources(model).values()))
    except ModelConvError as error:
        state = "is damaged" if isinstance(error, DamagedError) else "cannot be read"
        weights.warnings.append(f"the code {state}, so only weights can be had: {error.cause}")
        return False, False
    if not script.has_code(model):
        return False, False
    modules = sum(1 for _ in model.root.walk())
    if not check or length > _MAX_CHECKED_CHARACTERS or modules > _MAX_CHECKED_MODULES:
        return True, False
    try:
        script.upgrade(model)
    except ModelConvError as error:
        weights.notes.append(f"only weights can be had: {error.cause}")
        return False, False
    except Exception:  # whatever else stops the check must not cost the weights
        return True, False
    return True, True


def _locations(*inputs: Any) -> Iterator[str]:
    """The path or URL of each input that has one, as an open file may."""
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            yield as_location(given, "an input")
        elif hasattr(given, "fs") and isinstance(getattr(given, "path", None), str):
            yield given.fs.unstrip_protocol(given.path)  # opened by fsspec
        elif isinstance(name := getattr(given, "name", None), str):
            yield name


def _staged(
    target: Destination, source: Source, opened: Opened, given: list[str], texts: Sequence[str]
) -> AbstractContextManager[Path]:
    """Where to write an output that replaces no input, and is no more open than any."""
    inputs = [*given, *opened.records, *_input_paths(opened.model)]
    target.check([*inputs, *filter(os.path.isfile, texts)])
    files: list[str | Path | int] = list(filter(None, map(urls.final_path, inputs)))
    if isinstance(source, io.FileIO | io.BufferedReader | io.BufferedRandom):
        with suppress(OSError):
            files.append(source.fileno())
    return target.staged(files)


def _input_paths(model: Model) -> Iterator[str]:
    """Every file that is part of the input, with the records that have not been read yet."""
    yield from model.inputs
    roots = [path.parent if path.name == "model.json" else path for path in map(Path, model.inputs)]
    for root in filter(Path.is_dir, roots):
        yield from (str(root / name) for name in RECORD_FILES)
        for name in RECORD_FOLDERS:
            yield from map(str, (root / name).rglob("*"))


def _all_tensors(model: Model) -> Iterator[Tensor]:
    yield from (tensor for _, tensor in model.root.state())
    yield from model.constants.values()
    modules = [module for _, module in model.root.walk()]
    values = [member.value for module in modules for member in module.attributes.values()]
    values += [module.saved_state.value for module in modules if module.saved_state]
    yield from tensors_in(values)


def _counting(
    progress: Callable[[int, int], None] | None, model: Model, output: Format
) -> Progress:
    if progress is None:
        return ignore_progress
    tensors = list(_all_tensors(model)) if output.holds_code else model.root.buffers.values()
    if output.name == "safetensors":
        total = sum(tensor.nbytes for tensor in tensors)
    else:
        total = sum(storage.nbytes for storage in {tensor.storage for tensor in tensors})
    done = 0

    def advance(nbytes: int) -> None:
        nonlocal done
        done = min(done + nbytes, total)
        progress(done, total)

    return advance


def _size_on_disk(path: Path) -> int:
    return sum(map(_size_on_disk, path.iterdir())) if path.is_dir() else path.stat().st_size
