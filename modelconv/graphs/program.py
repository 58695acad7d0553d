"""Has torch.export replay a captured graph."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from modelconv.decompiler.identifiers import unused
from modelconv.graphs import names
from modelconv.graphs.capture.graph import Graph
from modelconv.graphs.recurrent import layers_kept_whole
from modelconv.model import Model
from modelconv.runtime.examples import Example
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import copied, map_leaves
from modelconv.verification.converted import STATE, as_onnx_outputs


class Replayed(torch.nn.Module):
    """A graph with the source's state_dict. Its other tensors are buffers that are not saved there.

    With `is_flat`, it is as ONNX wants it: the state is a further argument, and the result is a
    flat tuple that ends in the next state.
    """

    def __init__(
        self, graph: Graph, model: Model, builder: TensorBuilder, example: Example, is_flat: bool
    ) -> None:
        super().__init__()
        self._paths: dict[int, tuple[str, ...]] = {}
        keys, made = {}, dict[int, torch.Tensor]()
        for old, path, saved, is_parameter in names.weights(model.root):
            real = builder.tensor(saved)
            keys[".".join(old)] = real
            self._paths.setdefault(id(real), path)
            tensor = real.detach()
            if is_parameter:
                tensor = torch.nn.Parameter(tensor, real.requires_grad and graph.is_plain)
            self._register(path, made.setdefault(id(real), tensor))
        for _, real in graph.saved:
            if id(real) not in self._paths:
                self._paths[id(real)] = self._keep(f"constant_{len(self._buffers)}", real)
        for state in () if is_flat else (x for x in graph.state if x.value is not x.next):
            real = state.start
            is_own = [key for key, x in keys.items() if x is real] == [state.name]
            if is_own and not any(x is real for _, x in graph.saved):
                self._paths[id(state.value)] = self._paths[id(real)]
            else:
                name = names.plain_name(STATE + state.name)
                self._paths[id(state.value)] = self._keep(name, real.clone())
        parameters = names.parameter_names(example.names)
        parameters += [unused("state", parameters)] * bool(is_flat and graph.state)

        def forward(*arguments: Any) -> Any:
            return self._replay(graph, arguments, is_flat)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        vars(forward)["__signature__"] = inspect.Signature(
            [inspect.Parameter(x, kind) for x in parameters]
        )
        self.forward = forward

    def _register(self, path: Sequence[str], tensor: torch.Tensor) -> None:
        owner: torch.nn.Module = self
        for name in path[:-1]:
            owner = owner._modules.setdefault(name, torch.nn.Module())  # type: ignore[assignment]
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        (owner._parameters if is_parameter else owner._buffers)[path[-1]] = tensor  # type: ignore[assignment]

    def _keep(self, wish: str, tensor: torch.Tensor) -> tuple[str]:
        name = unused(wish, self._buffers, self._parameters, self._modules, names.RESERVED)
        self.register_buffer(name, tensor.detach(), persistent=False)
        return (name,)

    def _held(self, key: object) -> Any:
        return reduce(getattr, self._paths[id(key)], self)

    def _replay(self, graph: Graph, arguments: Sequence[Any], is_flat: bool) -> Any:
        saved = [self._held(real) for _, real in graph.saved]
        if is_flat:
            *arguments, state = arguments if graph.state else (*arguments, [])
            result, following = graph.run(arguments, saved, [x.clone() for x in state])
            return *as_onnx_outputs(result), *(x.clone() for x in following)
        state = [
            self._held(x.start) if x.value is x.next else self._held(x.value).clone()
            for x in graph.state
        ]
        result, following = graph.run(arguments, saved, state)
        for each, value in zip(graph.state, following, strict=True):
            if each.value is not each.next:
                self._held(each.value).detach().copy_(value.detach())
        return result


def exported(module: Replayed, graph: Graph, example: Example, is_flat: bool) -> ExportedProgram:
    def axes(leaf: object) -> dict[int, object] | None:
        # A named Dim would refuse every condition on the size, even "at least 3".
        sizes = leaf.axes if isinstance(leaf, TensorSpec) else ()
        return {i: Dim.AUTO for i, size in enumerate(sizes) if isinstance(size, str)} or None

    state = [[x.start for x in graph.state]] if is_flat and graph.state else []
    shapes = map_leaves(axes, (*example.specs, *state)) if example.sizes else None
    arguments = copied((*example.arguments(), *state))
    with torch.no_grad(), layers_kept_whole(unless=example.gradients):
        return torch.export.export(module, arguments, dynamic_shapes=shapes, strict=False)
