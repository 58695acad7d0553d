"""The module tree as it will be written. The passes change it in place."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.syntax import ModulePath
from modelconv.frozen import changing, frozen
from modelconv.model import Attribute, DType, Module, Tensor
from modelconv.releases import Releases
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Program, Statement, Var
from modelconv.script.ir.types import Kind, Type

# What the old script compiler copied from the Python class by accident.
_BOOKKEEPING = words("""
    __constants__ __overloads__ _all_weights _flat_weights _flat_weights_names all_weights
    _is_full_backward_hook
""")
_TORCH_CLASS = re.compile(r"__torch__\.torch\.nn\.modules\.\w+\.(?:___torch_mangle_\d+\.)?(\w+)")
_MANGLING = re.compile(r"___torch_mangle_\d+\.")
# What torch called a class whose name it did not keep.
UNNAMED = ("Module", "PlaceholderModule", "ScriptModule")
PACKED_SEQUENCE = "__torch__.torch.nn.utils.rnn.PackedSequence"
_WRAPPED = {DType.int64: "<q", DType.float64: "<d"}


@frozen
class Setting:
    """An argument of a constructor. One with no default is passed by position."""

    name: str
    value: object
    default: object = syntax.UNKNOWN
    by_name: bool = False


def option(name: str, value: object, default: object = syntax.UNKNOWN) -> Setting:
    return Setting(name, value, default, by_name=True)


@frozen
class Layer:
    """A class of torch.nn with its arguments."""

    name: str
    settings: tuple[Setting, ...] = ()
    # The mode that a trace baked in.
    training: bool | None = None

    def __getitem__(self, name: str) -> object:
        """The value of a setting; None if it has no such one."""
        return next((setting.value for setting in self.settings if setting.name == name), None)

    def having(self, **values: object) -> Layer:
        settings = (replace(x, value=values.get(x.name, x.value)) for x in self.settings)
        return replace(self, settings=tuple(settings))

    @property
    def has_modes(self) -> bool:
        is_named = "Dropout" in self.name or "Transformer" in self.name
        return is_named or bool(self["dropout"] or self["track_running_stats"])

    @property
    def in_place(self) -> bool:
        return bool(self["inplace"])


# The layer of a submodule that is None, where other modules of its owner's class have one.
ABSENT = Layer("None")


@changing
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
    # Likewise, the container of torch.nn that it is.
    container: str = ""
    # The first place of a module that stands in several. Only that one is written.
    original: Node | None = None
    # Its code assigns a tensor that may be a Parameter to a member that is none.
    may_be_given_parameters: bool = False
    # The trace put its code into an outer module's, since it has a layer in common with another.
    lost_its_code: bool = False
    # Its class's last parameters, if some modules have None for them. Those hold a stand-in here.
    optional: dict[str, Tensor] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def saved_class(self) -> str:
        return (self.module.class_name or "").rpartition(".")[2]

    @property
    def family(self) -> str:
        """The author's class, of which the file may hold a copy for each module."""
        return "" if self.torch_class or (self.layer and not self.methods) else self.source_class

    @property
    def source_class(self) -> str:
        is_named = self.saved_class not in UNNAMED
        return _MANGLING.sub("", self.module.class_name or "") if is_named else ""

    @property
    def is_from_fx(self) -> bool:
        return self.source_class.startswith("__torch__.torch.fx.graph_module.")

    @property
    def torch_class(self) -> str:
        """The class of torch.nn that the file says it is, whatever its code does."""
        found = _TORCH_CLASS.fullmatch(self.module.class_name or "")
        return found[1] if found and found[1] != "Module" else ""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.module.parameters, **self.module.buffers}

    @property
    def items(self) -> Mapping[str, object]:
        """What it holds as a container."""
        if self.container.startswith("Parameter"):
            return self.module.parameters
        return self.children if self.container else {}

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing, which is all that a trace keeps of a layer with no weights."""
        return not (self.tensors or self.attributes or self.methods or self.children or self.layer)

    @property
    def is_list(self) -> bool:
        """It holds nothing but children numbered from 0, and perhaps a `forward`."""
        bare = not (self.tensors or self.attributes or self.methods.keys() - {"forward"})
        return bool(self.children) and is_numbered(self.children) and bare

    def become(self, layer: Layer | None) -> None:
        """Take the layer's code and attributes in place of its own."""
        self.layer, self.methods, self.attributes, self.attribute_types = layer, {}, {}, {}

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def bottom_up(self) -> Iterator[Node]:
        for child in self.children.values():
            yield from child.bottom_up()
        yield self


class Plan:
    def __init__(self, program: Program, releases: Releases | None = None) -> None:
        self.program = program
        # The file gives each module its class and its own code, as from 1.5 on.
        self.states_boundaries = releases is not None and releases.first >= (1, 5)
        # Its arithmetic took operands of different dtypes, as from 1.3 on.
        self.promotes = releases is None or releases.last >= (1, 3)
        self.nodes: dict[ModulePath, Node] = {}
        # The methods of the script classes, by class.
        self.classes = {name: dict(found.methods) for name, found in program.classes.items()}
        # The free functions, and the names that they have in the generated file.
        self.library = dict(program.functions)
        self.function_names: dict[str, str] = {}
        # The globals of the generated file, which no variable may hide.
        self.reserved: frozenset[str] = frozenset()
        # By id, the methods that `settle` gave, which it need not look at again.
        self.settled: dict[int, Function] = {}
        # A pass may drop the last call that changes a shape in place, and none adds a first.
        self.may_change_shapes = True
        self._temporaries = itertools.count()
        first: dict[Module, Node] = {}
        for path, code in program.modules.items():
            attributes, methods = dict(code.module.attributes), dict(code.methods)
            kinds = dict(code.attribute_types)
            node = self.add(Node(path, code.module, attributes, kinds, methods, finals=code.finals))
            node.original = first.get(code.module)
            first.setdefault(code.module, node)
            node.hooks = (
                *(("register_forward_pre_hook", name) for name in code.pre_hooks),
                *(("register_forward_hook", name) for name in code.hooks),
            )
        self.root = self.nodes[()]
        self.rewrite_expressions(self._spell_out, tree.Self)
        members_set = self.members_set()
        # By name alone, since a module may be reached by several paths.
        self.assigned = {name for _, name in members_set}
        # Rolled loops will make it look like a script.
        self.came_as_trace = self.is_traced
        used = self.members_read() | members_set
        for node in self.nodes.values():
            for name in _BOOKKEEPING & node.attribute_types.keys():
                if (node.path, name) not in used:
                    node.attributes.pop(name, None)
                    del node.attribute_types[name]

    @property
    def has_torchs_packed_sequence(self) -> bool:
        """Whether torch's own class can stand for the file's copy of it."""
        kind = self.program.named_tuples.get(PACKED_SEQUENCE)
        fields = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
        return kind is not None and kind.names == fields

    @property
    def is_traced(self) -> bool:
        """Whether nothing shows that the code was scripted."""
        if self.assigned or any(node.finals for node in self.nodes.values()):
            return False
        return not any(walk.blocks(each) for function in self.functions() for each in function.body)

    def may_recover(self, node: Node, layer: Layer) -> bool:
        """Whether the module may become the layer, which follows `.train()` and `.eval()`.

        A mode that a later file has baked in must stay, unless it is eval mode in a traced layer:
        people call `.eval()` on what they load, and that must change no answer.
        """
        if not (self.states_boundaries and node.module.class_name and layer.has_modes):
            return True
        is_traced = bool(node.torch_class) and not node.finals
        return layer.training is None or (is_traced and not layer.training)

    def must_keep(self, node: Node, forward: Function) -> bool:
        """Whether the root keeps `forward`, as callers may pass its input by a name of its own."""
        names = [parameter.variable.name for parameter in forward.parameters]
        return self.states_boundaries and not node.path and names != ["input"]

    def owner(self, expr: tree.MethodCall | tree.GetAttr | tree.SetAttr) -> Node:
        return self.nodes[expr.owner.type.names]

    def callee(self, call: tree.MethodCall) -> Function | None:
        """None for the `forward` of a layer or a container."""
        if isinstance(call, tree.FunctionCall):
            return self.library[call.name]
        if call.owner.type.kind is not Kind.MODULE:
            return self.classes[call.owner.type.name].get(call.name)
        return self.owner(call).methods.get(call.name) if type(call) is tree.MethodCall else None

    def weight(self, expr: Expr | None) -> Tensor | None:
        """The parameter or buffer that `expr` reads, unless the code may assign another to it."""
        member = syntax.member_of(expr)
        if member is None or member[1] in self.assigned:
            return None
        return self.nodes[member[0]].tensors.get(member[1])

    def number(self, expr: Expr) -> object:
        """The value of a literal, or of a number that a trace wrapped in a tensor; else UNKNOWN."""
        if not isinstance(expr, tree.TensorConstant):
            return syntax.constant(expr)
        tensor = self.program.constants[expr.index]
        if tensor.shape or tensor.dtype not in _WRAPPED or tensor.storage.nbytes != 8:
            return syntax.UNKNOWN
        return struct.unpack(_WRAPPED[tensor.dtype], tensor.storage.read())[0]

    def adds_one(self, call: tree.Call) -> bool:
        return syntax.only_gives(call, "self", "other") and self.number(call["other"]) == 1

    def add(self, node: Node) -> Node:
        self.nodes[node.path] = node
        if node.path:
            self.nodes[node.path[:-1]].children[node.name] = node
        return node

    def temporary(self, kind: Type, hint: str = "_") -> Var:
        # No variable of the file has a name like this, and every variable is renamed in the end.
        return Var(f"{hint}.{next(self._temporaries)}", kind)

    def method_tables(self) -> list[dict[str, Function]]:
        return [node.methods for node in self.nodes.values()] + [
            *self.classes.values(),
            self.library,
        ]

    def functions(self) -> Iterable[Function]:
        """Each once. The modules of a class share the methods that name no module."""
        return {id(x): x for methods in self.method_tables() for x in methods.values()}.values()

    def expressions(self, of: Iterable[Function] | None = None) -> Iterator[Expr]:
        functions = self.functions() if of is None else of
        return itertools.chain.from_iterable(walk.all_expressions(x.body) for x in functions)

    def operations(self, of: Iterable[Function] | None = None) -> Iterator[Expr]:
        functions = self.functions() if of is None else of
        return itertools.chain.from_iterable(walk.all_operations(x.body) for x in functions)

    def change(self, change: Callable[[Function], Function]) -> None:
        done = {id(function): (function, change(function)) for function in self.functions()}
        for methods in filter(None, self.method_tables()):
            methods.update({name: done[id(function)][1] for name, function in methods.items()})

    def rewrite(self, change: Callable[[Block], Block]) -> None:
        self.change(lambda function: function.having(change(function.body)))

    def replace_statements(self, change: Callable[[Statement], Block | None]) -> None:
        self.rewrite(lambda block: syntax.replace_statements(block, change))

    def rewrite_expressions(self, change: walk.Rewrite, holding: type | None = None) -> None:
        self.rewrite(lambda block: walk.rewrite_block(block, change, holding))

    def methods_called(self, by: Iterable[Function] | None = None) -> set[tuple[object, str]]:
        """Each by the path of its module, and its name."""
        found = self.operations(by)
        return {(syntax.path_of(x.owner), x.name) for x in found if type(x) is tree.MethodCall}

    def setters(self) -> Iterator[tuple[Function, tree.SetAttr]]:
        """Each assignment to a member of a module, and the method that makes it."""
        for function in self.functions():
            for statement in walk.statements(function.body):
                if isinstance(statement, tree.SetAttr) and statement.owner.type.kind is Kind.MODULE:
                    yield function, statement

    def members_read(self) -> set[tuple[ModulePath, str]]:
        return self._at_every_place(set(filter(None, map(syntax.member_of, self.operations()))))

    def members_set(self) -> set[tuple[ModulePath, str]]:
        return self._at_every_place({(x.owner.type.names, x.name) for _, x in self.setters()})

    def _at_every_place(self, members: set[tuple[ModulePath, str]]) -> set[tuple[ModulePath, str]]:
        """The members under all the paths of their modules."""
        pairs = [(x.path, x.original.path) for x in self.nodes.values() if x.original]
        for path, other in (*pairs, *(pair[::-1] for pair in pairs)):
            members |= {(other, name) for owner, name in members if owner == path}
        return members

    def places_agree(self) -> bool:
        """Whether each shared module has been given the same form at all its places."""

        def form(node: Node) -> object:
            methods = {
                name: (method.returns, *(x.variable.type for x in method.parameters))
                for name, method in node.methods.items()
            }
            return node.layer, node.container, methods, *node.attributes, *node.children

        return all(form(x) == form(x.original) for x in self.nodes.values() if x.original)

    def _spell_out(self, expr: Expr) -> Expr:
        """Name each module by its path, and an RNN's list of its own weights by those."""
        if type(expr) is not tree.Self and expr.type.kind is Kind.MODULE:
            return tree.Self(expr.type)
        member = syntax.member_of(expr)
        if member is None or member[1] != "_flat_weights":
            return expr
        node = self.nodes[member[0]]
        weights = node.attributes.get(member[1])
        if weights is None or not isinstance(weights.value, list) or not expr.type.args:
            return expr
        names = {tensor.view: name for name, tensor in node.tensors.items()}
        found = [names.get(x.view) if isinstance(x, Tensor) else None for x in weights.value]
        owner, item = syntax.module(node.path), expr.type.args[0]
        items = tuple(tree.GetAttr(owner, name, item) for name in found if name is not None)
        return tree.MakeList(items, expr.type) if items and len(items) == len(found) else expr


def is_numbered(names: Iterable[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(names))
