"""Variables share a name only when their values are never needed together."""

import torch

from tests.decompiler.snippets import build, model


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
