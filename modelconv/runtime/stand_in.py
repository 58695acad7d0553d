"""Gives a built module what callers of `torch.jit.load` rely on, and model.py does without."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator
from functools import cache
from typing import Any

from torch import nn

from modelconv.decompiler.generate import Generated
from modelconv.decompiler.plan import Node
from modelconv.errors import UnsupportedError
from modelconv.runtime.memory import Definition, definition_of

_READ = "`modelconv convert FILE FOLDER --to python` writes its code"
_GRAPH = f"torch.export.export(module, inputs).graph is a graph of it, and {_READ}"
_SAVE = "torch.save takes its state_dict(), and `modelconv convert FILE OUT.ts` writes TorchScript"
# What only a ScriptModule has, and what to use in its place.
_INSTEAD = {
    **dict.fromkeys(("graph", "inlined_graph", "graph_for", "get_debug_state", "_c"), _GRAPH),
    **dict.fromkeys(("code", "code_with_constants", "define"), _READ),
    **dict.fromkeys(("save", "save_to_buffer"), _SAVE),
    **dict.fromkeys(("_save_for_lite_interpreter", "_save_to_buffer_for_lite_interpreter"), _SAVE),
}
_CONTAINERS = "__torch__.torch.nn.modules.container."


class NotScriptedError(UnsupportedError, AttributeError):
    """It is an AttributeError, so that `hasattr(module, "graph")` is false."""


class Plain(nn.Module):
    """Says what to use for the members of a ScriptModule."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in _INSTEAD:
                raise
        cause = f"this is a plain nn.Module, and only a ScriptModule has `{name}`"
        raise NotScriptedError(f"{cause}: {_INSTEAD[name]}")


class Traced(Plain):
    """A layer that keeps the mode in which it was traced, whatever `training` says."""

    traced_training: bool

    def forward(self, *arguments: object, **named: object) -> object:
        layer = self
        if self.training != self.traced_training:
            # A twin with the same tensors, since other threads may be running this layer.
            layer = object.__new__(type(self))
            vars(layer).update(vars(self), training=self.traced_training)
        return super(Traced, layer).forward(*arguments, **named)


class Keyed(Plain):
    """A ModuleDict or a ParameterDict that is not written as one."""

    def items(self) -> ItemsView[str, object]:
        return (self._modules or self._parameters).items()

    def keys(self) -> list[str]:
        return [key for key, _ in self.items()]

    def values(self) -> list[object]:
        return [value for _, value in self.items()]

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[object]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> object:
        return dict(self.items())[key]


class Listed(Plain):
    """A Sequential, a ModuleList or a ParameterList that is not written as one."""

    def __len__(self) -> int:
        return len(self._modules or self._parameters)

    def __iter__(self) -> Iterator[object]:
        return iter((self._modules or self._parameters).values())

    def __getitem__(self, index: int | slice) -> object:
        return list(self)[index]


def as_loaded(root: nn.Module, generated: Generated, plain: type[Plain]) -> nn.Module:
    """The module, with `plain` as a trait, and the saved `original_name` and `training`."""
    _dress(root, {node.path: node for node in generated.names.members}, (), None, plain)
    return root


def _dress(
    live: nn.Module,
    nodes: dict[tuple[str, ...], Node],
    path: tuple[str, ...],
    traced: bool | None,
    plain: type[Plain],
) -> None:
    """`traced` is the mode that a trace fixed for the layer of which this module is a part."""
    node = nodes.get(path)
    if node and node.original:
        return
    traits: list[type] = []
    saved = (node.module.class_name if node else None) or type(live).__name__
    if node and node.layer and node.layer.training is not None:
        traced = node.layer.training
    if traced is not None:
        vars(live)["traced_training"] = traced
        traits.append(Traced)
    if saved.startswith(_CONTAINERS) and not hasattr(live, "__getitem__"):
        traits.append(Keyed if saved.endswith("Dict") else Listed)
    # torch's own layers keep their classes where they can, since tools look them up by type.
    if traits or not path or definition_of(type(live)):
        base: type = type(live)
        live.__class__ = _subclass(base, (*traits, plain))
    if not hasattr(live, "original_name"):
        vars(live)["original_name"] = saved.rpartition(".")[2]
    if node and node.module.training is not None:
        live.training = node.module.training
    for name, child in live._modules.items():
        if child is not None:
            _dress(child, nodes, (*path, name), traced, plain)


@cache
def _subclass(base: type, traits: tuple[type, ...]) -> type[nn.Module]:
    bases = traits if base is nn.Module else (*traits, base)

    def reduce(self: Any, protocol: object) -> tuple[Any, ...]:
        return blank, (definition_of(base), base, traits), self.__getstate__()

    members = {"__module__": base.__module__, "__doc__": base.__doc__, "__reduce_ex__": reduce}
    return type(base.__name__, bases, members)


# Users' pickles name this function and the classes above, so they keep their names.
def blank(_: Definition | None, base: type, traits: tuple[type, ...]) -> object:
    return object.__new__(_subclass(base, traits))
