"""Repeated steps as a loop."""

import pytest
import torch

from tests.decompiler.snippets import build, model, source_of

STEP = """
  {}, {}, {}, = torch.unbind(torch.stack([torch.add({a}, torch.mul({b}, torch.select(x, 0, {t}))),
    torch.sub({b}, {c}), torch.mul({c}, {a})], 0), 0)"""


@pytest.mark.parametrize("returned", ["a", "b", "c"])
def test_a_loop_carries_what_its_last_round_ignores(returned):
    code = "def forward(self, x: Tensor, a0: Tensor, b0: Tensor, c0: Tensor) -> Tensor:"
    x, values = torch.tensor([1.0, 2.0, 3.0]), {"a": 2.0, "b": 3.0, "c": 5.0}
    start = list(map(torch.tensor, values.values()))
    for t in range(3):
        code += STEP.format(*(f"{n}{t + 1}" for n in "abc"), t=t, **{n: f"{n}{t}" for n in "abc"})
        a, b, c = values.values()
        values = {"a": a + b * (t + 1), "b": b - c, "c": c * a}
    found = model(f"{code}\n  return {returned}3\n")
    assert "for t in range(3):" in source_of(found)
    assert build(found)(x, *start).item() == values[returned]
