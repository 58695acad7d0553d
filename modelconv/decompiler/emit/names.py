"""The names that a file's members, methods and classes have in the generated code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property

from modelconv.decompiler import syntax
from modelconv.decompiler.emit import support
from modelconv.decompiler.identifiers import (
    GLOBALS,
    MODULE_MEMBERS,
    class_name,
    identifier,
    is_identifier,
    stem,
    unused,
    words,
)
from modelconv.decompiler.plan import PACKED_SEQUENCE, Node, Plan, is_numbered
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal, string
from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Assign, TensorConstant
from modelconv.script.ir.types import ANY_LIST, ANY_TUPLE, Kind, Type, required
from modelconv.text import printable

# The special methods that a script class could define, none of which Python calls unasked.
_OPERATORS = frozenset(
    f"__{name}__"
    for name in words("""
        add and bool contains eq float ge getitem gt init int le len lt mod mul ne neg or pow
        setitem str sub truediv xor delitem call enter exit invert lshift rshift matmul floordiv abs
    """)
)
# A method of one of these names would hide it from the signatures after it.
_IN_SIGNATURES = words(
    "Any Number Tensor bool complex dict float int list math object str torch tuple"
)


_GENERIC = ("", "out", "y", "z")
_ACCESSOR = re.compile(r"^__(\w+)_([gs])etter$")


def is_property(method: str) -> bool:
    """Whether the method is the getter of a property."""
    return bool(_ACCESSOR.fullmatch(method)) and method.endswith("getter")


def _accessor_name(match: re.Match[str]) -> str:
    return match[1] if match[2] == "g" else f"set_{match[1]}"


def _renamed(names: Iterable[str], kept: Container[str], *taken: Container[str]) -> dict[str, str]:
    """Each name, or an identifier like it that is not taken."""
    names = list(names)

    def is_fine(name: str) -> bool:
        return name in kept or (is_identifier(name) and not any(name in each for each in taken))

    chosen = {name: name for name in names if is_fine(name)}
    used = set(chosen)
    for name in names:
        if name not in chosen:
            wish = identifier(_ACCESSOR.sub(_accessor_name, name).lstrip("_"), "member")
            wish = f"{wish}_" if wish == name else wish
            used.add(chosen.setdefault(name, unused(wish, used, *taken)))
    return {name: chosen[name] for name in names}


def _takers(node: Node) -> Iterator[tuple[int, str]]:
    """Each constant with the name of a variable that is given it, or a view or a cast of it."""
    for statement in (x for function in node.methods.values() for x in function.body):
        if isinstance(statement, Assign) and stem(statement.target.name) not in _GENERIC:
            value = statement.value
            while syntax.calls(value, "detach", "expand", "to", "unsqueeze", *syntax.RESHAPES):
                value = walk.children(value)[0]
            if isinstance(value, TensorConstant):
                yield value.index, statement.target.name


def in_table(owner: Code, table: str, name: str) -> Code:
    """A member as nn.Module keeps it, which gets round its checks."""
    return source.subscript(source.attribute(owner, table), string(name))


class Members:
    """How the code reaches the members of one module."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._items = node.items
        self._is_numbered = is_numbered(self._items)
        registered = {*node.tensors, *node.children}
        taken = MODULE_MEMBERS, _IN_SIGNATURES, registered
        self.methods = _renamed(node.methods, ("forward", *_OPERATORS), *taken)
        self._taken = {*MODULE_MEMBERS, *self.methods.values()}
        # Those that `__setstate__` builds have a type and no value yet.
        plain = [
            name for name in {**node.attribute_types, **node.attributes} if name not in registered
        ]
        spare = {name for name in plain if self._can_be_set(name)}
        self.attributes = _renamed(plain, spare, self._taken, registered)
        self._used = {*self._taken, *registered, *self.attributes.values()}
        self.constants: dict[int, str] = {}

    def _can_be_set(self, name: str) -> bool:
        return bool(name) and name not in self._taken and name[:2] != "__" and "." not in name

    def can_hold(self, name: str) -> bool:
        """Whether one more attribute could have this name."""
        return is_identifier(name) and name not in self._used

    def needs_table(self, name: str) -> bool:
        """Whether nn.Module would refuse this tensor or submodule, or hide it behind its own."""
        return not self._can_be_set(name)

    @cached_property
    def _takers(self) -> dict[int, str]:
        return dict(_takers(self._node))

    def constant(self, index: int) -> str:
        if index not in self.constants:
            wish = identifier(self._takers.get(index, "constant"), "constant")
            self.constants[index] = unused(wish, self._used, self._node.finals)
            self._used.add(self.constants[index])
        return self.constants[index]

    def get(self, owner: Code, name: str) -> Code:
        items = self._items
        if name in items and self._node.container.endswith("Dict"):
            return source.subscript(owner, string(name))
        if name in items and self._is_numbered:
            return source.subscript(owner, literal(int(name)))
        if name not in self.attributes and name != "training" and self.needs_table(name):
            table = "_parameters" if name in self._node.module.parameters else "_buffers"
            return in_table(owner, "_modules" if name in self._node.children else table, name)
        name = self.attributes.get(name, name)
        if is_identifier(name):
            return source.attribute(owner, name)
        return source.call("getattr", owner, string(name))

    def renamings(self) -> list[str]:
        where = printable(".".join(self._node.path)) or "the model"
        return [
            f"'{printable(old)}' of {where} is named '{new}', as Python cannot give it its own name"
            for old, new in (*self.methods.items(), *self.attributes.items())
            if old != new and not _ACCESSOR.fullmatch(old)
        ]


class Names:
    """Every name in one model.py."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        program = plan.program
        self.globals = {*GLOBALS, *support.NAMES, *program.helpers}
        self.classes = {
            name: self.new_class(name.rpartition(".")[2], "Record")
            for name in (*program.enums, *program.named_tuples, *program.classes)
        }
        if plan.has_torchs_packed_sequence:
            self.classes[PACKED_SEQUENCE] = "PackedSequence"
        # The fields and methods of those classes.
        self.fields: dict[str, dict[str, str]] = {}
        for name, kind in program.named_tuples.items():
            private = {field for field in kind.names if field.startswith("_")}
            self.fields[name] = _renamed(kind.names, (), _IN_SIGNATURES, private)
        for name, members in program.enums.items():
            private = {member for member in members if member.startswith("_")}
            self.fields[name] = _renamed(members, (), private, ("mro", "name", "value"))
        for name, found in program.classes.items():
            self.fields[name] = _renamed(
                (*found.methods, *found.fields), _OPERATORS, _IN_SIGNATURES
            )
            if clash := _OPERATORS & found.fields.keys():
                self.fields[name] |= _renamed(sorted(clash), (), self.fields[name].values())

    @cached_property
    def members(self) -> dict[Node, Members]:
        """Named on first use, since the passes decide which members are left."""
        return {node: Members(node) for node in self._plan.nodes.values()}

    def name_functions(self) -> None:
        """A function yields its name to a parameter of a method that calls it."""
        plan = self._plan
        hidden = defaultdict[str, set[str]](set)
        for caller in plan.functions():
            for call in walk.function_calls(caller.body) if caller.name not in plan.library else ():
                hidden[call.name].update(x.variable.name for x in caller.parameters)
        for name in reversed(plan.library):
            # Among those of one name, the one that is called first has it.
            *_, module, short = (x for x in ("", *name.split(".")) if not x.startswith("___"))
            wish = identifier(short, "function")
            if wish in plan.function_names.values():
                wish = identifier(f"{module.strip('_')}_{short.lstrip('_')}", "function")
            plan.function_names[name] = unused(wish, self.globals, hidden[name])
            self.globals.add(plan.function_names[name])

    def free_unused(self) -> None:
        """Leave `BatchNorm` and its like to the author's classes, unless a layer needs them."""
        self.globals -= support.LAYERS - {
            x.layer.name for x in self._plan.nodes.values() if x.layer
        }

    def new_class(self, *wishes: str) -> str:
        name = unused(next(filter(None, map(class_name, wishes))), self.globals)
        self.globals.add(name)
        return name

    def module(self, start: Node, owner: Code, path: tuple[str, ...]) -> Code:
        """The module at `path`, reached from `start`, which the code calls `owner`."""
        node = start
        for name in path[len(start.path) :]:
            owner, node = self.members[node].get(owner, name), node.children[name]
        return owner

    def annotation(self, kind: Type) -> str:
        if kind.name in self.classes:
            return self.classes[kind.name]
        if kind in (ANY_LIST, ANY_TUPLE):
            return kind.name
        if kind.kind is Kind.OPTIONAL:
            return f"{self.annotation(required(kind))} | None"
        if kind.kind is Kind.UNION:
            return " | ".join(map(self.annotation, kind.args))
        if kind.kind in (Kind.LIST, Kind.TUPLE, Kind.DICT):
            return f"{kind.kind.name.lower()}[{', '.join(map(self.annotation, kind.args)) or '()'}]"
        return _ANNOTATIONS.get(kind.kind, "object")


_ANNOTATIONS: dict[Kind, str] = {
    **{kind: kind.value for kind in (Kind.TENSOR, Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.STR)},
    Kind.COMPLEX: "complex",
    Kind.ANY: "Any",
    Kind.NONE: "None",
    Kind.NUMBER: "Number",
    Kind.DEVICE: "torch.device",
    Kind.GENERATOR: "torch.Generator",
    Kind.DTYPE: "torch.dtype",
    Kind.LAYOUT: "torch.layout",
    Kind.MEMORY_FORMAT: "torch.memory_format",
    Kind.MODULE: "nn.Module",
}
