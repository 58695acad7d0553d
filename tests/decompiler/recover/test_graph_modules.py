"""What torch.fx generated reads as plain code."""

import inspect

import torch

from tests.decompiler.snippets import scripted


class Net(torch.nn.Module):
    def forward(self, x):
        return x.reshape(-1, 2).relu().reshape(-1)


def test_its_old_text_and_its_names_are_gone():
    loaded = scripted(torch.fx.symbolic_trace(Net()))
    assert "return F.relu(x.reshape(-1, 2)).reshape(-1)" in inspect.getsource(type(loaded).forward)
    assert "_code" not in vars(loaded)
    assert loaded(torch.tensor([1.0, -1.0])).tolist() == [1.0, 0.0]
