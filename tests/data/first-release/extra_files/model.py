"""ExtraFiles, converted from PyTorch 1.2 by modelconv."""

from pathlib import Path

import torch
from torch import nn


class ExtraFiles(nn.Linear):
    def __init__(self) -> None:
        super().__init__(2, 2)


def read(name: str, device: str | torch.device | None = "cpu"):
    path = Path(__file__).with_name(name)
    return torch.load(path, map_location=device, weights_only=True)


def load(device: str | torch.device = "cpu") -> ExtraFiles:
    """The model with its weights, in the mode that it was saved in."""
    with torch.device("meta"):  # skips making weights that are replaced at once
        model = ExtraFiles()
    model.load_state_dict(read("weights.pt", device), assign=True)
    return model.eval()
