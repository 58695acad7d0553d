"""Turns live values back into a model's, and keeps what is one object or one storage one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from modelconv.model import Device, EnumValue, Sparse, Storage, Tensor, Value
from modelconv.runtime.tensors import from_torch


class Describer:
    """`of_object` describes what is neither a tensor, a plain value nor a container."""

    def __init__(self, of_object: Callable[[Any], Value]) -> None:
        self._of_object = of_object
        self._storages: dict[tuple[str, int], tuple[Storage, torch.Tensor]] = {}
        # By id, with the live object, which keeps its id from being used again.
        self._described: dict[int, tuple[object, Any]] = {}

    def weight(self, old: Tensor, live: torch.Tensor) -> Tensor:
        """`live` stands where `old` stood."""
        tensor = replace(self._tensor(live), saved_device=old.saved_device)
        first: Tensor = self._described.setdefault(id(live), (live, tensor))[1]
        return first

    def value(self, live: object) -> Any:
        if id(live) not in self._described:
            self._described[id(live)] = live, self._new_value(live)
        return self._described[id(live)][1]

    def _tensor(self, live: torch.Tensor) -> Tensor:
        if live.layout is not torch.strided:
            names = "_indices _values" if live.is_sparse else "crow_indices col_indices values"
            parts = {
                x.lstrip("_"): self._tensor(getattr(live.detach(), x)()) for x in names.split()
            }
            sparse = Sparse(str(live.layout).removeprefix("torch."), parts)
            whole = replace(parts["values"], shape=tuple(live.shape), strides=(0,) * live.dim())
            return replace(whole, requires_grad=live.requires_grad, sparse=sparse)
        live = live.resolve_conj().resolve_neg()
        tensor = from_torch(live)
        # The live tensor is kept, so that no other storage can get its address.
        place = (tensor.device, live.untyped_storage().data_ptr())
        return replace(tensor, storage=self._storages.setdefault(place, (tensor.storage, live))[0])

    def _new_value(self, live: object) -> Value:
        match live:
            case None | bool() | int() | float() | complex() | str() | EnumValue():
                return live
            case torch.Tensor():
                return self._tensor(live)
            case torch.device():
                return Device(str(live))
            case list():
                return [self.value(item) for item in live]
            case tuple():
                return tuple(self.value(item) for item in live)
            case dict():
                return {self.value(key): self.value(item) for key, item in live.items()}
        return self._of_object(live)
