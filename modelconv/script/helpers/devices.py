"""Work that not every device can do."""

import torch
from torch import Tensor


def float64_device(device: torch.device) -> torch.device:
    """Where to work in float64, which Apple's GPUs lack."""
    if device.type == "mps":
        return torch.device("cpu")
    return device


def all_moved(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    moved = list(tensors)
    for index in range(len(moved)):
        moved[index] = moved[index].to(device)
    return moved
