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
