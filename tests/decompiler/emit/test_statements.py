"""Signatures, and statements that Python writes in its own way."""

import torch

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model


def test_an_explicit_none_is_not_the_default():
    code = """
        def forward(self, bias: Optional[Tensor]=CONSTANTS.c0) -> Optional[Tensor]:
          return bias
    """
    built = build(model(code, constants=[from_torch(torch.ones(1))]))
    assert built().tolist() == [1]
    assert built(None) is None
