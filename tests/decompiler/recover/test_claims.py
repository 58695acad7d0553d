"""Calls that get a layer without weights."""

import torch

from tests.decompiler.snippets import build, forward


def test_dropout_that_was_traced_as_on_stays_on():
    built = build(forward("return torch.dropout(torch.dropout(x, 0.5, True), 0.5, False)"))
    assert [child.training for child in built.children()] == [False]
    assert set(built.eval()(torch.ones(200)).tolist()) == {0, 2}
