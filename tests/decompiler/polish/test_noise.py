"""Operations that do nothing go, and those that only seem to do nothing stay."""

import pytest

from tests.decompiler.snippets import body_of, forward


def returned(expression):
    return body_of(forward(f"return {expression}", release="1.12")).removeprefix("return ")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("torch.neg(torch.slice(x))", "-x"),
        ("torch.select(x, 0, torch.add(torch.dim(x), 0))", "x[x.dim()]"),
        ("torch.to(torch.cos(torch.to(x, 6)), 6)", "torch.cos(x.float())"),
        ("torch.unsqueeze(torch.unsqueeze(torch.slice(x), 1), 2)", "x[:, None, None]"),
        # A copy, which also makes ints of booleans.
        ("torch.add(x, 0)", "x + 0"),
        ("torch.mul(torch.gt(x, 0), 1)", "(x > 0) * 1"),
        ("torch.to(torch.mul(torch.to(x, 6), x), 6)", "(x.float() * x).float()"),
    ],
)
def test_what_is_written(code, text):
    assert returned(code) == text
