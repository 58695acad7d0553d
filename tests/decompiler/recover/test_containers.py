"""Containers of torch.nn, where they are not quite plain."""

import pytest
import torch
from torch import Tensor, nn

from tests.decompiler.snippets import scripted


def scale(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * 10


def shift(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] + 1,)


@pytest.mark.parametrize("is_root", [False, True])
def test_the_hooks_of_a_sequential_run_once(is_root):
    inner, x = nn.Sequential(nn.Tanh()), torch.ones(1)
    inner.register_forward_hook(scale)
    inner.register_forward_pre_hook(shift)
    module = inner if is_root else nn.Sequential(inner)
    torch.testing.assert_close(scripted(module)(x), torch.tanh(x + 1) * 10)


class Chain(nn.Sequential):
    def forward(self, signal):
        for layer in self:
            signal = layer(signal)
        return signal


class Dense(nn.Linear):
    def forward(self, signal):
        return nn.functional.linear(signal, self.weight, self.bias)


@pytest.mark.parametrize("module", [Chain(nn.Tanh()), Dense(2, 2)])
def test_the_input_keeps_its_name(module):
    x = torch.ones(2)
    torch.testing.assert_close(scripted(module)(signal=x), module(x))
