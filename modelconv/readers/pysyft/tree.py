"""Give the tensors of a message their places in a module."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from modelconv.errors import OptionError
from modelconv.model import Module, Tensor
from modelconv.readers.pysyft.tensors import GRADIENT_SUFFIX, Entry


@dataclass
class _Node:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    parameters: set[str] = field(default_factory=set)
    children: dict[str, _Node] = field(default_factory=dict)

    def add(self, key: str, tensor: Tensor, is_parameter: bool) -> None:
        *path, name = key.split(".")
        node = self
        for step in path:
            if not step or step in node.tensors:
                raise _unusable_key(key)
            node = node.children.setdefault(step, _Node())
        if not name or name in node.tensors or name in node.children:
            raise _unusable_key(key)
        node.tensors[name] = tensor
        if is_parameter:
            node.parameters.add(name)

    def module(self) -> Module:
        tensors = self.tensors.items()
        return Module(
            parameters={name: tensor for name, tensor in tensors if name in self.parameters},
            buffers={name: tensor for name, tensor in tensors if name not in self.parameters},
            submodules={name: child.module() for name, child in self.children.items()},
            order=tuple(self.tensors),
        )


def module_of(entries: Iterable[Entry]) -> Module:
    """A dot in a key leads into a submodule. A gradient follows its tensor."""
    root = _Node()
    for entry in entries:
        root.add(entry.key, entry.tensor, entry.is_parameter)
        if entry.gradient is not None:
            root.add(entry.key + GRADIENT_SUFFIX, entry.gradient, is_parameter=False)
    return root.module()


def _unusable_key(key: str) -> OptionError:
    return OptionError(
        f"--names-from gives the key {key!r}, which has an empty part or collides with another",
        "Give the state_dict of a module.",
    )
