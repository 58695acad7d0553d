"""A batch norm gets the class of a rank only if every call shows that rank."""

import pytest
import torch

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, forward, module, tensor

NORM = """
mean, var = self.n.running_mean, self.n.running_var
y = torch.batch_norm(y, None, None, mean, var, False, 0.1, 1e-05, True)
return y"""


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ("y = torch.view(x, [1, 2, 2, 2])", "BatchNorm2d"),
        ("y = torch.relu(torch.view(x, [4, 2]))", "BatchNorm1d"),
        ("y = x", "BatchNorm"),
        ("if bool(torch.sum(x)):\n  y = torch.view(x, [1, 2, 2, 2])\nelse:\n  y = x", "BatchNorm"),
        ("y = torch.view(x, [2, 2, 2])\n_0 = torch.unsqueeze_(y, 0)", "BatchNorm"),
    ],
)
def test_the_class_of_a_batch_norm(start, name):
    buffers = {key: tensor(2, requires_grad=False) for key in ("running_mean", "running_var")}
    norm = module(buffers=buffers | {"num_batches_tracked": from_torch(torch.tensor(0))})
    assert type(build(forward(start + NORM, submodules={"n": norm})).n).__name__ == name
