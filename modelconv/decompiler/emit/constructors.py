"""The `__init__` of a module's class."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial

from modelconv.decompiler import syntax
from modelconv.decompiler.emit.data import UNTYPED, Data
from modelconv.decompiler.emit.expressions import SELF, Expressions
from modelconv.decompiler.identifiers import identifier, is_identifier
from modelconv.decompiler.plan import Layer, Node, Setting, is_numbered, option
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal, string
from modelconv.decompiler.spelling.source import INDENT, Code, lines
from modelconv.frozen import frozen
from modelconv.model import DIFFERENTIABLE_DTYPES, DType, Tensor
from modelconv.script.ir import walk
from modelconv.script.ir.tree import TensorConstant
from modelconv.script.ir.types import Kind, Type, required

# How to write a setting, which may have become an argument of the class; None leaves it out.
Fill = Callable[[Setting], Code | None]
# The target, the name and the value of an attribute that is a literal.
_Plain = tuple[Code, str, object]
_UNREAD = "# For reference; the code does not read these."


@frozen
class Weight:
    """A parameter, as it is until the weights are loaded."""

    name: str
    tensor: Tensor
    by_axis: bool = False
    depth = 0

    def code(self, fill: Fill) -> Code:
        trains = self.tensor.dtype in DIFFERENTIABLE_DTYPES
        frozen = [] if trains else [source.raw("requires_grad=False")]
        return source.call(
            "nn.Parameter", _empty(self.name, self.tensor, fill, self.by_axis), *frozen
        )


@frozen
class Construction:
    """A call of a class."""

    name: str
    settings: tuple[Setting, ...] = ()
    # What a container holds, and under which names unless they are its numbers.
    items: tuple[Construction | Weight, ...] = ()
    keys: tuple[str, ...] = ()

    @property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self.items), default=0)

    def arguments(self, fill: Fill) -> list[Code]:
        items = [item.code(fill) for item in self.items]
        if self.keys:
            return [self._keyed(items)]
        if len(items) > 2 and len({item.text for item in items}) == 1:
            repeated = source.comprehension(items[0], source.raw(f"for _ in range({len(items)})"))
            return [repeated if self.name.endswith("List") else source.starred(repeated)]
        if items and self.name.endswith("List"):
            return [source.list_of(items, one_per_line=len(items) > 2)]
        codes = [(setting, _argument(setting, fill)) for setting in self.settings]
        given = [source.keyword(s.name, code) if s.by_name else code for s, code in codes if code]
        return items + given

    def _keyed(self, items: list[Code]) -> Code:
        pairs = list(zip(self.keys, items, strict=True))
        if self.name != "nn.ModuleDict" and all(map(is_identifier, self.keys)):
            given = (source.keyword(key, item) for key, item in pairs)
            return source.call("OrderedDict", *given, one_per_line=len(pairs) > 2)
        table = source.dict_of((string(key), item) for key, item in pairs)
        return table if self.name == "nn.ModuleDict" else source.call("OrderedDict", table)

    def code(self, fill: Fill, callee: str | None = None) -> Code:
        if self == NOTHING:
            return literal(None)
        spread = self.name == "nn.Sequential" and len(self.items) > 2 and not self.keys
        return source.call(callee or self.name, *self.arguments(fill), one_per_line=spread)


NOTHING = Construction("None")


def _argument(setting: Setting, fill: Fill) -> Code | None:
    if isinstance(layer := setting.value, Layer):
        return Construction(f"nn.{layer.name}", layer.settings).code(fill)
    return setting.value.code(fill) if isinstance(setting.value, Construction) else fill(setting)


def container(node: Node, children: dict[str, Construction]) -> Construction:
    items: Iterable[Construction | Weight] = children.values()
    if node.container.startswith("Parameter"):
        items = (Weight(name, tensor) for name, tensor in node.module.parameters.items())
    has_keys = node.container.endswith("Dict") or not is_numbered(node.items)
    return Construction(f"nn.{node.container}", (), tuple(items), tuple(node.items) * has_keys)


def as_given(setting: Setting) -> Code | None:
    return None if setting.value == setting.default else spelled(setting.value)


def spelled(value: object) -> Code:
    return value.code(as_given) if isinstance(value, Construction) else literal(value)


class Constructor:
    """The statements of one `__init__`. `base` says what the class derives from."""

    def __init__(
        self, node: Node, base: Construction, children: dict[str, Construction], data: Data
    ) -> None:
        self.base = base
        self.bases = base.name
        if data.sharing.is_stateful(node):
            self.bases = "Stateful" if base.name == "nn.Module" else f"Stateful, {base.name}"
        self._node = node
        # The children that are arguments as a whole.
        self.passed: Container[str] = ()
        self.children = {} if base.items or node.layer else children
        self._members = data.names.members[node]
        self._data = data
        # The settings of the root, which its `__init__` takes.
        self.parameters: list[Code] = []
        printer = Expressions(data, node)
        read = [x for x in node.attributes if x in data.names_used and x not in node.optional]
        unread = [x for x in node.attributes if x not in read and x not in node.optional]
        # Lines, and the attributes that may become arguments.
        self._values = [*self._attributes(read), *self._constants(data), *self._hooks()]
        idle = [*self._attributes(unread), *self._finals(printer)]
        self._values += [INDENT * 2 + _UNREAD] * bool(idle and node.methods) + idle

    def body(self, fill: Fill) -> list[str]:
        text = lines(2, "", self.base.code(fill, "super().__init__"))
        module, by_axis = self._node.module, partial(self._data.has_one_rank, self._node)
        if self._node.layer is None and not self._node.container.startswith("Parameter"):
            for name, tensor in {**module.parameters, **self._node.optional}.items():
                code = Weight(name, tensor, by_axis(name)).code(fill)
                if name in self._node.optional:
                    is_there = _filled(fill, name, name in module.parameters)
                    code = source.conditional(code, is_there, literal(None))
                text += _unset(self._register("register_parameter", name, code))
            for name, tensor in module.buffers.items():
                code = _empty(name, tensor, fill, by_axis(name))
                text += _unset(self._register("register_buffer", name, code))
        for name, child in self.children.items():
            code = _filled(fill, name, child) if name in self.passed else child.code(fill)
            text += self._register("add_module", name, code)
        if self._data.has_file(self._node):
            file = _filled(fill, "file", self._data.file_of[self._node])
            text += lines(2, "constants = ", self._data.reading(file))
        for value in self._values:
            text += (
                [value]
                if isinstance(value, str)
                else source.assignment(2, value[0], _filled(fill, *value[1:]))
            )
        return text

    def _register(self, method: str, name: str, value: Code) -> list[str]:
        plain = is_identifier(name) and method != "register_buffer"
        if plain or self._members.needs_table(name):
            return source.assignment(2, self._members.get(SELF, name), value)
        return lines(2, "", source.method(SELF, method, string(name), value))

    def _attributes(self, names: list[str]) -> Iterator[str | _Plain]:
        for name in names:
            data, attribute = self._data, self._node.attributes[name]
            kind = self._node.attribute_types.get(name, UNTYPED)
            is_shared = data.sharing.is_involved(attribute.value)  # so the root will set it
            value = (
                literal(None) if is_shared else data.value(self._node, name, attribute.value, kind)
            )
            if isinstance(attribute.value, Tensor) or required(kind).kind is Kind.TENSOR:
                yield from _loose_buffer(self._members.attributes[name], value)
            elif data.is_literal(attribute.value, kind) and not (
                is_shared or data.is_stored(self._node, name, attribute.value)
            ):
                target = self._members.get(SELF, name)
                if self._is_setting(name, kind):
                    annotated = f"{name}: {data.names.annotation(kind)} = "
                    self.parameters.append(source.join(annotated, value))
                    yield from source.assignment(2, target, source.raw(name))
                else:
                    yield target, name, attribute.value
            else:
                yield from source.assignment(2, self._members.get(SELF, name), value)

    def _is_setting(self, name: str, kind: Type) -> bool:
        """Whether the root can take it. A submodule or a weight may suit only the saved value."""
        node, data = self._node, self._data
        if node.path or node.children or node.tensors or kind.holds(Kind.LIST, Kind.DICT, Kind.ANY):
            return False
        is_taken = name in data.names.globals or name in ("constants", "shared") or name[:1] == "_"
        is_read = name in data.names_used and name not in data.plan.assigned
        return is_read and is_identifier(name) and not is_taken

    def _finals(self, printer: Expressions) -> Iterator[str | _Plain]:
        for name, value in self._node.finals.items() if self._node.layer is None else ():
            is_plain = not any(isinstance(x, TensorConstant) for x in walk.subexpressions(value))
            if not (is_plain and self._members.can_hold(name)):
                continue
            known = syntax.constant(value)
            if known is not syntax.UNKNOWN and literal(known) == printer.expr(value):
                yield source.attribute(SELF, name), name, known
            else:
                yield from lines(2, f"self.{name} = ", printer.expr(value))

    def _hooks(self) -> Iterator[str]:
        for register, name in self._node.hooks:
            yield f"{INDENT * 2}self.{register}(type(self).{self._members.methods[name]})"

    def _constants(self, data: Data) -> Iterator[str]:
        for index, constant in data.constants.get(self._node, {}).items():
            name = self._members.constant(index)
            value = data.value(self._node, name, data.constant_value(constant))
            if constant.follows_module:
                yield from _loose_buffer(name, value)
            else:
                yield from lines(2, f"self.{name} = ", value)


def _unset(text: list[str]) -> list[str]:
    return [*text[:-1], text[-1] + "  # unset until `load`"]


def _filled(fill: Fill, name: str, value: object) -> Code:
    code = fill(option(identifier(name.lstrip("_"), "member"), value))
    assert code is not None
    return code


def _loose_buffer(name: str, value: Code) -> list[str]:
    """Register a buffer that follows `.to()` and stays out of the state_dict."""
    arguments = (string(name), value, source.raw("persistent=False"))
    return lines(2, "", source.method(SELF, "register_buffer", *arguments))


def _empty(name: str, tensor: Tensor, fill: Fill, by_axis: bool) -> Code:
    """With `by_axis`, each size may be an argument, where otherwise the whole shape is one."""
    name = identifier(name, "tensor")
    if by_axis and tensor.shape:
        words = (
            ("rows", "columns") if len(tensor.shape) == 2 else (f"{name}_size",) * len(tensor.shape)
        )
        arguments = [x for x in map(fill, map(Setting, words, tensor.shape)) if x]
    else:
        shape = fill(Setting(f"{name}_shape", tensor.shape))
        assert shape is not None
        match shape.parts:
            case [source.Bracket(items=sizes)] if sizes:
                arguments = list(sizes)
            case _:
                arguments = [shape]
    # The real tensor replaces this one, and making a quantized one draws a warning.
    if tensor.dtype is not DType.float32 and tensor.quantization is None:
        arguments.append(source.keyword("dtype", literal(tensor.dtype)))
    return source.call("torch.empty", *arguments)
