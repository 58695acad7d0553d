"""What the script compiler made of `and` and `or`."""

import pytest

from tests.decompiler.snippets import body_of, forward


@pytest.mark.parametrize(
    ("word", "yes", "no"),
    [("and", "torch.ne(torch.dim(x), 3)", "_0"), ("or", "_0", "torch.ne(torch.dim(x), 3)")],
)
def test_and_and_or_as_release_1_0_wrote_them(word, yes, no):
    found = forward(f"""
        _0 = torch.ne(torch.dim(x), 2)
        if _0:
          _1 = {yes}
        else:
          _1 = {no}
        if _1:
          ops.prim.RaiseException("Exception")
        return x
    """)
    assert body_of(found).startswith(f"if x.dim() != 2 {word} x.dim() != 3:")
