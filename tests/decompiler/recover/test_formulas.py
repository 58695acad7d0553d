"""A formula gets its name only where that takes all that the arithmetic took."""

import pytest
import torch

from tests.decompiler.snippets import build, model, source_of, tensor

NORM = """
def forward(self, v: Tensor) -> Tensor:
  x = {}
  u = torch.mean(x, [-1], True)
  s = torch.mean(torch.pow(torch.sub(x, u), 2), [-1], True)
  y = torch.div(torch.sub(x, u), torch.sqrt(torch.add(s, 0.5)))
  return torch.add(torch.mul(self.weight, y), self.bias)
"""
CELL = """
def forward(self, x: Tensor, h: Tensor) -> Tensor:
  given = torch.addmm(self.bias_ih, x, torch.t(self.weight_ih))
  held = torch.addmm(self.bias_hh, h, torch.t(self.weight_hh))
  return torch.tanh(torch.add(given, held))
"""


@pytest.mark.parametrize(
    ("release", "x", "given", "is_named"),
    [
        ("1.2", "torch.view(torch.to(v, 6, False, False), [-1, 4])", torch.arange(4.0)[None], True),
        ("1.2", "torch.to(v, 6, False, False)", torch.ones(1, 1), False),
        ("1.12", "torch.view(v, [-1, 4])", torch.arange(4.0)[None].half(), False),
    ],
)
def test_a_layer_norm(release, x, given, is_named):
    weights = {"weight": tensor(4), "bias": tensor(4)}
    found = model(NORM.format(x), release=release, parameters=weights)
    assert ("LayerNorm" in source_of(found)) == is_named
    built, centred = build(found), given - given.mean()
    expected = built.weight * (centred / (centred.pow(2).mean() + 0.5).sqrt()) + built.bias
    torch.testing.assert_close(built(given), expected)


@pytest.mark.parametrize("release", ["1.2", "1.12"])
def test_an_authors_cell_may_have_one_state_for_all_rows(release):
    shapes = {"weight_ih": (3, 2), "weight_hh": (3, 3), "bias_ih": (3,), "bias_hh": (3,)}
    weights = {key: tensor(*shape) for key, shape in shapes.items()}
    built, x = build(model(CELL, release=release, parameters=weights)), torch.ones(4, 2)
    expected = torch.tanh(x @ built.weight_ih.t() + built.bias_ih + built.bias_hh)
    torch.testing.assert_close(built(x, torch.zeros(1, 3)), expected)


def test_an_activation_of_integers():
    code = """
        def forward(self, x: Tensor) -> Tensor:
          s = torch.sigmoid(x)
          return torch.mul(x, s)
    """
    x = torch.arange(3)
    torch.testing.assert_close(build(model(code, release="1.12"))(x), x * x.sigmoid())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = torch.mul(x, s)", lambda x: x * x.sigmoid()),
        ("y = torch.add(torch.mul(x, s), s)", lambda x: (x + 1) * x.sigmoid()),
        ("y = torch.mul(torch.add_(x, 1.), s)", lambda x: (x + 1) * x.sigmoid()),
        ("_0 = torch.add_(x, 1.)\n  y = torch.mul(x, s)", lambda x: (x + 1) * x.sigmoid()),
    ],
)
def test_only_the_exact_formula_gets_its_name(body, expected):
    code = "def forward(self, v: Tensor) -> Tensor:\n  x = torch.to(v, 6, False, False)\n"
    code += f"  s = torch.sigmoid(x)\n  {body}\n  return y\n"
    found, x = model(code), torch.linspace(-2, 2, 5)
    assert ("F.silu" in source_of(found)) == (body == "y = torch.mul(x, s)")
    torch.testing.assert_close(build(found)(x.clone()), expected(x))
