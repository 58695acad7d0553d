"""What every public function does first: find the source, open it, and name it in errors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from modelconv.api.arguments import as_location, check_location_or_file
from modelconv.api.devices import device_name, on_device
from modelconv.api.libraries import as_namespaces, with_operators
from modelconv.api.written_by import as_release, as_written_by
from modelconv.errors import LimitError, ModelConvError, OptionError, UnsupportedError
from modelconv.frozen import frozen
from modelconv.memory_log import Step, Target, step
from modelconv.model import Model
from modelconv.readers import open_model
from modelconv.redaction import shown
from modelconv.releases import Releases
from modelconv.script.quantization.unpack import unpacked
from modelconv.storage import locate
from modelconv.storage.urls import is_url

if TYPE_CHECKING:
    import torch

Location: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Location | BinaryIO
MapLocation: TypeAlias = "str | torch.device"


@frozen
class Opened:
    """A model as the file has it, and the memory log's step if there is one."""

    model: Model
    step: Step | None
    # The URLs of the records that were fetched from beside it.
    records: Sequence[str]


def name_of(source: Source) -> str:
    """For messages and reports. It has none of a URL's secrets, so it may open nothing."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if not isinstance(name, str | os.PathLike):
        return "<file object>"
    return shown(os.fsdecode(name))


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Make every error inside name `file`, unless it names another."""
    try:
        yield
    except ModelConvError as error:
        error.file = error.file or file
        raise
    except MemoryError as error:
        raise LimitError("there is not enough memory for this model", file=file) from error
    except RecursionError as error:
        raise LimitError("its values or its code are nested too deeply", file=file) from error


def downloaded(
    location: Location, name: str = "the converted file"
) -> AbstractContextManager[Path]:
    """A local path to the file or folder, for those who cannot read from a URL."""
    return locate(as_location(location, name)).as_local()


@contextmanager
def open_source(
    source: Source,
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    allow_operators: Sequence[str] = (),
    *,
    salvage: bool = False,
    float32: bool = False,
    memory_log: Target | None = None,
    reads_weights: bool = True,
) -> Iterator[Opened]:
    check_location_or_file(source, "the source", "read")
    if memory_log is not None:
        check_location_or_file(memory_log, "memory_log", "write")
    name, release = name_of(source), as_release(written_by)
    namespaces = as_namespaces(allow_operators)
    with naming(name), ExitStack() as stack:

        def local(location: Location | None, option: str) -> Path | None:
            return None if location is None else stack.enter_context(downloaded(location, option))

        logged = stack.enter_context(step(memory_log, name))
        fetched: Sequence[str] = ()
        if is_url(source):
            readable = locate(source).as_source(in_parts=not reads_weights)
            source, fetched = stack.enter_context(readable)
        reader = open_model(
            source,
            records=local(records, "records"),
            from_format=from_format,
            names_from=local(names_from, "names_from"),
            written_by=Releases.of(release) if release else None,
            salvage=salvage,
        )
        model = with_operators(unpacked(stack.enter_context(reader), salvage), namespaces)
        if float32:
            from modelconv.tensors.floats import in_float32  # which imports numpy

            model = in_float32(model)
        yield Opened(as_written_by(model, release), logged, fetched)


@contextmanager
def open_prepared(
    source: Source, *reading: Any, map_location: MapLocation = "cpu", **options: Any
) -> Iterator[Model]:
    """A model that has something to convert, with its tensors on `map_location`."""
    device = device_name(map_location)
    with open_source(source, *reading, **options) as opened:
        yield on_device(convertible(opened.model), device)[0]


def convertible(model: Model) -> Model:
    if model.nothing_to_convert:
        raise UnsupportedError(model.nothing_to_convert)
    if model.open_keys:
        raise OptionError(model.open_keys, "Name the release with --written-by.")
    return model
