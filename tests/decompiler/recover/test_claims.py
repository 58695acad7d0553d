"""Calls that get a layer without weights."""

import torch
from torch import nn

from tests.decompiler.snippets import build, forward, scripted


def test_dropout_that_was_traced_as_on_stays_on():
    built = build(forward("return torch.dropout(torch.dropout(x, 0.5, True), 0.5, False)"))
    assert [child.training for child in built.children()] == [False]
    assert set(built.eval()(torch.ones(200)).tolist()) == {0, 2}


class Unit(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.fc, self.act = nn.Linear(2, 2), act

    def forward(self, x):
        return self.act(self.fc(x))


def test_modules_that_share_an_activation_keep_their_forward():
    act, x = nn.SiLU(), torch.tensor([[1.0, -2.0]])
    original = nn.Sequential(Unit(act), nn.Sequential(Unit(act), Unit(act)), Unit(act)).eval()
    loaded = scripted(original, x)
    assert type(loaded[0]) is type(loaded[1][1]) is type(loaded[2])
    for path in ("", "0", "1", "1.0", "2"):
        torch.testing.assert_close(loaded.get_submodule(path)(x), original.get_submodule(path)(x))
