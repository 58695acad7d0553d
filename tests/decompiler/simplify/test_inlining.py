"""A value moves to its use only past what cannot change it."""

import torch

from tests.decompiler.snippets import build, forward


def test_a_read_does_not_move_past_a_write():
    found = forward("""
        _0 = torch.neg(x)
        _1 = torch.zero_(x)
        return torch.cat([_1, _0], 0)
    """)
    assert build(found)(torch.ones(1)).tolist() == [0, -1]


def test_a_size_does_not_move_past_a_change_of_shape():
    found = forward("""
        _0 = torch.size(x, 0)
        _1 = torch.unsqueeze_(x, 0)
        return torch.ones([_0])
    """)
    assert build(found)(torch.ones(3)).shape == (3,)
