"""AttributesTensorList, converted from PyTorch 1.2 by modelconv."""

from pathlib import Path

import torch
from torch import Tensor, nn


def map_tensors(function, value):
    """`value` with `function` applied to the tensors in its lists, tuples and dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    return value


class AttributesTensorList(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        constants = read("constants.pt")
        self.value = constants["value"]

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        return x, self.value

    def _apply(self, fn, recurse=True):
        self.value = map_tensors(fn, self.value)
        return super()._apply(fn, recurse)


def read(name: str, device: str | torch.device | None = "cpu"):
    path = Path(__file__).with_name(name)
    return torch.load(path, map_location=device, weights_only=True)


def load(device: str | torch.device = "cpu") -> AttributesTensorList:
    """The model with its weights, in the mode that it was saved in."""
    with torch.device("meta"):  # skips making weights that are replaced at once
        model = AttributesTensorList()
    model.load_state_dict(read("weights.pt", device), assign=True)
    model.to(device)
    return model.eval()
