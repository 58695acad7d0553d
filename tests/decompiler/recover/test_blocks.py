"""Cutting a flat trace into blocks."""

import torch

from tests.decompiler.snippets import build, model, module, tensor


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
