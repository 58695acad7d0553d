"""Calls of a `forward` in place of the copies that the old compiler made of it."""

import torch

from modelconv.decompiler.recover import copies
from modelconv.script.ir import tree
from tests.decompiler.snippets import build, forward, module, source_of, tensor


def scaled_by(factor):
    own = "def forward(self, x: Tensor) -> Tensor:\n  return torch.mul(torch.add(x, self.b), 2)\n"
    inner = module(own, parameters={"b": tensor(2)})
    body = f"y = torch.mul(torch.add(x, self.inner.b), {factor})\nreturn torch.neg(y)"
    return forward(body, submodules={"inner": inner})


def test_a_copy_becomes_a_call():
    assert "self.inner(x)" in source_of(scaled_by(2))


def test_a_wrong_call_is_not_kept(monkeypatch):
    compare = copies._Copy._expressions

    def faulty(self, pattern, found):
        return isinstance(pattern, tree.Const) or compare(self, pattern, found)

    monkeypatch.setattr(copies._Copy, "_expressions", faulty)
    built, x = build(scaled_by(3)), torch.ones(2)
    torch.testing.assert_close(built(x), -(x + built.inner.b) * 3)
