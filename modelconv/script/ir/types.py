"""The types of the script language, and what is known about a tensor beyond its type."""

from __future__ import annotations

from dataclasses import field
from enum import Enum

from modelconv.frozen import node
from modelconv.model import DTYPE_OF_CODE, FLOATING_DTYPES, DType


class Kind(Enum):
    TENSOR = "Tensor"
    INT = "int"
    FLOAT = "float"
    COMPLEX = "complex"
    BOOL = "bool"
    NUMBER = "number"  # an int or a float, known only at run time
    STR = "str"
    NONE = "None"
    DEVICE = "Device"
    GENERATOR = "Generator"
    # Ints in TorchScript, and objects such as `torch.float32` in Python.
    DTYPE = "ScalarType"
    LAYOUT = "Layout"
    MEMORY_FORMAT = "MemoryFormat"
    LIST = "List"
    TUPLE = "Tuple"
    DICT = "Dict"
    OPTIONAL = "Optional"
    UNION = "Union"  # it holds no None, which makes an Optional of it
    ANY = "Any"
    ENUM = "enum"
    CLASS = "class"
    MODULE = "module"
    # These two occur only in schemas.
    VARIABLE = "variable"
    OPAQUE = "opaque"

    __hash__ = object.__hash__  # Enum's own is written in Python


@node
class Facts:
    """What the code shows about a tensor. The defaults say nothing."""

    dtypes: frozenset[DType] = frozenset(DType)
    rank: int | None = None
    has_dims: bool = False  # the rank is at least 1, though it may be unknown
    # Many operators gave a contiguous result where they now keep the strides of their input.
    was_contiguous: bool = False
    unpermuted: bool = False  # today its strides descend
    same_strides: bool = False  # today it has the strides that it had

    @property
    def dtype(self) -> DType | None:
        return next(iter(self.dtypes)) if len(self.dtypes) == 1 else None

    @property
    def floating(self) -> bool:
        return self.dtypes <= FLOATING_DTYPES

    def join(self, other: Facts) -> Facts:
        """What holds for a value that is one or the other."""
        return Facts(
            self.dtypes | other.dtypes,
            self.rank if self.rank == other.rank else None,
            self.has_dims and other.has_dims,
            self.was_contiguous and other.was_contiguous,
            self.unpermuted and other.unpermuted,
            self.same_strides and other.same_strides,
        )


@node
class Type:
    kind: Kind
    # The element of a list or optional, the key and value of a dict, the items of a tuple.
    args: tuple[Type, ...] = ()
    # The qualified name of a class or named tuple, or the letter of a type variable.
    name: str = ""
    # The fields of a named tuple, or the path of a module, which names its class.
    names: tuple[str, ...] = ()
    facts: Facts = field(default=Facts(), compare=False)

    def __eq__(self, other: object) -> bool:
        """As a dataclass compares, but quicker, since choosing an overload does little else."""
        return self is other or (
            isinstance(other, Type)
            and self.kind is other.kind
            and (self.args, self.name, self.names) == (other.args, other.name, other.names)
        )

    def __hash__(self) -> int:
        return hash((self.kind, self.args, self.name, self.names))

    def knowing(self, facts: Facts) -> Type:
        return Type(self.kind, self.args, self.name, self.names, facts)

    def holds(self, *kinds: Kind) -> bool:
        """Whether it is of one of these kinds, or has such a part."""
        if self.kind in kinds:
            return True
        for part in self.args:  # noqa: SIM110 (a generator would take most of the time)
            if part.holds(*kinds):
                return True
        return False

    def __str__(self) -> str:
        if self.name:
            return self.name
        if self.args or self.kind is Kind.TUPLE:
            return f"{self.kind.value}[{', '.join(map(str, self.args))}]"
        return str(self.kind.value)


TENSOR = Type(Kind.TENSOR)
INT = Type(Kind.INT)
FLOAT = Type(Kind.FLOAT)
COMPLEX = Type(Kind.COMPLEX)
BOOL = Type(Kind.BOOL)
NUMBER = Type(Kind.NUMBER)
STR = Type(Kind.STR)
NONE = Type(Kind.NONE)
DEVICE = Type(Kind.DEVICE)
GENERATOR = Type(Kind.GENERATOR)
DTYPE = Type(Kind.DTYPE)
LAYOUT = Type(Kind.LAYOUT)
MEMORY_FORMAT = Type(Kind.MEMORY_FORMAT)
ANY = Type(Kind.ANY)
# What an annotation says. The module that is given has a class of its own.
ANY_MODULE = Type(Kind.MODULE, name="Module")
# The owner of the free functions. No class can have its name.
LIBRARY = Type(Kind.OPAQUE, name="free functions")
# The `list` and `tuple` of `isinstance`, whatever their items.
ANY_LIST = Type(Kind.LIST, (ANY,), "list")
ANY_TUPLE = Type(Kind.TUPLE, name="tuple")

# What the codes of today's TorchScript stand for in Python.
ENUMS = {
    Kind.DTYPE: {code: dtype.name for code, dtype in DTYPE_OF_CODE.items()},
    Kind.LAYOUT: dict(
        enumerate("strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc".split())
    ),
    Kind.MEMORY_FORMAT: {
        0: "contiguous_format",
        1: "preserve_format",
        2: "channels_last",
        3: "channels_last_3d",
    },
}
ENUM_KINDS = tuple(ENUMS)


def list_of(item: Type) -> Type:
    return Type(Kind.LIST, (item,))


def tuple_of(*items: Type) -> Type:
    return Type(Kind.TUPLE, items)


def dict_of(key: Type, value: Type) -> Type:
    return Type(Kind.DICT, (key, value))


def optional(item: Type) -> Type:
    return (
        item if item.kind in (Kind.OPTIONAL, Kind.NONE, Kind.ANY) else Type(Kind.OPTIONAL, (item,))
    )


def required(item: Type) -> Type:
    """The type without its Optional."""
    return item.args[0] if item.kind is Kind.OPTIONAL else item


def innermost(kind: Type) -> Type:
    """The type of the items, however deep in lists they are."""
    return innermost(kind.args[0]) if kind.kind is Kind.LIST else kind


def alternatives(kind: Type) -> tuple[Type, ...]:
    """The types that a value of this type can have at run time, where a dtype is an int."""
    match kind.kind:
        case Kind.OPTIONAL:
            return (*alternatives(kind.args[0]), NONE)
        case Kind.UNION:
            return kind.args
        case Kind.NUMBER:
            return INT, FLOAT
    return (INT if kind.kind in ENUMS else kind,)


def union(*kinds: Type) -> Type:
    found = dict.fromkeys(each for kind in kinds for each in alternatives(kind))
    present = sorted((kind for kind in found if kind != NONE), key=str)
    if ANY in found or not present:
        return ANY if present else NONE
    kind = present[0] if len(present) == 1 else Type(Kind.UNION, tuple(present))
    kind = NUMBER if present == [FLOAT, INT] else kind
    return optional(kind) if NONE in found else kind


def module_at(path: tuple[str, ...]) -> Type:
    return Type(Kind.MODULE, names=path)


def join(left: Type, right: Type) -> Type:
    """The type of a value that is one or the other."""
    if left == right:
        return left
    if Kind.NONE in (left.kind, right.kind):
        return optional(right if left.kind is Kind.NONE else left)
    if Kind.OPTIONAL in (left.kind, right.kind):
        return optional(join(required(left), required(right)))
    if left.kind is right.kind is Kind.TUPLE and len(left.args) == len(right.args):
        return tuple_of(*map(join, left.args, right.args))
    return union(left, right)
