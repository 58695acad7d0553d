"""The module tree as it will be written. The passes change it in place."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from modelconv.model import Attribute, Module, Tensor
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.writers.python import syntax
from modelconv.writers.python.identifiers import words
from modelconv.writers.python.syntax import ModulePath

# What the old script compiler copied from the Python class by accident.
_BOOKKEEPING = words("""
    __constants__ __overloads__ _all_weights _flat_weights _flat_weights_names all_weights
    _is_full_backward_hook
""")


@dataclass(frozen=True)
class Setting:
    """An argument of a constructor. One with no default is passed by position."""

    name: str
    value: object
    default: object = syntax.UNKNOWN
    by_name: bool = False


@dataclass(frozen=True)
class Layer:
    """A class of torch.nn with its arguments."""

    name: str
    settings: tuple[Setting, ...] = ()
    # The mode that a trace baked in.
    training: bool | None = None

    @property
    def has_modes(self) -> bool:
        drops = any(setting.name == "dropout" and setting.value for setting in self.settings)
        return drops or "Dropout" in self.name or "BatchNorm" in self.name

    @property
    def in_place(self) -> bool:
        return any(setting.name == "inplace" and setting.value for setting in self.settings)


@dataclass(eq=False)
class Node:
    path: ModulePath
    module: Module
    attributes: dict[str, Attribute] = field(default_factory=dict)
    attribute_types: dict[str, Type] = field(default_factory=dict)
    methods: dict[str, Function] = field(default_factory=dict)
    children: dict[str, Node] = field(default_factory=dict)
    # The constants of its class, which a layer has of its own.
    finals: Mapping[str, Expr] = field(default_factory=dict)
    # The methods that calling it runs, each after the method of nn.Module that registers it.
    hooks: tuple[tuple[str, str], ...] = ()
    # The layer that it is; with methods, the layer that it derives from.
    layer: Layer | None = None
    is_sequential: bool = False

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.module.parameters, **self.module.buffers}

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing, which is all that a trace keeps of a layer with no weights."""
        return not (self.tensors or self.attributes or self.methods or self.children or self.layer)

    @property
    def is_list(self) -> bool:
        """It holds nothing but children numbered from 0, and perhaps a `forward`."""
        numbered = all(name == str(index) for index, name in enumerate(self.children))
        bare = not (self.tensors or self.attributes or self.methods.keys() - {"forward"})
        return bool(self.children) and numbered and bare

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def bottom_up(self) -> Iterator[Node]:
        for child in self.children.values():
            yield from child.bottom_up()
        yield self


class Plan:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.nodes: dict[ModulePath, Node] = {}
        # The methods of the script classes, by class.
        self.classes = {name: dict(found.methods) for name, found in program.classes.items()}
        self._members_read: set[tuple[ModulePath, str]] | None = None
        self._temporaries = itertools.count()
        for path, code in program.modules.items():
            attributes, methods = dict(code.module.attributes), dict(code.methods)
            node = self.add(
                Node(path, code.module, attributes, dict(code.attribute_types), methods)
            )
            node.finals = code.finals
            node.hooks = (
                *(("register_forward_pre_hook", name) for name in code.pre_hooks),
                *(("register_forward_hook", name) for name in code.hooks),
            )
        self.root = self.nodes[()]
        self.rewrite(lambda block: walk.rewrite_block(block, self._spell_out))
        used = self.members_read() | self.members_set()
        for node in self.nodes.values():
            for name in _BOOKKEEPING & node.attribute_types.keys():
                if (node.path, name) not in used:
                    node.attributes.pop(name, None)
                    del node.attribute_types[name]

    def add(self, node: Node) -> Node:
        self.nodes[node.path] = node
        if node.path:
            self.nodes[node.path[:-1]].children[node.name] = node
        return node

    def temporary(self, kind: Type, hint: str = "_") -> Var:
        # No variable of the file has a name like this, and every variable is renamed in the end.
        return Var(f"{hint}.{next(self._temporaries)}", kind)

    def method_tables(self) -> list[dict[str, Function]]:
        return [node.methods for node in self.nodes.values()] + list(self.classes.values())

    def functions(self) -> Iterator[Function]:
        for methods in self.method_tables():
            yield from methods.values()

    def expressions(self) -> Iterator[Expr]:
        for function in self.functions():
            yield from walk.all_expressions(function.body)

    def change(self, change: Callable[[Function], Function]) -> None:
        for methods in self.method_tables():
            methods.update({name: change(function) for name, function in methods.items()})
        self.forget()

    def forget(self) -> None:
        """Drop what is remembered about the code, which has changed."""
        self._members_read = None

    def rewrite(self, change: Callable[[Block], Block]) -> None:
        self.change(lambda function: replace(function, body=change(function.body)))

    def members_read(self) -> set[tuple[ModulePath, str]]:
        if self._members_read is None:
            self._members_read = set(filter(None, map(syntax.member_of, self.expressions())))
        return self._members_read

    def members_set(self) -> set[tuple[ModulePath, str]]:
        return {
            (statement.owner.type.names, statement.name)
            for function in self.functions()
            for statement in walk.statements(function.body)
            if isinstance(statement, tree.SetAttr) and statement.owner.type.kind is Kind.MODULE
        }

    def _spell_out(self, expr: Expr) -> Expr:
        """Name each module by its path, and an RNN's list of its own weights by those."""
        if (path := syntax.path_of(expr)) is not None:
            return syntax.module(path)
        member = syntax.member_of(expr)
        if member is None or member[1] != "_flat_weights":
            return expr
        node = self.nodes[member[0]]
        weights = node.attributes.get(member[1])
        if weights is None or not isinstance(weights.value, list) or not expr.type.args:
            return expr
        names = {view_of(tensor): name for name, tensor in node.tensors.items()}
        found = [names.get(view_of(x)) if isinstance(x, Tensor) else None for x in weights.value]
        owner, item = syntax.module(node.path), expr.type.args[0]
        items = tuple(tree.GetAttr(owner, name, item) for name in found if name is not None)
        return tree.MakeList(items, expr.type) if items and len(items) == len(found) else expr


def view_of(tensor: Tensor) -> object:
    """Equal for tensors that are the same elements of the same memory."""
    return tensor.storage, tensor.dtype, tensor.device, tensor.offset, tensor.shape, tensor.strides
