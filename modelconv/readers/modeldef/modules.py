"""The module tree of a ModelDef."""

from collections import Counter
from contextlib import suppress
from dataclasses import field

from modelconv._protos.modeldef_pb2 import AttributeDef, ModuleDef
from modelconv.errors import DamagedError
from modelconv.frozen import changing
from modelconv.model import Attribute, DType, Module, SavedState, Tensor
from modelconv.readers.damage import FETCH_AGAIN, damaged, lost_tensor, salvaged
from modelconv.readers.members import TreeSize, check_kind, described
from modelconv.readers.modeldef.attributes import AttributeTable
from modelconv.readers.modeldef.code import CodeRecords
from modelconv.readers.modeldef.descriptor import text_of
from modelconv.readers.modeldef.tensors import TensorTable
from modelconv.readers.records import Records

_BUILT_BY_SETSTATE = -1
_LARGEST_STORAGE_OF_A_FLAG = 4096
_ARENAS_NOT_CARRIED_OVER = ("pickle_arena", "cpp_arena")


@changing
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
        self.attributes = AttributeTable(records, tensors.get, salvage)
        self._code = CodeRecords(records)
        self._size = TreeSize()

    def read(self, definition: ModuleDef, prefix: str = "", depth: int = 0) -> Module:
        """`prefix` is what the keys of the module's members start with."""
        groups = (definition.parameters, definition.attributes, definition.submodules)
        names = [text_of(member.name) for group in groups for member in group]
        self._size.add(names, prefix, depth)
        if len(set(names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            raise DamagedError(f"{described(prefix)} has two members named {name}", FETCH_AGAIN)
        nets = ["caffe2_nets"] if definition.caffe2_nets else []
        for name in (*nets, *filter(definition.HasField, _ARENAS_NOT_CARRIED_OVER)):
            self.warnings.append(f"the {name} of {described(prefix)} is not carried over")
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
            # PyTorch always wrote it. Without it, a misspelt field would stand for tensor 0.
            if not parameter.HasField("tensor_id"):
                raise DamagedError(
                    f"parameter {prefix}{parameter.name} has no tensorId", FETCH_AGAIN
                )
            group = members.buffers if parameter.is_buffer else members.parameters
            group[parameter.name] = self._tensors.get(parameter.tensor_id, prefix + parameter.name)
        has_state = definition.HasField("get_state_attribute_id")
        for attribute in definition.attributes:
            key = prefix + attribute.name
            try:
                self._add_attribute(attribute, key, has_state, members)
            except salvaged(self._salvage) as error:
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
        value = self.attributes.get(attribute.id, key)
        check_kind(value, type_text, key)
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
        if flag is None or not _is_flag(flag):
            return None
        del members.buffers["training"]
        with suppress(*salvaged(self._salvage)):
            return any(flag.numbers() or ())
        return None

    def _saved_state(
        self, definition: ModuleDef, members: _Members, prefix: str
    ) -> SavedState | None:
        if not definition.HasField("get_state_attribute_id"):
            return None
        try:
            value = self.attributes.get(definition.get_state_attribute_id, f"{prefix}__getstate__")
        except salvaged(self._salvage) as error:
            for name, type_text in members.built_by_setstate.items():
                if type_text == "Tensor":
                    members.buffers[name] = lost_tensor(prefix + name, error)
            return None
        built = members.built_by_setstate
        return SavedState(value, built, buffers=tuple(x for x in built if built[x] == "Tensor"))


def _is_flag(tensor: Tensor) -> bool:
    small = tensor.storage.nbytes <= _LARGEST_STORAGE_OF_A_FLAG
    return small and tensor.numel == 1 and tensor.dtype in (DType.int64, DType.uint8)
