"""Turns a model's tensors into torch's, with one copy of each storage."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from modelconv import memory_log
from modelconv.errors import DamagedError, OptionError
from modelconv.model import (
    QUANTIZED_DTYPES,
    ChannelQuantization,
    Device,
    DType,
    Quantization,
    Storage,
    Tensor,
)
from modelconv.silence import warnings_ignored
from modelconv.text import printable


class TensorBuilder:
    """Makes torch's tensors. Those that share a storage in the model share it here too."""

    def __init__(self) -> None:
        self._storages: dict[tuple[Storage, str], torch.UntypedStorage] = {}
        self._tensors: dict[Tensor, torch.Tensor] = {}

    def tensor(self, tensor: Tensor, name: str = "") -> torch.Tensor:
        """The same view of the same bytes, on the tensor's device, with its `requires_grad`."""
        if tensor.sparse and tensor not in self._tensors:
            parts = [self.tensor(part).detach() for part in tensor.companions]
            made = _sparse(tensor.sparse.layout, parts, tensor.shape, name)
            self._tensors[tensor] = made.requires_grad_(tensor.requires_grad)
        if tensor not in self._tensors:
            place = (tensor.storage, tensor.device)
            if place not in self._storages:
                self._storages[place] = _moved(_read(tensor.storage), tensor.device)
            self._tensors[tensor] = _view(tensor, self._storages[place], self)
            memory_log.tensor(name or tensor.storage.name, self._tensors[tensor])
        return self._tensors[tensor]

    def value(self, value: object) -> Any:
        """`value` with torch's tensors and devices inside its lists, tuples and dicts."""
        match value:
            case Tensor():
                return self.tensor(value)
            case Device():
                return torch.device(value.name)
            case list() | tuple() | dict():
                items: Any = value.items() if isinstance(value, dict) else value
                return type(value)(map(self.value, items))
        return value


def from_torch(tensor: torch.Tensor, name: str = "") -> Tensor:
    """A torch tensor as a model's, which reads the same memory when that is on the CPU."""
    raw = torch.empty(0, dtype=torch.uint8, device="cpu")
    raw.set_(tensor.untyped_storage().cpu())
    quantization: Quantization | ChannelQuantization | None = None
    if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
        quantization = Quantization(tensor.q_scale(), tensor.q_zero_point())
    elif tensor.is_quantized:
        scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        axis = tensor.q_per_channel_axis()
        quantization = ChannelQuantization(from_torch(scales), from_torch(zero_points), axis)
    return Tensor(
        Storage.of(name, raw.numpy().data),
        DType[str(tensor.dtype).removeprefix("torch.")],
        tuple(tensor.shape),
        tensor.stride(),
        int(tensor.storage_offset()),
        tensor.requires_grad,
        str(tensor.device),
        quantization,
    )


def _read(storage: Storage) -> torch.Tensor:
    data = torch.empty(storage.nbytes, dtype=torch.uint8, device="cpu")
    target, filled = data.numpy().data, 0
    if storage.fill:
        storage.fill(target)
        return data
    for chunk in storage.chunks():
        start, filled = filled, filled + len(chunk)
        if filled <= storage.nbytes:
            target[start:filled] = chunk
    storage.check_length(filled)
    return data


def _moved(data: torch.Tensor, device: str) -> torch.UntypedStorage:
    try:
        return data.to(device).untyped_storage()
    except (AssertionError, ImportError, RuntimeError) as error:
        # Which of these torch raises for an absent device depends on the device and the build.
        reason = str(error).partition("\n")[0]
        raise OptionError(
            f"the device '{printable(device)}' cannot be used here: {reason}",
            'Give map_location="cpu" (--device cpu) to load on the CPU.',
        ) from error


def _sparse(
    layout: str, parts: list[torch.Tensor], shape: tuple[int, ...], name: str
) -> torch.Tensor:
    make: Callable[..., torch.Tensor] = getattr(torch, f"{layout}_tensor")
    try:
        with warnings_ignored():  # that compressed layouts are in beta
            return make(*parts, shape, check_invariants=True)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise DamagedError(f"sparse tensor {printable(name)} is unsound: {reason}") from error


def _view(tensor: Tensor, storage: torch.UntypedStorage, builder: TensorBuilder) -> torch.Tensor:
    kind: dict[str, Any] = {"dtype": getattr(torch, tensor.dtype.name), "device": storage.device}
    # Quantized dtypes are deprecated.
    with warnings_ignored() if tensor.dtype in QUANTIZED_DTYPES else nullcontext():
        match tensor.quantization:
            case Quantization(scale, zero):
                view = torch._empty_affine_quantized([0], scale=scale, zero_point=zero, **kind)
            case ChannelQuantization(axis=axis):
                scales, zero_points = map(builder.tensor, tensor.companions)
                view = torch._empty_per_channel_affine_quantized(
                    tensor.shape, scales=scales, zero_points=zero_points, axis=axis, **kind
                )
            case _:
                view = torch.empty(0, **kind)
    view.set_(storage, tensor.offset, tensor.shape, tensor.strides)
    can_have_grad = view.is_floating_point() or view.is_complex()
    return view.requires_grad_(tensor.requires_grad and can_have_grad)
