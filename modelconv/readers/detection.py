"""Tell the format of an input by its content, and hand it to its reader."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

from modelconv.errors import (
    DamagedError,
    LimitError,
    ModelConvError,
    OptionError,
    UnknownFormatError,
)
from modelconv.frozen import frozen
from modelconv.model import Model, Storage
from modelconv.readers import edits, layout, neighbours, sniffing, streaming
from modelconv.readers.blob import Blob, open_blob
from modelconv.readers.damage import FETCH_AGAIN, indispensable
from modelconv.readers.folder_records import FolderRecords
from modelconv.readers.pysyft import kinds
from modelconv.readers.records import Records
from modelconv.readers.zip_records import ZipRecords
from modelconv.releases import Releases

PathLike: TypeAlias = str | os.PathLike[str]

MODELDEF = "modeldef"
FROM_FORMATS = (MODELDEF, *kinds.FORMATS)


@contextmanager
def open_model(
    source: PathLike | IO[bytes],
    *,
    records: PathLike | None = None,
    from_format: str | None = None,
    names_from: PathLike | None = None,
    written_by: Releases | None = None,
    salvage: bool = False,
) -> Iterator[Model]:
    """Open a file, a folder or a binary file object. Tensor data is read only when asked for.

    `records` is the zip or folder with the records of a bare descriptor. With `salvage`, damage
    to a tensor is raised when its storage is read, so that the others can be saved.
    """
    file = Path(source) if isinstance(source, str | os.PathLike) else source
    with ExitStack() as stack:
        if salvage:  # whatever still fails is past saving
            stack.enter_context(indispensable())
        records_path, names_path = (None if x is None else Path(x) for x in (records, names_from))
        opener = _Opener(stack, records_path, names_path, from_format, written_by, salvage)
        model = opener.open(file)
        path = file if isinstance(file, Path) else getattr(file, "name", None)
        named = (path, records, names_from)
        inputs = [os.fspath(path) for path in named if isinstance(path, str | os.PathLike)]
        model = replace(model, inputs=tuple(dict.fromkeys((*inputs, *model.inputs))))
        yield edits.with_checked_names(model)


@frozen
class _Opener:
    stack: ExitStack
    records_path: Path | None
    names_path: Path | None
    from_format: str | None
    written_by: Releases | None
    salvage: bool

    def open(self, source: Path | IO[bytes]) -> Model:
        if self.from_format not in (None, *FROM_FORMATS):
            raise OptionError(
                f"there is no input format {self.from_format!r}",
                f"Choose from {', '.join(FROM_FORMATS)}.",
            )
        path = source if isinstance(source, Path) else None
        if path and os.path.isdir(path):
            if self.from_format in kinds.FORMATS:
                raise self.wrong_format("folder")
            return self.archive(layout.archive_root(FolderRecords(path), "folder"))
        blob = self.stack.enter_context(open_blob(source))
        try:
            return self.file(blob, path) if self.from_format is None else self.as_told(blob, path)
        finally:  # A change explains any damage, and spoils what has no checksum.
            blob.check_unchanged()

    def as_told(self, blob: Blob, path: Path | None) -> Model:
        """Where --from gives no model and the content does, the file is not to blame."""
        by_content = replace(self, from_format=None)
        try:
            model = self.file(blob, path)
        except LimitError:
            raise
        except ModelConvError as error:
            try:
                found = by_content.file(blob, path)
            except ModelConvError as other:
                if other.cause != error.cause:
                    error.advice = f"If --from may be wrong, try without it. {error.advice}".strip()
                raise error from None
            raise self.wrong_format(found.format) from error
        found = model
        if model.nothing_to_convert:
            with suppress(ModelConvError):
                found = by_content.file(blob, path)
        if model.nothing_to_convert and not found.nothing_to_convert:
            raise self.wrong_format(found.format)
        return model

    def wrong_format(self, found: str) -> OptionError:
        return OptionError(
            f"this is a {found}, not of the kind that --from {self.from_format} names",
            "Try without --from.",
        )

    def file(self, blob: Blob, path: Path | None) -> Model:
        if self.from_format in kinds.FORMATS:
            return self.pysyft(blob)
        head = blob.read(0, sniffing.HEAD_BYTES)
        if sniffing.is_zip(blob, head):
            return self.zip(blob)
        if self.from_format == MODELDEF:
            return self.bare_descriptor(blob, path)
        neighbours.refuse_known_file(blob, head)
        if kinds.starts_message(head):
            return self.pysyft(blob)
        if sniffing.looks_like_json(head) or sniffing.looks_like_binary_modeldef(blob):
            return self.bare_descriptor(blob, path)
        kinds.refuse_base64(head)
        if sniffing.ends_like_zip(blob):
            return self.zip(blob)
        if sniffing.names_modeldef_fields(head):  # with a comment or the like in front
            return self.bare_descriptor(blob, path)
        raise neighbours.unknown_file(head)

    def zip(self, blob: Blob) -> Model:
        try:
            records = ZipRecords.open(blob, salvage=self.salvage)
        except DamagedError as error:
            if not blob.is_remote and not _can_salvage(blob):  # which reads all of it
                error.advice = FETCH_AGAIN
            raise
        model = self.archive(_root_of_zip(records))
        damage = ("the zip's directory or headers are damaged",) if records.damaged else ()
        return replace(model, warnings=(*damage, *model.warnings))

    def archive(self, root: Records) -> Model:
        names = root.top_level()
        if layout.is_torch_save(root):
            raise neighbours.refusal(*neighbours.TORCH_SAVE)
        if layout.is_pickled(names):
            return self.pickled(root)
        keys = layout.descriptor_keys(names)
        if len(keys) > 1:
            keys = [key for key in keys if sniffing.holds_descriptor(root.get(key))] or keys[:1]
        if len(keys) > 1:
            raise UnknownFormatError(
                f"it holds several descriptors, among them {keys[0]} and {keys[1]}",
                "Convert one of them by its own path (unzip it first).",
            )
        descriptor = root.get(keys[0])
        if self.records_path is None:
            return self.modeldef(descriptor, root)
        records = layout.named_records(self.records_path, self.stack, self.salvage)
        return self.modeldef(descriptor, records, *root.paths())

    def bare_descriptor(self, blob: Blob, path: Path | None) -> Model:
        name = path.name if path else "the descriptor"
        chunks = partial(streaming.stored, blob, 0, blob.size, None, name)
        descriptor = Storage(name, blob.size, chunks)
        if self.records_path:
            records = layout.named_records(self.records_path, self.stack, self.salvage)
            return self.modeldef(descriptor, records)
        if path is None:
            return self.modeldef(descriptor, layout.NoRecords())
        records, place = layout.records_beside(path, self.stack, self.salvage)
        model = self.modeldef(descriptor, records, str(place))
        return replace(model, warnings=(*layout.rival_warnings(path, place), *model.warnings))

    def modeldef(self, descriptor: Storage, records: Records, *other_inputs: str) -> Model:
        # Imported here, as each reader is, so that a file pays for no schema but its own.
        from modelconv.readers.modeldef import read_modeldef

        self.refuse_names()
        model = read_modeldef(descriptor, records, salvage=self.salvage)
        return replace(model, inputs=(*other_inputs, *model.inputs))

    def pickled(self, root: Records) -> Model:
        from modelconv.readers.datapkl import read_archive

        self.refuse_names()
        self.refuse_records()
        return read_archive(root, salvage=self.salvage, written_by=self.written_by)

    def pysyft(self, blob: Blob) -> Model:
        from modelconv.readers.pysyft.messages import read_message
        from modelconv.readers.pysyft.names import read_names

        self.refuse_records()
        kind = None if self.from_format in (None, kinds.ANY_KIND) else kinds.Kind(self.from_format)
        names = read_names(self.names_path) if self.names_path else None
        return read_message(
            blob, kind=kind, names=names, salvage=self.salvage, written_by=self.written_by
        )

    def refuse_names(self) -> None:
        if self.names_path:
            raise OptionError("its tensors have names already", "Leave out --names-from.")

    def refuse_records(self) -> None:
        if self.records_path:
            raise OptionError("it is no ModelDef, and holds all its data", "Leave out --records.")


def _root_of_zip(records: ZipRecords) -> Records:
    try:
        root = layout.archive_root(records, "zip")
    except UnknownFormatError as error:
        if not records.damaged:
            raise
        raise DamagedError(
            "the zip is truncated or corrupt, and has lost its descriptor (model.json or"
            " data.pkl), without which no tensor has a name, a shape or a dtype",
            FETCH_AGAIN,
        ) from error
    if records.damaged and layout.is_torch_save(root):
        raise DamagedError("this is a truncated or corrupt torch.save file", FETCH_AGAIN)
    return root


def _can_salvage(blob: Blob) -> bool:
    with suppress(ModelConvError):
        _root_of_zip(ZipRecords.open(blob, salvage=True))
        return True
    return False
