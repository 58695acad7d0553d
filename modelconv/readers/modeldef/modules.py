"""The module tree of a ModelDef."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from modelconv import limits
from modelconv._protos.modeldef_pb2 import AttributeDef, ModuleDef
from modelconv.errors import DamagedError, ModelConvError
from modelconv.model import Attribute, DType, Module, SavedState, Source, Tensor, Value
from modelconv.readers.damage import FETCH_AGAIN, damaged, lost_tensor
from modelconv.readers.modeldef.attributes import AttributeTable
from modelconv.readers.modeldef.descriptor import check_tree_size, text_of
from modelconv.readers.modeldef.tensors import TensorTable
from modelconv.readers.records import Records, check_key, read_code

_BUILT_BY_SETSTATE = -1
_ARENAS_NOT_CARRIED_OVER = ("pickle_arena", "cpp_arena")
_KINDS: dict[str, type] = {
    "Tensor": Tensor,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "List": list,
    "Tuple": tuple,
    "Dict": dict,
}


@dataclass
class _Members:
    parameters: dict[str, Tensor] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    built_by_setstate: dict[str, str] = field(default_factory=dict)


class TreeReader:
    def __init__(self, records: Records, tensors: TensorTable, salvage: bool) -> None:
        self.warnings: list[str] = []
        self._tensors = tensors
        self._salvage = salvage
        self._attributes = AttributeTable(records, tensors.get, salvage)
        self._code = _CodeRecords(records)
        self._module_count = self._member_count = 0

    def read(self, definition: ModuleDef, prefix: str = "", depth: int = 0) -> Module:
        """`prefix` is what the keys of the module's members start with."""
        self._module_count += 1
        self._member_count += len(definition.parameters) + len(definition.attributes)
        check_tree_size(depth, self._module_count, self._member_count)
        _check_names(definition, prefix)
        for name in _fields_not_carried_over(definition):
            self.warnings.append(f"the {name} of {_described(prefix)} is not carried over")
        members = self._members(definition, prefix)
        training = self._take_training_flag(members)
        code = None
        if definition.HasField("torchscript_arena"):
            code = self._code.claim(text_of(definition.torchscript_arena.key), prefix)
        return Module(
            parameters=members.parameters,
            buffers=members.buffers,
            attributes=members.attributes,
            training=training,
            code=code,
            saved_state=self._saved_state(definition, members, prefix),
            submodules={
                child.name: self.read(child, f"{prefix}{child.name}.", depth + 1)
                for child in definition.submodules
            },
        )

    def _members(self, definition: ModuleDef, prefix: str) -> _Members:
        members = _Members()
        for parameter in definition.parameters:
            group = members.buffers if parameter.is_buffer else members.parameters
            group[parameter.name] = self._tensors.get(parameter.tensor_id, prefix + parameter.name)
        has_state = definition.HasField("get_state_attribute_id")
        for attribute in definition.attributes:
            key = prefix + attribute.name
            try:
                self._add_attribute(attribute, key, has_state, members)
            except ModelConvError as error:
                if not self._salvage:
                    raise
                if attribute.type in ("Tensor", "Optional[Tensor]"):
                    members.buffers[attribute.name] = lost_tensor(key, error)
        return members

    def _add_attribute(
        self, attribute: AttributeDef, key: str, has_state: bool, members: _Members
    ) -> None:
        if not attribute.IsInitialized():
            raise damaged(f"attribute {key} lacks its type or its id")
        type_text = text_of(attribute.type)
        if has_state and attribute.id == _BUILT_BY_SETSTATE:
            members.built_by_setstate[attribute.name] = type_text
            return
        value = self._attributes.get(attribute.id, key)
        if not _fits(value, type_text):
            raise damaged(f"attribute {key} holds a value that is no {type_text[:80]}")
        # The old state_dict went by the value, so it also held an Optional[Tensor] that was set.
        if isinstance(value, Tensor):
            members.buffers[attribute.name] = value
        else:
            members.attributes[attribute.name] = Attribute(type_text, value)

    def _take_training_flag(self, members: _Members) -> bool | None:
        """Remove the mode from the members: a buffer until 1.1, and a bool attribute in 1.2."""
        members.built_by_setstate.pop("training", None)
        if "training" in members.attributes:
            return bool(members.attributes.pop("training").value)
        flag = members.buffers.get("training")
        if flag is None or flag.numel != 1 or flag.dtype not in (DType.int64, DType.uint8):
            return None
        del members.buffers["training"]
        try:
            return _is_nonzero(flag)
        except ModelConvError:
            if not self._salvage:
                raise
            return None

    def _saved_state(
        self, definition: ModuleDef, members: _Members, prefix: str
    ) -> SavedState | None:
        if not definition.HasField("get_state_attribute_id"):
            return None
        try:
            value = self._attributes.get(definition.get_state_attribute_id, f"{prefix}__getstate__")
        except ModelConvError as error:
            if not self._salvage:
                raise
            for name, type_text in members.built_by_setstate.items():
                if type_text == "Tensor":
                    members.buffers[name] = lost_tensor(prefix + name, error)
            return None
        return SavedState(value, members.built_by_setstate)


class _CodeRecords:
    """Gives each module its code.

    PyTorch names a record after the module's path joined by underscores. `a.b` and `a_b` thus
    get one name, which the zip holds twice, in the order of the walk.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._claims: dict[str, list[str]] = {}

    def claim(self, key: str, prefix: str) -> Source:
        check_key(key)
        claims = self._claims.setdefault(key, [])
        position = len(claims)
        claims.append(prefix)
        return Source(key, lambda: self._read(key, position))

    def _read(self, key: str, position: int) -> str:
        claims, copies = self._claims[key], self._records.copies(key)
        if len(copies) == len(claims):
            return read_code(copies[position])
        first, last = claims[0], claims[-1]
        if copies and first != last and first.replace(".", "_") == last.replace(".", "_"):
            raise DamagedError(
                f"{_described(first)} and {_described(last)} each had a record named {key},"
                " and unzipping has lost one",
                "Convert the original zip, or only the weights.",
            )
        return read_code(self._records.get(key))


def _check_names(definition: ModuleDef, prefix: str) -> None:
    groups = (definition.parameters, definition.attributes, definition.submodules)
    names = [text_of(member.name) for group in groups for member in group]
    if not names:
        return
    longest = len(prefix) + max(map(len, names))
    limits.require(longest, limits.MAX_KEY_CHARACTERS, "the length of a member's full name")
    if "" in names:
        raise DamagedError(f"{_described(prefix)} has a member with no name", FETCH_AGAIN)
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DamagedError(f"{_described(prefix)} has two members named {name}", FETCH_AGAIN)


def _fields_not_carried_over(definition: ModuleDef) -> Iterator[str]:
    if definition.caffe2_nets:
        yield "caffe2_nets"
    yield from filter(definition.HasField, _ARENAS_NOT_CARRIED_OVER)


def _described(prefix: str) -> str:
    return f"module {prefix[:-1]}" if prefix else "the root module"


def _is_nonzero(flag: Tensor) -> bool:
    """Read a one-element view, in bounded memory however large its storage is."""
    start = flag.offset * flag.dtype.itemsize
    end, found = start + flag.dtype.itemsize, False
    for piece in flag.storage.chunks():
        found = found or any(piece[max(start, 0) : max(end, 0)])
        start, end = start - len(piece), end - len(piece)
    return found


def _fits(value: Value, type_text: str) -> bool:
    """Whether the value is of the type's outermost kind, which a wrong id seldom leaves it."""
    return isinstance(value, _KINDS.get(type_text.partition("[")[0], object))
