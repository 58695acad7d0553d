"""Repeated steps as a loop."""

from dataclasses import replace

import pytest
import torch

from modelconv.decompiler.polish import loops
from tests.decompiler.snippets import build, model, source_of

STEP = """
  {}, {}, {}, = torch.unbind(torch.stack([torch.add({a}, torch.mul({b}, torch.select(x, 0, {t}))),
    torch.sub({b}, {c}), torch.mul({c}, {a})], 0), 0)"""


def recurrence(returned):
    """A model of three rounds, its arguments and its answer."""
    code = "def forward(self, x: Tensor, a0: Tensor, b0: Tensor, c0: Tensor) -> Tensor:"
    x, values = torch.tensor([1.0, 2.0, 3.0]), {"a": 2.0, "b": 3.0, "c": 5.0}
    start = list(map(torch.tensor, values.values()))
    for t in range(3):
        code += STEP.format(*(f"{n}{t + 1}" for n in "abc"), t=t, **{n: f"{n}{t}" for n in "abc"})
        a, b, c = values.values()
        values = {"a": a + b * (t + 1), "b": b - c, "c": c * a}
    return model(f"{code}\n  return {returned}3\n"), (x, *start), values[returned]


@pytest.mark.parametrize("returned", ["a", "b", "c"])
def test_a_loop_carries_what_its_last_round_ignores(returned):
    found, arguments, expected = recurrence(returned)
    assert "for t in range(3):" in source_of(found)
    assert build(found)(*arguments).item() == expected


FAULTS = {
    "a round too few": lambda loop: replace(loop, count=replace(loop.count, value=2)),
    "a value is not carried": lambda loop: replace(loop, body=loop.body[:-1]),
    "a value is carried too early": lambda loop: replace(loop, body=loop.body[::-1]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_loop_is_not_kept(fault, monkeypatch):
    roll = loops._Roller._loop

    def faulty(*arguments):
        made = roll(*arguments)
        return made and (*made[:-1], FAULTS[fault](made[-1]))

    monkeypatch.setattr(loops._Roller, "_loop", faulty)
    found, arguments, expected = recurrence("a")
    assert "for t in" not in source_of(found)
    assert build(found)(*arguments).item() == expected
