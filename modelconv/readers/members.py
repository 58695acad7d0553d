"""The checks on a tree of modules and their members, in either layout of an archive."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

from modelconv import limits
from modelconv.errors import DamagedError
from modelconv.model import Module, Tensor, Value
from modelconv.readers.damage import FETCH_AGAIN, damaged
from modelconv.readers.unpickler import Global

_KINDS: dict[str, type] = {x.__name__: x for x in (Tensor, int, float, bool, str)}
_KINDS |= {"List": list, "Tuple": tuple, "Dict": dict}


class TreeSize:
    """Counts the modules that have been read, and refuses too many or too long names."""

    def __init__(self) -> None:
        self._modules = self._members = self._characters = 0

    def add(self, names: Collection[str], prefix: str, depth: int) -> None:
        """One module, by the names of its members. `prefix` is what their keys start with."""
        lengths = [len(prefix) + len(name) for name in names]
        self._modules += 1
        self._members += len(names)
        self._characters += sum(lengths)
        check_tree_size(depth, self._modules, self._members)
        limits.require(max(lengths, default=0), limits.MAX_KEY_CHARACTERS, "the length of a key")
        limits.require(self._characters, limits.MAX_ALL_KEY_CHARACTERS, "the length of all keys")
        if "" in names:
            raise DamagedError(f"{described(prefix)} has a member with no name", FETCH_AGAIN)


def check_tree_size(depth: int, modules: int, members: int) -> None:
    limits.require(depth, limits.MAX_MODULE_DEPTH, "the nesting of modules")
    limits.require(modules, limits.MAX_MODULES, "the number of modules")
    limits.require(members, limits.MAX_MEMBERS, "the number of members")


def check_keys(root: Module) -> None:
    """A name with a dot can spell the key of a submodule's tensor, and would replace it."""
    keys = Counter(key for key, _ in root.state())
    if len(keys) < keys.total():
        raise DamagedError(f"two tensors have the name {keys.most_common(1)[0][0]}", FETCH_AGAIN)


def check_kind(value: Value, type_text: str, key: str) -> None:
    """Compare the type's outermost kind, which damage seldom leaves right."""
    if not isinstance(value, _KINDS.get(type_text.partition("[")[0], object)):
        raise damaged(f"attribute {key} holds a value that is no {type_text[:80]}")


def is_int64(value: object) -> bool:
    return isinstance(value, int) and -(1 << 63) <= value < 1 << 63


def described(prefix: str) -> str:
    return f"module {prefix[:-1]}" if prefix else "the root module"


def typed_list(kinds: tuple[type, ...], items: Any) -> object:
    if type(items) is not list or any(type(item) not in kinds for item in items):
        raise TypeError(f"a list of {kinds[0].__name__} holds something else")
    return items


def list_globals(*tensor_kinds: type) -> dict[tuple[str, str], Global]:
    """The globals by which TorchScript pickles a list of one type."""
    lists = {"int": (int,), "double": (float,), "bool": (bool,), "tensor": tensor_kinds}
    return {
        ("torch.jit._pickle", f"build_{name}list"): Global(call=partial(typed_list, kinds))
        for name, kinds in lists.items()
    }
