"""Calls that use weights as a layer does."""

import pytest
import torch

from tests.decompiler.snippets import build, forward, module, tensor


def linear_layer(**more):
    return module(parameters={"weight": tensor(2, 3), "bias": tensor(2), **more})


ADDMM = "return torch.addmm(self.fc.bias, x, torch.t(self.fc.weight), beta={}, alpha=1)"


@pytest.mark.parametrize(
    ("beta", "layer", "is_linear"),
    [
        (1, linear_layer(), True),
        (2, linear_layer(), False),
        (1, linear_layer(scale=tensor(1)), False),
    ],
)
def test_only_an_exact_linear_becomes_one(beta, layer, is_linear):
    built, x = build(forward(ADDMM.format(beta), submodules={"fc": layer})), torch.ones(1, 3)
    assert isinstance(built.fc, torch.nn.Linear) == is_linear
    torch.testing.assert_close(built(x), beta * built.fc.bias + x @ built.fc.weight.t())
