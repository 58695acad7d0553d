"""Dtypes are dtypes, unless the code computes with their codes or gives them out."""

import inspect

import torch
from torch import nn

from tests.decompiler.snippets import scripted


def widened(x: torch.Tensor, kept: list[torch.dtype]) -> tuple[torch.Tensor, torch.dtype]:
    dtype = x.dtype
    if dtype not in kept:
        x = x.to(kept[0])
    return x, dtype


class Halve(nn.Module):
    def forward(self, x):
        y, dtype = widened(x, [torch.float32, torch.float64])
        if dtype == torch.bool:
            raise TypeError(f"cannot halve {dtype}")
        return (y / 2).to(dtype)


class Code(nn.Module):
    def forward(self, x):
        return widened(x, [torch.float32])


def test_they_pass_through_functions_lists_and_tuples():
    loaded = scripted(Halve())
    assert "DTYPE_CODES" not in inspect.getmodule(type(loaded)).__dict__
    for x in (torch.tensor([5]), torch.tensor([5.0]).double()):
        torch.testing.assert_close(loaded(x), Halve()(x))


def test_a_caller_gets_the_code_that_torchscript_gave():
    assert scripted(Code())(torch.tensor([5]))[1] == 4
