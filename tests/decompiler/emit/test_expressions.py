"""Expressions, before and after."""

import pytest
import torch

from tests.decompiler.snippets import body_of, build, forward, model

END = 2**63 - 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"torch.slice(torch.slice(x, 0, 0, {END}, 1), 1, 1, {END}, 1)", "x[:, 1:]"),
        ("torch.select(torch.select(x, 2, 5), 0, 1)", "x[:, :, 5][1]"),
        ("torch.slice(torch.select(x, 0, 1), 1, 0, 6, 2)", "x[1, :, :6:2]"),
        ("torch.select(x, -2, 0)", "x[..., 0, :]"),
        ("torch.softmax(torch.threshold(x, 0., 0.), 1)", "F.softmax(F.relu(x), dim=1)"),
        ("torch.threshold(x, 0., 1.)", "F.threshold(x, 0.0, 1.0)"),
        (
            "torch.sum(torch.neg(torch.matmul(x, x)), [1], True)",
            "(-(x @ x)).sum(dim=1, keepdim=True)",
        ),
    ],
)
def test_spelling(old, new):
    assert body_of(forward(f"return {old}")).replace(".contiguous()", "") == f"return {new}"


def test_lists_stay_lists():
    found = model("""
        def forward(self, x: Tensor) -> Tuple[List[Tensor], bool]:
          return (torch.chunk(x, 2, 0), torch.eq(torch.size(x), [2]))
    """)
    chunks, is_equal = build(found)(torch.ones(2))
    assert (type(chunks), is_equal) == (list, True)
