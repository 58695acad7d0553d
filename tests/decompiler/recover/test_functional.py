"""The file's copy of a resampler becomes today's call, if it makes the same calls."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.decompiler.snippets import build, scripted, source_of
from tests.script.frontend.typer.test_library import model_of

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.randn(1, 2, 3, 3, generator=torch.Generator().manual_seed(0))


class Resample(nn.Module):
    def forward(self, x, mode: str):
        x = F.interpolate(x, [4, 5], mode=mode)
        return F.grid_sample(x, x.permute(0, 2, 3, 1), mode, "border", True)


def test_a_mode_that_the_caller_chooses():
    model = scripted(Resample())
    text = inspect.getsource(inspect.getmodule(type(model)))
    assert text.count("F.interpolate(") == text.count("F.grid_sample(") == 1
    for mode in ("nearest", "bicubic"):
        assert torch.equal(model(X, mode), Resample()(X, mode))


def test_a_copy_that_does_something_else_stays():
    copy = """
def grid_sample(input: Tensor, grid: Tensor, mode: str) -> Tensor:
  return torch.grid_sampler(input, grid, int(torch.eq(mode, "bilinear")), 0, False)
"""
    body = "return lib.grid_sample(x, grid, mode)"
    parameters = "x: Tensor, grid: Tensor, mode: str"
    model = model_of(body, copy, "2.6", parameters, library="torch.nn.functional")
    assert "def grid_sample(" in source_of(model)
    grid = X.permute(0, 2, 3, 1)
    assert torch.equal(build(model)(X, grid, "bilinear"), F.grid_sample(X, grid, "nearest"))
