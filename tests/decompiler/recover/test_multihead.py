"""nn.MultiheadAttention, which is recognized by what its code computes."""

import pytest
import torch
from torch import nn

import modelconv
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


def load(name):
    return modelconv.load(cases.load(f"layers/{name}").source)


@pytest.mark.parametrize("name", ["1.6.0/attention_script", "2.6.0/attention_trace"])
def test_attention(name):
    layer = load(name).attention
    assert (type(layer), layer.embed_dim, layer.num_heads) == (nn.MultiheadAttention, 4, 2)


def test_attention_still_takes_a_mask_of_bytes():
    model = load("1.6.0/attention_script")
    x, memory, mask = cases.load("layers/1.6.0/attention_script").calls[0].args
    hidden = torch.eye(*mask.shape, dtype=torch.bool)
    torch.testing.assert_close(model(x, memory, hidden.byte()), model(x, memory, hidden))


def test_attention_that_computes_something_else_keeps_its_code():
    assert not isinstance(load("1.6.0/zero_attention").attention, nn.MultiheadAttention)
