"""Read a PySyft message into a Model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from modelconv import limits, memory_log
from modelconv._protos import syft_containers_pb2 as containers
from modelconv._protos import syft_torch_pb2 as types
from modelconv.errors import DamagedError, ModelConvError, OptionError, UnknownFormatError
from modelconv.model import Model, Module
from modelconv.readers import layout, wire
from modelconv.readers.blob import Blob
from modelconv.readers.damage import FETCH_AGAIN, OR_SALVAGE, damaged, salvaged
from modelconv.readers.datapkl import read_archive
from modelconv.readers.pysyft import framing, kinds
from modelconv.readers.pysyft.kinds import Kind
from modelconv.readers.pysyft.names import Names, named
from modelconv.readers.pysyft.tensors import Entry, TensorReader, labels_of
from modelconv.readers.pysyft.tree import module_of
from modelconv.readers.zip_records import ZipRecords
from modelconv.releases import Releases

_Schema = TypeVar("_Schema", bound=Message)

_PRODUCER = "PySyft 0.2"
_SCRIPT_KINDS = (Kind.ScriptModule, Kind.TracedModule, Kind.ScriptFunction, Kind.CFunction)
_ACTIONS_ONLY = (
    "this Plan has actions and no TorchScript, so only its weights are converted;"
    " the result has no forward"
)


@dataclass(frozen=True)
class _Contents:
    """What a message holds, before its tensors have their last keys."""

    entries: Sequence[Entry] = ()
    script: Model | None = None
    name: str = ""
    details: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # Ends "it holds no tensors" where more can be said.
    emptiness: str = ""


def read_message(
    blob: Blob,
    *,
    kind: Kind | None = None,
    names: Names | None = None,
    salvage: bool = False,
    written_by: Releases | None = None,
) -> Model:
    """Read the whole of `blob`. Without a `kind`, the content decides."""
    limits.require(blob.size, limits.MAX_MESSAGE_BYTES, "the size of the message")
    data, frame = framing.unframe(blob.read(0, blob.size))
    memory_log.hold("PySyft message", len(data))
    if kinds.is_msgpack(data):
        raise UnknownFormatError(
            "this is a msgpack payload, as PySyft's default serializer writes, not protobuf",
            "Load it with the PySyft that wrote it, and save it with torch.save or as protobuf.",
        )
    fields = wire.split(memoryview(data))
    told = kind or _detect(fields, framed=bool(frame))
    contents = _Reader(data, fields, told, salvage, written_by).read()
    label = "script message" if kind is None and told in _SCRIPT_KINDS else told.name
    if kind and contents.entries and (seen := kinds.kind_of(fields)) and seen is not kind:
        doubt = f"it looks like {seen.value}, and was read as {kind.value}; try without --from"
        contents = replace(contents, warnings=(*contents.warnings, doubt))
    if names is not None:
        contents = _with_names(contents, names, told)
    is_list = names is None and told in (Kind.State, Kind.Plan) and bool(contents.entries)
    model = replace(_model(contents, label), is_message=True, has_numbered_keys=is_list)
    return replace(model, details={**model.details, "framing": frame}) if frame else model


def _detect(fields: wire.Fields, framed: bool) -> Kind:
    if kind := kinds.kind_of(fields):
        return kind
    if framed and len(fields.present) == 1:
        return Kind.SyftMessage
    if not fields.whole:
        raise DamagedError("the PySyft message is cut short or corrupt", FETCH_AGAIN)
    raise UnknownFormatError(
        "this is no PySyft message that holds tensors: it may be a Protocol, a Role or a pointer,"
        " or be cut short",
        "If you know which message it is, name it with --from, as in --from pysyft-state.",
    )


def _with_names(contents: _Contents, names: Names, kind: Kind) -> _Contents:
    if kind in (Kind.BaseDataset, *_SCRIPT_KINDS):
        raise OptionError("its tensors have names already", "Leave out --names-from.")
    entries, warnings = named(contents.entries, names)
    return replace(contents, entries=entries, warnings=(*contents.warnings, *warnings))


def _model(contents: _Contents, label: str) -> Model:
    script, own = contents.script, module_of(contents.entries)
    if script is None:
        empty = f"this PySyft {label} holds no tensors{contents.emptiness}"
        model = Model(own, producer=_PRODUCER, nothing_to_convert="" if contents.entries else empty)
    else:
        model = replace(script, producer=f"{_PRODUCER} on {script.producer}")
        if contents.entries:
            root = _owner_of_state(script.root, own, contents.entries)
            model = replace(model, root=root, checksummed=False)
    return replace(
        model,
        name=contents.name or model.name,
        format=f"PySyft {label}",
        details=contents.details,
        warnings=(*model.warnings, *contents.warnings),
    )


def _owner_of_state(function: Module, state: Module, entries: Sequence[Entry]) -> Module:
    if function.parameters or function.buffers or function.attributes or function.submodules:
        raise damaged("the Plan has a state, and its TorchScript has members of its own")
    return replace(
        state,
        class_name=function.class_name,
        training=function.training,
        state_argument=tuple(entry.key for entry in entries),
    )


@dataclass
class _Reader:
    _data: bytes
    _fields: wire.Fields
    _kind: Kind
    _salvage: bool
    _written_by: Releases | None

    def __post_init__(self) -> None:
        self._tensors = TensorReader(self._salvage)

    def read(self) -> _Contents:
        tensors, parse = self._tensors, self._parse
        readers: dict[Kind, Callable[[], _Contents]] = {
            Kind.TorchTensor: lambda: self._tensor(parse(types.TorchTensor)),
            Kind.TensorData: lambda: _Contents([tensors.tensor_data(parse(types.TensorData), "0")]),
            Kind.Parameter: lambda: _Contents([tensors.parameter(parse(types.Parameter), "0")]),
            Kind.ObjectMessage: lambda: self._tensor(parse(containers.ObjectMessage).tensor),
            Kind.SyftMessage: self._syft_message,
            Kind.BaseDataset: self._dataset,
            Kind.State: self._bare_state,
            Kind.Plan: self._plan,
            Kind.Size: self._size,
            Kind.Device: lambda: _value(parse(types.Device).type),
            Kind.TorchDType: lambda: _value(parse(types.TorchDType).torch_type),
            Kind.MemoryFormat: self._memory_format,
            **dict.fromkeys(_SCRIPT_KINDS, self._script_message),
        }
        return readers[self._kind]()

    def _parse(self, schema: type[_Schema]) -> _Schema:
        try:
            return schema.FromString(self._data)
        except (DecodeError, UnicodeDecodeError) as error:
            advice = OR_SALVAGE if self._kind == Kind.State else FETCH_AGAIN
            cause = f"the PySyft {self._kind.name} is cut short or corrupt"
            raise DamagedError(cause, advice) from error

    def _tensor(self, message: types.TorchTensor) -> _Contents:
        return _Contents([self._tensors.tensor(message, "0")])

    def _syft_message(self) -> _Contents:
        message = self._parse(containers.SyftMessage)
        held = message.WhichOneof("contents") or "empty"
        if held == "object":
            return self._tensor(message.object.tensor)
        if held == "empty":
            lost = "; PySyft wrote an empty message for anything that it could not serialize"
            return _Contents(details={"value": "empty"}, emptiness=lost)
        order = held.replace("_", " ")
        return _Contents(details={"value": order}, emptiness=f" to convert: it is a {order}")

    def _dataset(self) -> _Contents:
        message = self._parse(containers.BaseDataset)
        keys = ["data", "targets", *(["child"] if message.HasField("child") else [])]
        return _Contents(
            [self._tensors.tensor(getattr(message, key), key) for key in keys],
            details=labels_of(message.id, message.tags, message.description),
        )

    def _bare_state(self) -> _Contents:
        if not self._salvage:
            return _Contents(self._state(self._parse(containers.State)))
        # Each tensor is parsed alone, so that damage to one leaves the others.
        state = containers.State(placeholders=[b""] * self._fields.counts[1])
        for block in wire.repeated(memoryview(self._data), 2):
            try:
                state.tensors.append(containers.StateTensor.FromString(bytes(block)))
            except (DecodeError, UnicodeDecodeError):
                state.tensors.add()
        expected = len(state.placeholders) or len(state.tensors) + (not self._fields.whole)
        while len(state.tensors) < expected:
            state.tensors.add()
        return _Contents(self._state(state))

    def _state(self, state: containers.State) -> list[Entry]:
        count = len(state.tensors)
        limits.require(count, limits.MAX_TENSORS, "the number of tensors")
        if len(state.placeholders) > count:
            raise damaged(
                f"the State is cut short: it has {count} of its {len(state.placeholders)} tensors"
            )
        read = self._tensors.state_tensor
        return [read(message, str(index)) for index, message in enumerate(state.tensors)]

    def _plan(self) -> _Contents:
        plan: containers.FlatPlan | containers.MiddlePlan | containers.Plan
        holder: containers.FlatPlan | containers.Role
        # Splitting bounds the number of tensors before the parser makes room for each.
        if kinds.is_flat_plan(self._fields):
            self._fields.child(3)
            holder = plan = self._parse(containers.FlatPlan)
        else:
            self._fields.child(2).child(3)
            is_middle = kinds.is_middle_plan(self._fields)
            plan = self._parse(containers.MiddlePlan) if is_middle else self._parse(containers.Plan)
            holder = plan.role
        labels = labels_of(plan.id, plan.tags, plan.description)
        contents = _Contents(
            self._state(holder.state),
            name=plan.name,
            details={**labels, "actions": str(len(holder.actions))},
        )
        if not plan.torchscript:
            return replace(
                contents,
                warnings=(_ACTIONS_ONLY,) if contents.entries else (),
                emptiness=" and no TorchScript, only actions, which modelconv does not convert",
            )
        try:
            return replace(contents, script=self._archive(plan.torchscript))
        except salvaged(self._salvage and bool(contents.entries)) as error:
            return replace(contents, warnings=(error.cause,))

    def _script_message(self) -> _Contents:
        archive = bytes(self._fields.block(1)) if self._salvage else None
        return _Contents(script=self._archive(archive or self._parse(types.ScriptModule).obj))

    def _archive(self, data: bytes) -> Model:
        try:
            records = ZipRecords.open(Blob.of(data), salvage=self._salvage)
            root = layout.archive_root(records, "zip")
            return read_archive(root, salvage=self._salvage, written_by=self._written_by)
        except ModelConvError as error:
            raise type(error)(f"in its TorchScript: {error.cause}", error.advice) from error

    def _size(self) -> _Contents:
        dims = self._parse(types.Size).dims
        limits.require(len(dims), limits.MAX_RANK, "the rank of the Size")
        return _value(str(list(dims)))

    def _memory_format(self) -> _Contents:
        name = self._parse(types.MemoryFormat).memory_format_type
        return _value("torch." + name.removeprefix("torch."))


def _value(text: str) -> _Contents:
    return _Contents(details={"value": text}, emptiness=f", only the value {text[:200]}")
