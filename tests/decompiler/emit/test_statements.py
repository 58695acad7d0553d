"""Signatures, and statements that Python writes in its own way."""

import torch
from torch import nn

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, scripted


def test_an_explicit_none_is_not_the_default():
    code = """
        def forward(self, bias: Optional[Tensor]=CONSTANTS.c0) -> Optional[Tensor]:
          return bias
    """
    built = build(model(code, constants=[from_torch(torch.ones(1))]))
    assert built().tolist() == [1]
    assert built(None) is None


class KeepsTheState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2)

    def forward(self, x):
        output, state = self.lstm(x)
        h, c = state
        return output + h * c + h, state


def test_a_state_that_is_taken_apart_can_still_be_used_whole():
    module, x = KeepsTheState(), torch.ones(1, 1, 2)
    torch.testing.assert_close(scripted(module)(x), module(x))
