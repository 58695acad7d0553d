"""The parameters and results that only the tracer gave a module."""

import torch
from torch import nn

from tests.decompiler.snippets import scripted

IDS = torch.tensor([[1, 4, 2]])


class Norm(nn.Module):
    def forward(self, x):
        wide = x.to(torch.float32)
        return wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.first, self.last = Norm(), Norm()
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        return self.head(self.last(self.first(x) + x))


def test_a_tied_head_is_a_layer_and_a_norm_has_one_result():
    loaded = scripted(original := Tied().eval(), IDS)
    assert type(loaded.head) is nn.Linear
    assert loaded.head.weight is loaded.embed.weight
    assert type(loaded.first) is type(loaded.last)
    torch.testing.assert_close(loaded(IDS), original(IDS))
