"""What the typer needs to know beyond the function in hand."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from modelconv import limits
from modelconv.script.frontend.parser import dotted, unparse
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Const, Expr, Function, FunctionCall
from modelconv.script.ir.types import Type

# For each parameter of a free function, the value or the type that all its callers give.
Given = tuple[Const | Type, ...]

_SIMPLE_TYPES = {
    "Tensor": types.TENSOR,
    "int": types.INT,
    "float": types.FLOAT,
    "complex": types.COMPLEX,
    "Any": types.ANY,
    "bool": types.BOOL,
    "str": types.STR,
    "string": types.STR,
    "number": types.NUMBER,
    "Number": types.NUMBER,
    "Scalar": types.NUMBER,
    "NoneType": types.NONE,
    "Device": types.DEVICE,
    "Generator": types.GENERATOR,
    "list": types.ANY_LIST,
    "tuple": types.ANY_TUPLE,
    "torch.device": types.DEVICE,
    "torch.dtype": types.DTYPE,
}


class Untypable(Exception):
    """Code that has no meaning in the script language."""

    def __init__(self, what: str, reason: str) -> None:
        super().__init__(f"{what}: {reason}")
        self.what = what
        self.reason = reason
        self.line = 0


def require_small(kind: Type) -> None:
    pending, size = [kind], 0
    while pending:
        size += 1
        limits.require(size, limits.MAX_TYPE_PARTS, "the number of parts of a type", WEIGHTS_ADVICE)
        pending += pending.pop().args


class Context(ABC):
    """The surroundings of a function: those of an archive's code, or those of our helpers."""

    # The script classes of which there can be no object.
    never_made: frozenset[Type] = frozenset()

    @abstractmethod
    def operator(self, name: str, operands: Sequence[Expr], keywords: Mapping[str, Expr]) -> Call:
        """The call of the overload that these operands select."""

    @abstractmethod
    def operator_name(self, parts: list[str]) -> str | None:
        """The operator that a dotted name spells."""

    @abstractmethod
    def global_value(self, parts: list[str]) -> Expr | ast.FunctionDef | Function | None:
        """What a dotted name stands for: a value, a function to inline, or a helper."""

    def named_type(self, name: str) -> Type:
        raise Untypable(name, "there is no such type")

    def member_type(self, owner: Type, name: str) -> Type:
        raise Untypable(name, f"{owner} has no such member")

    def known_member(self, owner: Type, name: str) -> Expr | None:
        """The value of a member that is a constant."""
        return None

    def call(self, function: ast.FunctionDef, operands: Sequence[Expr]) -> FunctionCall | None:
        """A call of a free function; None where it is to be pasted."""
        return None

    def is_torchs_own(self, function: ast.FunctionDef) -> bool:
        """Whether the file has copied this function from `torch.nn.functional`."""
        return False

    def submodules(self, owner: Type) -> list[str]:
        return []

    def warn(self, text: str) -> None:
        return

    def assign_member(self, owner: Type, name: str, value: Type) -> Type:
        """The type of a member that is being assigned to."""
        return self.member_type(owner, name)

    def has_undefined_tensors(self) -> bool:
        """Whether None could stand for a tensor, which makes such a variable Optional here."""
        return False

    def is_assigned(self, member: str) -> bool:
        return False

    def method(self, owner: Type, name: str) -> Function | ast.FunctionDef:
        """A method to call, or one to inline."""
        raise Untypable(name, f"{owner} has no such method")

    def count_statement(self) -> None:
        """Called for each statement, and each step of an inlined call, which can multiply."""
        return

    def note_fork(self) -> None:
        return

    def declared(self, argument: ast.arg) -> Type:
        return self.annotation(argument.annotation) if argument.annotation else types.TENSOR

    def annotation(self, node: ast.expr) -> Type:
        match node:
            case ast.Constant(None):
                return types.NONE
            case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
                return types.optional(self.annotation(left))
            case ast.Subscript(ast.Name(generic), inside):
                listed = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                match generic.capitalize(), [self.annotation(item) for item in listed]:
                    case "Tuple", items:
                        return types.tuple_of(*items)
                    case "List", [item]:
                        return types.list_of(item)
                    case "Optional", [item]:
                        return types.optional(item)
                    case "Union", [_, *_] as items:
                        return types.union(*items)
                    case "Future" | "Await" | "Final", [item]:  # forks run in place
                        return item
                    case "Dict", [key, value]:
                        return types.dict_of(key, value)
            case _ if parts := dotted(node):
                name = ".".join(parts)
                return _SIMPLE_TYPES.get(name) or self.named_type(name)
        raise Untypable(unparse(node)[:80], "there is no such type")
