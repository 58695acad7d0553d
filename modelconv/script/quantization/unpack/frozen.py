"""Gives the weights of a frozen or mobile model back to layers.

Freezing turns weights into constants of one long method, and optimizing for mobile packs them. Each
call that takes them as a layer would gets a submodule, and the code is restated to read from that.
"""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeGuard

from modelconv import limits
from modelconv.errors import ModelConvError
from modelconv.model import (
    FLOATING_DTYPES,
    Attribute,
    DType,
    EnumValue,
    Instance,
    Model,
    Module,
    Tensor,
    Value,
    parts,
    tensors_in,
    type_of,
)
from modelconv.script.frontend.archive import Archive
from modelconv.script.frontend.parser import dotted
from modelconv.script.quantization.unpack import mobile
from modelconv.script.quantization.unpack.layers import CELLS, PACKED, cell_suffix, holding
from modelconv.script.quantization.unpack.saved_code import Method, expression, member, operator
from modelconv.tensors.prepacked import Packed, is_packed
from modelconv.text import printable

# An operator, the name of its layer, and the member that each operand is; `-` is none.
_LAYERS = (
    (r"_?convolution|_convolution_mode|conv(_transpose)?[123]d", "conv", "- weight bias"),
    (r"linear", "linear", "- weight bias"),
    (r"addmm", "linear", "bias - weight"),
    (r"batch_norm", "bn", "- weight bias running_mean running_var"),
    (r"instance_norm", "norm", "- weight bias running_mean running_var"),
    (r"(layer|group|rms)_norm", "norm", "- - weight bias"),
    (r"embedding(_bag)?", "embedding", "weight"),
    (r"prelu", "prelu", "- weight"),
    (r"(lstm|gru|rnn_tanh|rnn_relu)_cell", "cell", "- - weight_ih weight_hh bias_ih bias_hh"),
)
_RECURRENT = re.compile(r"(?:quantized_)?(lstm|gru|rnn)(?:_tanh|_relu)?")
_STATISTICS = ("running_mean", "running_var")
# Freezing names a variable after the member that it held.
_OLD_NAME = re.compile(r"(?a)self_([^\W_]\w{0,99}?)(_+(flat_weights|weight|bias|packed_\w+)\d*)?")
_IGNORED = (
    "its code assigns to the field {} of a frozen object. That had no effect once torch had loaded"
    " the file, and has none here"
)


def is_frozen(model: Model) -> bool:
    """Whether it lacks `training` or has weights inside a constant, which only freezing does."""
    held = parts(list(model.other_constants.values()))
    return model.root.training is None or any(isinstance(x, Tensor | Instance) for x, _ in held)


def thawed(model: Model, archive: Archive) -> Model:
    thaw, libraries = _Thaw(model), dict(model.libraries)
    methods: list[Method] = []
    with suppress(ModelConvError):  # the weights convert even if the code is broken
        methods = list(map(Method, archive.methods(model.root).values()))
    for method in methods:
        thaw.find_layers(method)
    thaw.house_the_rest(methods)
    for method in methods:
        thaw.restate(method)
    if methods:
        qualifier = (model.root.class_name or "").rpartition(".")[0]
        tree = archive.record(libraries[qualifier]).tree
        libraries[qualifier] = replace(libraries[qualifier], restated=tree)
    return thaw.finished(replace(model, libraries=libraries))


class _Thaw:
    def __init__(self, model: Model) -> None:
        root = self._root = model.root
        self._constants: dict[int, Value] = {**model.constants, **model.other_constants}
        self._layers: dict[str, Module] = {}
        self._parameters: dict[str, Tensor] = {}
        self._attributes: dict[str, Attribute] = {}
        self._warnings: dict[str, None] = {}
        self._weights: dict[Hashable, Tensor] = {}
        self._taken = {*root.parameters, *root.buffers, *root.attributes, *root.submodules}
        self._taken |= {"forward", "training"}
        self._counts: Counter[str] = Counter()
        self._known: dict[Hashable, str] = {}
        # The code that reads each tensor or packed object from now on.
        self.homes: dict[Tensor | Packed, str] = {}
        self._restated: dict[ast.AST, ast.expr] = {}
        self._house_objects()

    def _house_objects(self) -> None:
        """Constants with script objects become attributes of the root, as code may change them."""
        self._objects: dict[int, str] = {}
        for index, value in list(self._constants.items()):
            found = [x for x, _ in parts(value) if isinstance(x, Instance | EnumValue)]
            if found and not any(map(is_packed, found)):
                name = self._objects[index] = self._name("", "constant")
                self._attributes[name] = Attribute(type_of(value), self._constants.pop(index))

    def _saved(self, method: Method, node: ast.expr) -> Value:
        """The constant or packed attribute that `node` names, or a list of those."""
        node = method.value(node)
        if isinstance(node, ast.List):
            return [self._saved(method, x) for x in node.elts if not isinstance(x, ast.List)]
        if (index := _constant_index(node)) is not None:
            return self._constants.get(index)
        attribute = self._root.attributes.get(member(node))
        return attribute.value if attribute and is_packed(attribute.value) else None

    def find_layers(self, method: Method) -> None:
        for call in method.calls():
            if not (name := operator(call)):
                continue
            values = [self._saved(method, operand) for operand in call.args]
            weights = (x for x, y in zip(call.args, values, strict=True) if any(tensors_in(y)))
            hint = next(filter(None, map(_old_name, weights)), "")
            if found := _RECURRENT.fullmatch(name):
                self._recurrent(call, values, hint, found[1])
            for pattern, kind, roles in _LAYERS:
                if re.fullmatch(pattern, name):
                    self._plain(call, values, hint, kind, roles.split())
            for value in filter(is_packed, values):
                self._packed(_one_dimensional(value) if "1d" in name else value, hint, value)
            if name.startswith("prepacked::") and name.endswith("_run") and len(values) == 2:
                if is_packed(values[1]) and values[1].packing.limits:
                    mobile.restate(call, self.homes[values[1]], values[1])
                else:
                    mobile.restate_unfolded(call, method)

    def _plain(
        self, call: ast.Call, values: list[Value], hint: str, kind: str, roles: list[str]
    ) -> None:
        places = {
            role: at
            for at, (role, value) in enumerate(zip(roles, values, strict=False))
            if role != "-" and _is_weight(value)
        }
        tensors = {role: x for role, at in places.items() for x in tensors_in(values[at])}
        if not tensors or ("weight" not in tensors and kind in ("conv", "linear")):
            return
        members = dict(tensors)
        if is_transposed := roles[0] == "bias":
            weight = tensors["weight"]
            members["weight"] = replace(
                weight, shape=weight.shape[::-1], strides=weight.strides[::-1]
            )
        name = self._layer((operator(call), *tensors.items()), hint, kind, members)
        for role, at in places.items():
            home = f"torch.t(self.{name}.weight)" if is_transposed and at else f"self.{name}.{role}"
            self.homes.setdefault(tensors[role], home)
            self._restated[call.args[at]] = expression(home)

    def _recurrent(self, call: ast.Call, values: list[Value], hint: str, kind: str) -> None:
        at = next((at for at in (2, 3) if at < len(values) and _is_weight_list(values[at])), 0)
        settings = [getattr(node, "value", None) for node in call.args[at + 1 : at + 6]]
        items = values[at]
        if not at or not isinstance(items, list) or len(settings) < 5:
            return
        has_biases, layers, _, _, both = settings
        if cells := list(filter(is_packed, items)):
            if cells[0] not in self.homes:
                name = self._name(hint, kind)
                found: dict[tuple[str, ...], Packed]
                found = {(f"{CELLS}{index}",): cell for index, cell in enumerate(cells)}
                self._layers[name] = holding(Module(), found, both is True)
                self.homes.update((cell, f"self.{name}.{x}") for (x,), cell in found.items())
            return
        roles = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if has_biases else 2]
        count, rest = divmod(len(items), len(roles))
        if rest or not isinstance(layers, int) or count != layers * (2 if both else 1):
            return
        names = [role + cell_suffix(x, bool(both)) for x in range(count) for role in roles]
        tensors = dict(zip(names, tensors_in(items), strict=True))
        name = self._layer(tuple(tensors.values()), hint, kind, tensors)
        for role, tensor in tensors.items():
            self.homes.setdefault(tensor, f"self.{name}.{role}")
        listed = ", ".join(f"self.{name}.{role}" for role in names)
        self._restated[call.args[at]] = expression(f"[{listed}]")

    def _packed(self, packed: Packed, hint: str, saved: Packed) -> None:
        if saved in self.homes:
            return
        if packed.packing.limits:
            self.homes[saved] = f"self.{self._layer(saved, hint, packed.class_name, packed.fields)}"
        else:
            name = self._name(hint, packed.class_name)
            self._layers[name] = holding(Module(), {(PACKED,): packed})
            self.homes[saved] = f"self.{name}.{PACKED}"

    def _layer(self, key: Hashable, hint: str, kind: str, tensors: Mapping[str, Tensor]) -> str:
        """The name of the layer with these tensors, which calls with one `key` share."""
        if key not in self._known:
            name = self._known[key] = self._name(hint, kind)
            buffers = {x: self._own(tensors[x], False) for x in _STATISTICS if x in tensors}
            if buffers:
                device = tensors[next(iter(buffers))].device
                buffers["num_batches_tracked"] = Tensor.of([0], DType.int64, (), device)
            parameters = {x: self._own(y, True) for x, y in tensors.items() if x not in buffers}
            ordered = dict(sorted(parameters.items(), key=lambda item: item[0] == "bias"))
            self._layers[name] = Module(ordered, buffers)
        return self._known[key]

    def _own(self, tensor: Tensor, trains: bool) -> Tensor:
        """The tensor as a layer's member. A matrix stays shared, and a vector gets its own memory.

        Freezing merges equal vectors, such as the weight and the variance of an untrained norm.
        """
        storage = replace(tensor.storage) if len(tensor.shape) == 1 else tensor.storage
        own = replace(tensor, storage=storage, requires_grad=trains)
        return self._weights.setdefault((own.view, trains), own)

    def _name(self, hint: str, kind: str) -> str:
        limits.require(len(self._layers), limits.MAX_MODULES, "the number of modules")
        name = hint if hint.isidentifier() and not keyword.iskeyword(hint) else ""
        while not name or name in self._taken:
            self._counts[kind] += 1
            name = f"{kind}{self._counts[kind]}"
        self._taken.add(name)
        return name

    def house_the_rest(self, methods: list[Method]) -> None:
        """Weights that no layer has taken become parameters of the root."""
        hints: dict[int, str] = {}
        for method in methods:
            for node in ast.walk(method.definition):
                if isinstance(node, ast.Name) and (hint := _old_name(node)):
                    hints[id(self._saved(method, node))] = hint
        written = {id(x) for method in methods for x in self._written(method)}
        packed = [x.value for x in self._root.attributes.values() if is_packed(x.value)]
        for value in _leaves([*self._constants.values(), *packed]):
            if is_packed(value):
                self._packed(value, hints.get(id(value), ""), value)
            elif _is_weight(value) and value not in self.homes:
                name = self._name(hints.get(id(value), ""), "weight")
                self._parameters[name] = replace(value, requires_grad=id(value) not in written)
                self.homes[value] = f"self.{name}"

    def _written(self, method: Method) -> Iterator[Tensor]:
        """The constants that an in-place operator may write to, which autograd would refuse."""
        for call in method.calls():
            if re.fullmatch(r"\w*[^_]_", operator(call)) and call.args:
                yield from tensors_in(self._saved(method, method.viewed(call.args[0])))

    def restate(self, method: Method) -> None:
        def restated(node: ast.expr) -> ast.expr | None:
            if (index := _constant_index(node)) in self._objects:
                return expression(f"self.{self._objects[index]}")
            is_read = isinstance(node, ast.Attribute | ast.Call)
            home = self._home(self._saved(method, node)) if is_read else None
            return self._restated.get(node) or (expression(home) if home else None)

        for node in ast.walk(method.definition):
            match node:
                case ast.Assign([ast.Attribute(owner, field)]) if (
                    _constant_index(owner) in self._objects
                ):
                    self._warnings[_IGNORED.format(printable(field))] = None
                    node.targets = [ast.copy_location(ast.Name("_", ast.Store()), node)]
        _Restater(restated).generic_visit(method.definition)

    def _home(self, value: Value) -> str | None:
        if not isinstance(value, list | tuple) or not value:
            return self.homes.get(value) if isinstance(value, Tensor | Packed) else None
        homes = list(map(self._home, value))
        brackets = "[{}]" if isinstance(value, list) else "({})"
        return None if None in homes else brackets.format("".join(f"{x}, " for x in homes))

    def finished(self, model: Model) -> Model:
        kept = {x: y for x, y in self._root.attributes.items() if not is_packed(y.value)}
        root = replace(
            self._root,
            parameters={**self._root.parameters, **self._parameters},
            attributes=kept | self._attributes,
            submodules={**self._root.submodules, **self._layers},
        )
        others = {
            index: value
            for index, value in model.other_constants.items()
            if not any(is_packed(part) for part, _ in parts(value))
        }
        warnings = (*model.warnings, *self._warnings)
        made = frozenset({*self._layers, *self._parameters})
        return replace(model, root=root, other_constants=others, thawed=made, warnings=warnings)


def _constant_index(node: ast.expr) -> int | None:
    found = re.fullmatch(r"CONSTANTS\.c([0-9]{1,12})", ".".join(dotted(node) or ()))
    return int(found[1]) if found else None


def _leaves(values: list[Value]) -> Iterator[Tensor | Packed]:
    """The packed objects among the values, and the tensors outside them."""
    found = [part for part, _ in parts(values)]
    inside = {x for part in found if is_packed(part) for x in part.fields.values()}
    return (x for x in found if isinstance(x, Tensor | Packed) and x not in inside)


def _old_name(node: ast.expr) -> str:
    found = _OLD_NAME.fullmatch(node.id) if isinstance(node, ast.Name) else None
    return found[1] if found else ""


def _is_weight(value: Value) -> TypeGuard[Tensor]:
    """Whether it is a float tensor with dimensions. One without is a number that was traced."""
    if not isinstance(value, Tensor) or value.sparse:
        return False
    return value.dtype in FLOATING_DTYPES and bool(value.shape) and value.numel > 0


def _is_weight_list(value: Value) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if all(is_packed(x) and x.class_name == "cell" for x in value):
        return True
    return all(map(_is_weight, value)) and len(next(tensors_in(value)).shape) == 2


def _one_dimensional(packed: Packed) -> Packed:
    """Drop the axis of size 1 that packing gave the weight of a 1-d convolution."""
    weight = packed.fields.get("weight")
    if not weight or weight.shape[2:-1] != (1,):
        return packed
    shape, strides = ((*sizes[:2], sizes[3]) for sizes in (weight.shape, weight.strides))
    flat = replace(weight, shape=shape, strides=strides)
    return replace(packed, fields={**packed.fields, "weight": flat})


class _Restater(ast.NodeTransformer):
    def __init__(self, restated: Callable[[ast.expr], ast.expr | None]) -> None:
        self._restated = restated

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.expr) or (new := self._restated(node)) is None:
            return self.generic_visit(node)
        for part in ast.walk(new):  # messages give the line of the saved code
            ast.copy_location(part, node)
        return new
