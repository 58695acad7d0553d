"""Lists of indices, against the operators themselves."""

import pytest
import torch

from tests.decompiler.snippets import build, model

START = """
def forward(self, x: Tensor, i: Tensor, j: Tensor) -> Tensor:
  where = annotate(List[Optional[Tensor]], [None])
  _0 = torch.append(where, i)
  return """


@pytest.mark.parametrize("name", ["index_put", "index_put_"])
@pytest.mark.parametrize("indices", ["where", "annotate(List[Optional[Tensor]], [None, i])"])
def test_a_list_with_a_none_is_taken(name, indices):
    built = build(model(f"{START}torch.{name}(x, {indices}, j, True)", release="1.12"))
    assert built(torch.ones(2, 2), torch.tensor([1]), torch.ones(1)).tolist() == [[1, 2], [1, 2]]


def test_a_0_dim_index_counts_among_those_that_stand_apart():
    code = f"{START}torch.index(x, annotate(List[Optional[Tensor]], [i, None, j]))"
    x, i, j = torch.arange(18).view(2, 3, 3), torch.tensor(1), torch.tensor([0, 2, 1])
    expected = torch.ops.aten.index(x, [i, None, j])
    assert torch.equal(build(model(code, release="1.12"))(x, i, j), expected)
