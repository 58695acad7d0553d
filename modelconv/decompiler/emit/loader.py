"""The function `load`, which fills the model in and sets what the file recorded about it."""

from __future__ import annotations

from collections.abc import Iterator

from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.ties import Ties
from modelconv.decompiler.plan import Node
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal
from modelconv.decompiler.spelling.source import INDENT, Code, lines
from modelconv.model import DIFFERENTIABLE_DTYPES, tensors_in

WEIGHTS = "weights.pt"
_MODEL = source.raw("model")

READ = """\
def read(name: str, device: str | torch.device | None = "cpu"):
    path = Path(__file__).with_name(name)
    return torch.load(path, map_location=device, weights_only=True)"""
# torch builds a sparse tensor on the default device, which is "meta" while the model is made.
READ_SPARSE = READ.replace("    return", '    with torch.device("cpu"):\n        return')


class Loader:
    def __init__(self, data: Data) -> None:
        self._data, self._plan, self._names = data, data.plan, data.names

    def functions(self, class_name: str) -> list[str]:
        """`load`, and before it `read` if there is anything to read."""
        device = self._data.device
        annotation = "str | torch.device" if device else "str | torch.device | None"
        parameter = source.join(f"device: {annotation} = ", literal(device))
        has_weights = any(node.tensors for node in self._plan.nodes.values())
        moving = []
        if self._holds_other_tensors() or not has_weights:
            move = "model.to(device)"
            moving = [move] if device else ["if device is not None:", INDENT + move]
        making = self._with_weights(class_name) if has_weights else [f"model = {class_name}()"]
        subject = "The model with its weights" if has_weights else "The model"
        frozen = list(self._frozen(self._plan.root))
        ties = Ties(self._data, is_loaded=True)
        body = [
            *(INDENT + line for line in making),
            *ties.members(),
            *(INDENT + line for line in moving),
            *ties.constants(),
            *[f"{INDENT}# Only what trained in the file will train."] * bool(frozen),
            *frozen,
            *self._modes(),
        ]
        text = [
            *lines(0, "def ", source.call("load", parameter), f" -> {class_name}:"),
            f'{INDENT}"""{subject}, in the mode that it was saved in."""',
            *_returning(body),
        ]
        read = READ_SPARSE if any(x.sparse for x in tensors_in(self._data.files)) else READ
        return [read] * (has_weights or bool(self._data.files)) + ["\n".join(text)]

    def _with_weights(self, class_name: str) -> list[str]:
        weights = f'read("{WEIGHTS}", device)'
        is_ordinary = not any(
            self._names.members[node].needs_table(name)
            for node in self._plan.nodes.values()
            for name in (*node.tensors, *node.children)
        )
        return [
            'with torch.device("meta"):  # skips making weights that are replaced at once',
            f"{INDENT}model = {class_name}()",
            f"model.load_state_dict({weights}, assign=True)"
            if is_ordinary
            else f"assign_weights(model, {weights})",
        ]

    def _holds_other_tensors(self) -> bool:
        attributes = (a for node in self._plan.nodes.values() for a in node.attributes.values())
        return bool(self._data.constants) or any(any(tensors_in(a.value)) for a in attributes)

    def _module(self, node: Node) -> Code:
        return self._names.module(self._plan.root, _MODEL, node.path)

    def _frozen(self, node: Node, inherited: bool = True) -> Iterator[str]:
        """Give a module the flag that most of its parameters have, and the others theirs."""

        def flags(module: Node) -> dict[str, bool]:
            found = module.module.parameters.items()
            return {name: t.requires_grad for name, t in found if t.dtype in DIFFERENTIABLE_DTYPES}

        def setting(code: Code, flag: bool) -> list[str]:
            return lines(1, "", source.method(code, "requires_grad_", literal(flag)))

        below = [flag for inner in node.walk() for flag in flags(inner).values()]
        others = below.count(not inherited)
        # Only floating tensors can be switched on.
        is_floating = len(below) == sum(len(x.module.parameters) for x in node.walk())
        if others > 0.8 * len(below) and (inherited or is_floating):
            yield from setting(self._module(node), inherited := not inherited)
        for name, flag in flags(node).items():
            if flag != inherited:
                yield from setting(self._names.members[node].get(self._module(node), name), flag)
        for child in node.children.values() if others else ():
            yield from self._frozen(child, inherited)

    def _modes(self) -> Iterator[str]:
        """Set each mode that an answer depends on, with as few calls as will do."""
        needed: dict[Node, bool] = {}
        read = self._plan.members_read()
        for node in self._plan.nodes.values():
            if node.layer is not None and node.layer.training is not None:
                needed[node] = node.layer.training
            elif (node.path, "training") in read or (node.layer and node.layer.has_modes):
                needed[node] = node.module.training is not False
        return self._set_modes(self._plan.root, True, needed)

    def _set_modes(self, node: Node, inherited: bool, needed: dict[Node, bool]) -> Iterator[str]:
        below = {needed[inner] for inner in node.walk() if inner in needed}
        mode = needed.get(node, below.pop() if len(below) == 1 else inherited)
        if node is self._plan.root and not needed:
            mode = bool(node.module.training)
        if mode != inherited:
            yield from lines(1, "", source.method(self._module(node), "train" if mode else "eval"))
        for child in node.children.values():
            yield from self._set_modes(child, mode, needed)


def _returning(body: list[str]) -> list[str]:
    """The body and `return model`, on which its last calls are made."""
    result = ""
    while body[-1] in (f"{INDENT}model.eval()", f"{INDENT}model.to(device)"):
        result = body.pop().removeprefix(f"{INDENT}model") + result
    made = body.pop().partition(" = ")[2] if len(body) == 1 else "model"
    return [*body, f"{INDENT}return {made}{result}"]
