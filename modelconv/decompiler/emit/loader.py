"""The function `load`, which fills the model in and sets what the file recorded about it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from modelconv.decompiler.emit.data import UNTYPED, Data
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.plan import Node, Plan, view_of
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal
from modelconv.decompiler.spelling.source import INDENT, Code, lines
from modelconv.model import DIFFERENTIABLE_DTYPES, Storage, Tensor, Value, tensors_in

WEIGHTS = "weights.pt"
_MODEL = source.raw("model")

READ = """\
def read(name: str, device: str | torch.device | None = "cpu"):
    path = Path(__file__).with_name(name)
    return torch.load(path, map_location=device, weights_only=True)"""
# torch builds a sparse tensor on the default device, which is "meta" while the model is made.
READ_SPARSE = READ.replace("    return", '    with torch.device("cpu"):\n        return')


class Loader:
    def __init__(self, plan: Plan, names: Names, data: Data) -> None:
        self._plan = plan
        self._names = names
        self._data = data
        # The first entry of the state_dict that is each view, and that lies in each storage.
        self._views: dict[object, tuple[Node, str]] = {}
        self._storages: dict[tuple[Storage, object, str], tuple[Node, str]] = {}
        for node in plan.nodes.values():
            for name, tensor in node.tensors.items():
                self._views.setdefault(view_of(tensor), (node, name))
                self._storages.setdefault(_memory_of(tensor), (node, name))

    def function(self, class_name: str) -> str:
        device = self._data.device
        annotation = "str | torch.device" if device else "str | torch.device | None"
        parameter = source.join(f"device: {annotation} = ", literal(device))
        weights = f'read("{WEIGHTS}", device)'
        is_ordinary = not any(
            self._names.members[node].needs_table(name)
            for node in self._plan.nodes.values()
            for name in (*node.tensors, *node.children)
        )
        body = [
            '"""The model with its weights, in the mode that it was saved in."""',
            'with torch.device("meta"):  # skips making weights that are replaced at once',
            f"{INDENT}model = {class_name}()",
            f"model.load_state_dict({weights}, assign=True)"
            if is_ordinary
            else f"assign_weights(model, {weights})",
        ]
        if self._holds_other_tensors():
            move = "model.to(device)"
            body += [move] if device else ["if device is not None:", INDENT + move]
        text = [
            *lines(0, "def ", source.call("load", parameter), f" -> {class_name}:"),
            *(INDENT + line for line in body),
            *self.ties(1, _MODEL),
            *self._shared_values(),
            *self._frozen(self._plan.root),
            *self._modes(),
        ]
        if text[-1] == f"{INDENT}model.eval()":
            return "\n".join([*text[:-1], f"{INDENT}return model.eval()"])
        return "\n".join([*text, f"{INDENT}return model"])

    def _holds_other_tensors(self) -> bool:
        attributes = (a for node in self._plan.nodes.values() for a in node.attributes.values())
        return bool(self._data.constants) or any(any(tensors_in(a.value)) for a in attributes)

    def _module(self, node: Node, root: Code = _MODEL) -> Code:
        return self._names.module(self._plan.root, root, node.path)

    def _tensor(self, node: Node, name: str, root: Code = _MODEL) -> Code:
        return self._names.members[node].get(self._module(node, root), name)

    def ties(self, depth: int, root: Code) -> list[str]:
        """Make one Parameter of those that are the same view."""
        first: dict[object, tuple[Node, str]] = {}
        text = []
        for node in self._plan.nodes.values():
            for name, tensor in node.module.parameters.items():
                original = first.setdefault((view_of(tensor), tensor.requires_grad), (node, name))
                if original != (node, name) and tensor.numel:
                    target = self._tensor(node, name, root)
                    text += source.assignment(depth, target, self._tensor(*original, root))
        return text

    def _shared_values(self) -> Iterator[str]:
        """Point attributes and constants at the memory that they shared in the file."""
        holders: dict[int, Code] = {}
        for node in self._plan.nodes.values():
            members, owner = self._names.members[node], self._module(node)
            for name, attribute in node.attributes.items():
                if any(map(self._in_weights, tensors_in(attribute.value))):
                    kind = node.attribute_types.get(name, UNTYPED)
                    whole = partial(self._shared_part, node, name)
                    value = self._data.structure(attribute.value, kind, whole)
                    yield from source.assignment(1, members.get(owner, name), value)
            for index, constant in self._data.constants.get(node, {}).items():
                target = source.attribute(owner, members.constant(index))
                shared = self._in_weights(self._data.constant_value(constant))
                if shared := shared or holders.get(index):
                    yield from source.assignment(1, target, shared)
                holders.setdefault(index, target)

    def _shared_part(self, node: Node, name: str, part: Value) -> Code | None:
        if isinstance(part, Tensor):
            return self._in_weights(part) or self._data.stored(
                node, name, part, source.raw("device")
            )
        return None

    def _in_weights(self, tensor: Tensor) -> Code | None:
        if not tensor.numel or (holder := self._storages.get(_memory_of(tensor))) is None:
            return None
        if same := self._views.get(view_of(tensor)):
            return source.method(self._tensor(*same), "detach")
        layout = map(literal, (tensor.shape, tensor.strides, tensor.offset))
        return source.method(source.method(self._tensor(*holder), "detach"), "as_strided", *layout)

    def _frozen(self, node: Node) -> Iterator[str]:
        def flags(module: Node) -> dict[str, bool]:
            found = module.module.parameters.items()
            return {name: t.requires_grad for name, t in found if t.dtype in DIFFERENTIABLE_DTYPES}

        def freeze(code: Code) -> list[str]:
            return lines(1, "", source.method(code, "requires_grad_", literal(False)))

        below = {flag for inner in node.walk() for flag in flags(inner).values()}
        if below == {False}:
            yield from freeze(self._module(node))
        elif False in below:
            for name in (name for name, flag in flags(node).items() if not flag):
                yield from freeze(self._tensor(node, name))
            for child in node.children.values():
                yield from self._frozen(child)

    def _modes(self) -> Iterator[str]:
        """A mode that changes no answer follows the others, so that few need to be set."""
        needed: dict[Node, bool] = {}
        for node in self._plan.nodes.values():
            recorded = node.module.training is not False
            if node.layer is not None and node.layer.training is not None:
                needed[node] = node.layer.training
            elif (node.path, "training") in self._plan.members_read() or _follows_mode(node):
                needed[node] = recorded

        def visit(node: Node, inherited: bool) -> Iterator[str]:
            below = {needed[inner] for inner in node.walk() if inner in needed}
            mode = needed.get(node, below.pop() if len(below) == 1 else inherited)
            if node is self._plan.root and not needed:
                mode = bool(node.module.training)
            if mode != inherited:
                yield from lines(
                    1, "", source.method(self._module(node), "train" if mode else "eval")
                )
            for child in node.children.values():
                yield from visit(child, mode)

        return visit(self._plan.root, True)


def _follows_mode(node: Node) -> bool:
    return node.layer is not None and node.layer.has_modes


def _memory_of(tensor: Tensor) -> tuple[Storage, object, str]:
    return tensor.storage, tensor.dtype, tensor.device
