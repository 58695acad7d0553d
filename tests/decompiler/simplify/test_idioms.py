"""Public functions in place of their internals."""

import torch
from torch import nn

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, scripted


def test_a_bias_that_is_replaced_may_have_another_shape():
    code = """
        def forward(self, x: Tensor, shift: Tensor) -> Tensor:
          self.bias = shift
          return torch.add(torch.matmul(x, torch.t(self.weight)), self.bias)
    """
    buffers = {"weight": from_torch(torch.eye(2)), "bias": from_torch(torch.zeros(2))}
    built = build(model(code, buffers=buffers))
    assert built(torch.ones(1, 2), torch.ones(3, 2)).tolist() == [[2, 2]] * 3


class PausesTwice(nn.Module):
    def forward(self, x):
        pause = torch.no_grad()
        with pause:
            y = x * 2
        with pause:
            z = x * 3
        return y + z


def test_a_no_grad_can_be_entered_again():
    found = scripted(PausesTwice())(torch.ones(1, requires_grad=True))
    assert (found.item(), found.requires_grad) == (5, False)
