"""What a reader meets in a generated class."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.decompiler.snippets import scripted

X = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))


class BatchNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(3, 4)), None
        self.initializer = "glorot"

    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


class Scale(nn.Module):
    def __init__(self, scale=2.0):
        super().__init__()
        self.scale, self.note = scale, "unread"

    def forward(self, x):
        return x * self.scale


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.scale = BatchNorm(), 2.0

    def forward(self, x):
        if x.dim() != 2:
            raise ValueError(
                'A message that is far too long for one line, with a { brace, a "quote" and '  # noqa: F521
                "a field with spaces in it, near to where the line must end: {}".format(x.dim() - 1)
            )
        return self.inner(x) * self.scale


def test_the_root_takes_the_settings_that_its_code_reads():
    assert not inspect.signature(type(scripted(Net()))).parameters, "a layer may depend on it"
    loaded = scripted(Scale())
    assert list(inspect.signature(type(loaded)).parameters) == ["scale"]
    torch.testing.assert_close(type(loaded)(scale=3.0)(X), Scale(3.0)(X))
    assert 'read these.\n        self.note = "unread"' in inspect.getsource(type(loaded).__init__)


def test_an_authors_linear_layer_is_one_and_keeps_its_name_and_attributes():
    inner = scripted(Net()).inner
    assert isinstance(inner, nn.Linear)
    assert type(inner)(5, 7).weight.shape == (7, 5)
    assert (type(inner).__name__, inner.initializer) == ("BatchNorm", "glorot")


def test_a_long_message_is_wrapped_and_says_the_same():
    loaded = scripted(Net())
    assert max(map(len, inspect.getsource(loaded.forward).splitlines())) <= 100
    with pytest.raises(ValueError, match=r'a \{ brace, a "quote" and a field .* must end: 0$'):
        loaded(X[0])
