"""What the tests of quantization share."""

import io
import zipfile

import torch
from torch import nn

from tests.cases import SAMPLES


def loss_falls(model, x):
    """Whether some steps of training bring the results closer to random ones."""
    target = torch.randn(model(x).shape, generator=torch.Generator().manual_seed(0)) / 10
    optimizer, losses = torch.optim.Adam(model.train().parameters(), 1e-3), []
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[-1] < 0.9 * losses[0] and all(p.grad is not None for p in model.parameters())


def edited(name, change):
    """The sample with each record changed, or dropped where `change` gives None."""
    result = io.BytesIO()
    with zipfile.ZipFile(SAMPLES / name) as old, zipfile.ZipFile(result, "w") as new:
        for key in old.namelist():
            if (data := change(key, old.read(key))) is not None:
                new.writestr(key, data)
    result.seek(0)
    return result
