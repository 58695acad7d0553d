"""Public functions in place of their internals."""

import torch

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model


def test_a_bias_that_is_replaced_may_have_another_shape():
    code = """
        def forward(self, x: Tensor, shift: Tensor) -> Tensor:
          self.bias = shift
          return torch.add(torch.matmul(x, torch.t(self.weight)), self.bias)
    """
    buffers = {"weight": from_torch(torch.eye(2)), "bias": from_torch(torch.zeros(2))}
    built = build(model(code, buffers=buffers))
    assert built(torch.ones(1, 2), torch.ones(3, 2)).tolist() == [[2, 2]] * 3
