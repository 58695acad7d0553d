"""`index` copies, also where Python's subscript would give a view."""

import pytest
import torch

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, source_of

METHODS = """
def row(self, i: Tensor) -> Tensor:
  return torch.index(self.rows, [i])
def bump(self) -> None:
  _0 = torch.add_(self.rows, 1.)
  return None
def forward(self, i: Tensor) -> Tensor:
  """


def table(body):
    return model(
        METHODS + body.replace("; ", "\n  "), buffers={"rows": from_torch(torch.ones(2, 1))}
    )


@pytest.mark.parametrize(
    ("body", "result", "rows"),
    [
        ("y = self.row(i); _0 = torch.add_(y, 5.); return y", 6, [1, 1]),
        ("y = torch.index(self.rows, [i]); _0 = self.bump(); return torch.neg(y)", -1, [2, 2]),
        ("y = [torch.t(torch.index(self.rows, [i]))]; _0 = self.bump(); return y[0]", 1, [2, 2]),
        ("return torch.add_(torch.index(self.rows, [i]), 5.)", 6, [1, 1]),
        ("return torch.view(torch.index(self.rows, [i]), [1])", 1, [1, 1]),
    ],
)
def test_a_write_by_any_method_or_by_the_caller_reaches_one_side_only(body, result, rows):
    built = build(table(body))
    found = built(torch.tensor(0))
    assert found.item() == result
    found.zero_()
    assert built.rows.flatten().tolist() == rows


def test_a_result_that_is_used_up_at_once_is_not_cloned():
    source = source_of(table("y = torch.index(self.rows, [i]); return torch.mul(y, y)"))
    assert ".clone()" not in source.partition("def forward")[2]


def test_indexing_by_a_tensor_stays_a_copy():
    found = model("""
        def forward(self, x: Tensor, i: Tensor) -> Tensor:
          _0 = torch.index(x, [i])
          _1 = torch.zero_(_0)
          return x
    """)
    assert build(found)(torch.ones(2, 2), torch.tensor(0)).sum() == 4
