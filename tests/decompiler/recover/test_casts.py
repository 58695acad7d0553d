"""The dtypes that a trace names, once the model is cast."""

import copy

import pytest
import torch
from torch import nn

from tests.decompiler.snippets import build, model, scripted, tensor

NORM = """
def forward(self, x: Tensor) -> Tensor:
  wide = torch.to(x, 6, False, False)
  scale = torch.rsqrt(torch.mean(torch.pow(wide, 2), [-1], True))
  y = torch.mul(wide, scale)
  return {}
"""


@pytest.mark.parametrize(
    ("result", "dtype"), [("y", torch.float32), ("torch.matmul(y, self.weight)", torch.float16)]
)
def test_a_norm_still_works_in_float32(result, dtype):
    built = build(model(NORM.format(result), parameters={"weight": tensor(2, 2)})).half()
    found = built(torch.full((1, 2), 400.0).half())
    expected = torch.ones(1, 2) if result == "y" else built.weight.sum(0, keepdim=True)
    torch.testing.assert_close(found, expected.to(dtype))


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))

    def forward(self, x):
        wide = x.to(torch.float32)
        return self.weight * (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(x.dtype)


class Decoder(nn.Module):
    """With the casts of Llama: in its norms, its rotation, its mask and its softmax."""

    def __init__(self, is_fused):
        super().__init__()
        self.is_fused, self.norm, self.last = is_fused, Norm(), Norm()
        self.words, self.qkv = nn.Embedding(5, 4), nn.Linear(4, 12)
        self.head = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.register_buffer("rates", torch.rand(1, 4))

    def forward(self, ids):
        x = self.words(ids) * 400
        angles = torch.arange(3)[:, None].float() @ self.rates.float()
        mask = torch.full((3, 3), torch.finfo(x.dtype).min, dtype=x.dtype).triu(1)
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        q, k = (each * angles.cos().to(x.dtype) for each in (q, k))
        if self.is_fused:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask)
        else:
            scores = q @ k.transpose(-1, -2) / 2 + mask
            mixed = scores.softmax(-1, dtype=torch.float32).to(x.dtype) @ v
        return self.head(self.last(x + mixed * 400))


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_decoder_gives_what_its_authors_code_gives(is_fused, dtype):
    torch.manual_seed(0)
    module, ids = Decoder(is_fused), torch.tensor([[1, 4, 2]])
    loaded = scripted(module, ids).to(dtype)
    assert isinstance(loaded.head, nn.Sequential)
    expected = copy.deepcopy(module).to(dtype)(ids)
    torch.testing.assert_close(loaded(ids), expected, atol=0.03, rtol=0)


def test_a_call_that_takes_two_dtypes_gets_no_cast():
    code = """
        def forward(self, x: Tensor) -> Tuple[Tensor, Tensor]:
          outer = torch.einsum("i,j->ij", [torch.to(x, 7, False, False), self.weight])
          return (outer, torch.layer_norm(torch.to(x, 15, False, False), [2], self.weight))
    """
    built = build(model(code, release="1.12", parameters={"weight": tensor(2)}))
    assert [x.dtype for x in built(torch.ones(2))] == [torch.float64, torch.bfloat16]
