"""Cutting a flat trace into blocks."""

from dataclasses import replace

import pytest
import torch

from modelconv.decompiler.recover import placement
from modelconv.script.ir import tree
from tests.decompiler.snippets import build, model, module, source_of, tensor


def test_a_shared_module_may_do_something_else_at_each_place():
    code = """
        def forward(self, x: Tensor) -> Tensor:
          y = torch.mul(x, self.first.inner.scale)
          return torch.add(y, self.second.inner.scale)
    """
    block = module(submodules={"inner": module(parameters={"scale": tensor(2)})})
    built = build(model(code, submodules={"first": block, "second": block}))
    scale = built.first.inner.scale
    torch.testing.assert_close(built(torch.full((2,), 3.0)), scale * 4)


def with_a_block():
    code = """
        def forward(self, x: Tensor, y: Tensor) -> Tensor:
          a = torch.mul(x, self.block.first.scale)
          b = torch.sub(a, y)
          return torch.add(b, self.block.second.scale)
    """
    first, second = (module(parameters={"scale": tensor(2)}) for _ in range(2))
    return model(code, submodules={"block": module(submodules={"first": first, "second": second})})


FAULTS = {
    "none": lambda forward: forward,
    "parameters swapped": lambda forward: replace(forward, parameters=forward.parameters[::-1]),
    "an earlier result": lambda forward: replace(
        forward, body=(*forward.body[:-1], tree.Return(forward.body[0].target))
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_cut_is_not_kept(fault, monkeypatch):
    monkeypatch.setattr(placement, "moved_into", lambda _, forward: FAULTS[fault](forward))
    built, x, y = build(with_a_block()), torch.tensor([2.0, 3.0]), torch.tensor([5.0, 7.0])
    assert ("self.block(x, y)" in source_of(with_a_block())) == (fault == "none")
    expected = x * built.block.first.scale - y + built.block.second.scale
    torch.testing.assert_close(built(x, y), expected)
