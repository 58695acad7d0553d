"""A scripted transformer comes back as torch's own, if its code computes the same."""

import io
import zipfile

import pytest
import torch
from torch import nn

import modelconv

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="it cannot write TorchScript"),
]

X = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))
PADDING = torch.tensor([[False, False, True], [False, True, True]])


def saved(module):
    torch.jit.save(torch.jit.script(module.eval()), file := io.BytesIO())
    return file.getvalue()


def loaded(data):
    return modelconv.jit.load(io.BytesIO(data)), torch.jit.load(io.BytesIO(data))


@pytest.fixture(scope="module")
def encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
    return saved(nn.TransformerEncoder(layer, 2, nn.LayerNorm(4)))


@pytest.mark.parametrize("gradients", [False, True])
def test_encoder(encoder, gradients):
    ours, theirs = loaded(encoder)
    assert isinstance(ours, nn.TransformerEncoder)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with torch.set_grad_enabled(gradients):
        torch.testing.assert_close(ours(X, None, PADDING), theirs(X, None, PADDING))


def test_whole_transformer():
    ours, theirs = loaded(saved(nn.Transformer(4, 1, 1, 2, 8, norm_first=True)))
    assert isinstance(ours, nn.Transformer)
    mask = nn.Transformer.generate_square_subsequent_mask(2)
    torch.testing.assert_close(ours(X, X * 2, None, mask), theirs(X, X * 2, None, mask))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"torch.add(src, ", b"torch.sub(src, "),
        (b", 0., torch.size(src)", b", 1., torch.size(src)"),
    ],
)
def test_other_code_under_the_same_name_is_kept(encoder, old, new):
    source = zipfile.ZipFile(io.BytesIO(encoder))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as edited:
        for name in source.namelist():
            data = source.read(name)
            edited.writestr(name, data.replace(old, new) if name.endswith(".py") else data)
    ours, theirs = loaded(file.getvalue())
    assert not isinstance(ours, nn.TransformerEncoder)
    with torch.no_grad():
        torch.testing.assert_close(ours(X, None, PADDING), theirs(X, None, PADDING))
