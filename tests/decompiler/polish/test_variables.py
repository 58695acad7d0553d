"""Variables share a name only when their values are never needed together."""

import inspect

import torch

from tests.decompiler.snippets import build, model, scripted


def test_values_that_a_loop_swaps_keep_apart():
    found = model("""
        def forward(self, n: int) -> Tuple[int, int]:
          a, b = 0, 1
          for i in range(n):
            a, b = b, torch.add(a, b)
          return (a, b)
    """)
    assert build(found)(10) == (55, 89)


def test_a_copy_of_a_parameter_does_not_overwrite_a_value_of_its_name():
    found = model("""
        def forward(self, mask: Tensor, expands: bool) -> Tensor:
          if expands:
            mask0 = torch.t(mask)
            blank = torch.zeros_like(mask0)
            mask1 = torch.add_(blank, mask0)
          else:
            mask1 = mask
          return torch.neg(mask1)
    """)
    assert build(found)(torch.tensor([[1.0, 2.0]]), True).tolist() == [[-1.0], [-2.0]]


class Skipping(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(5))

    def forward(self, x):
        x = self.steps[1](self.steps[0](x).tanh())
        return self.steps[4](self.steps[3](self.steps[2](x).sin()).cos()) + x


def test_a_skip_connection_is_named_for_its_layer():
    assert "x1 = self.steps[1](" in inspect.getsource(scripted(Skipping(), torch.ones(4)).forward)
