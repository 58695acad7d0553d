"""The attribute table of a ModelDef: attributes.pkl."""

from collections.abc import Callable
from functools import partial

from modelconv import limits
from modelconv.errors import ModelConvError
from modelconv.model import Tensor, Value, parts
from modelconv.readers.damage import damaged, salvaged
from modelconv.readers.members import is_int64, list_globals, typed_list
from modelconv.readers.records import Records
from modelconv.readers.unpickler import Global, unpickle

KEY = "attributes.pkl"


class AttributeTable:
    """The values by id. Under `salvage`, a table that cannot be read fails at each look-up."""

    def __init__(self, records: Records, tensor_of: Callable[[int], Tensor], salvage: bool) -> None:
        self._values: list[Value] = []
        self._fault: ModelConvError | None = records.missing(KEY)
        self._taken: set[int] = set()
        try:
            if KEY in records:
                self._values = parse_table(records.read(KEY, limits.MAX_PICKLE_BYTES), tensor_of)
                self._fault = None
        except salvaged(salvage) as error:
            self._fault = error

    def get(self, index: int, name: str) -> Value:
        if self._fault:
            raise type(self._fault)(self._fault.cause, self._fault.advice)
        if not 0 <= index < len(self._values):
            raise damaged(
                f"attribute {name} has the id {index}, outside the {len(self._values)}"
                f" entries of {KEY}"
            )
        value = self._values[index]
        # PyTorch gives each attribute an entry. Sharing one would multiply the table's limits.
        if isinstance(value, list | tuple | dict | str) and index in self._taken:
            raise damaged(f"attribute {name} has the id {index}, as another attribute has")
        self._taken.add(index)
        return value

    def unclaimed(self) -> list[str]:
        return [f"entry {i} of {KEY}" for i in range(len(self._values)) if i not in self._taken]


def parse_table(data: bytes, tensor_of: Callable[[int], Tensor]) -> list[Value]:
    def tensor(index: object) -> Tensor:
        if type(index) is not int:
            raise TypeError("a tensor's id is no int")
        return tensor_of(index)

    known_globals = {
        ("torch.jit._pickle", "build_tensor_from_id"): Global(call=tensor),
        **list_globals(Tensor),
        # protoVersion 2
        ("__main__", "TensorID"): Global(build=tensor),
        ("__main__", "IntList"): Global(build=partial(typed_list, (int,))),
    }
    depth = limits.MAX_ATTRIBUTE_DEPTH
    table, _ = unpickle(data, KEY, known_globals, signed_bytes=True, any_text=True, max_depth=depth)
    if not isinstance(table, list | tuple):
        raise damaged(f"{KEY} holds a {type(table).__name__}, not a table")
    for value, _ in parts(table):
        if isinstance(value, Global):
            raise damaged(f"{KEY} holds a global in place of a value")
        if isinstance(value, int) and not is_int64(value):
            raise damaged(f"{KEY} holds an int that overflows 64 bits")
    return list(table)
