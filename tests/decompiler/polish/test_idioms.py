"""What a person wrote comes back, and what only looks like it keeps its answers."""

import inspect
import re
import textwrap

import pytest
import torch

from tests.decompiler.snippets import build, forward, imported, scripted

HEADER = """\
import torch
import torch.nn.functional as F
from torch import Tensor
from typing import Dict, List

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pair, self.sizes = (2, 1), [2, 0, 1]

    def grow(self, items: List[int]) -> int:
        items[-1] += 1
        return len(items)

    def forward(self, x: Tensor, n: int):
"""


def both(body, tmp_path):
    """The module as its author wrote it, and as it comes back from a script."""
    (tmp_path / "model.py").write_text(
        HEADER + textwrap.indent(textwrap.dedent(body), " " * 8) + "\n"
    )
    original = imported(tmp_path).Net()
    return original, scripted(original)


def assert_same(original, loaded):
    for dtype in (torch.float32, torch.float64):
        x = torch.randn(3, 3, 3, dtype=dtype, generator=torch.Generator().manual_seed(0))
        torch.testing.assert_close(loaded(x.clone(), 2), original(x.clone(), 2), atol=0, rtol=0)


@pytest.mark.parametrize(
    "body",
    [
        "x1y1 = x.sum()\nx2y2 = x.mean()\nreturn x1y1 * x2y2 - x1y1 / x2y2",
        "x[0, 1] = n\nx[1] = 0.5\nreturn x",
        "x[1:, 0] *= n\nreturn x",
        "return x[..., 1:, :2]",
        'mode = "amin" if n > 1 else "é"\nif mode in ["amin", "amax"]:\n'
        '    x = x * int(mode[-3:] == "min")\nreturn x * len(mode.encode())',
        "return (1 - x) * (2.0 / x)",
        "return x.view(*x.shape[:-1], n - 1, 3)",
        "return F.normalize(x, dim=-1)",
        "return x * max(self.pair)",
        "i, j = (1, 0) if n > 1 else (0, 1)\nreturn x[i] * j + x[j] * i",
        "for i, size in enumerate(self.sizes):\n    x = x * size + i\nreturn x",
        "for size, row in zip(self.sizes, x.unbind()):\n    x = x * size + row\nreturn x",
        "items = [x[size] for size in self.sizes if size < n]\nreturn torch.cat(items)",
    ],
)
def test_it_comes_back_as_it_was_written(body, tmp_path):
    # TorchScript has neither of these forms.
    saved = (
        body.replace(".encode()", "")
        .replace("*x.shape[:-1], n - 1, 3", "list(x.shape[:-1]) + [n - 1, 3]")
        .replace(
            "[x[size] for size in self.sizes if size < n]",
            "[]\nfor size in self.sizes:\n    if size < n:\n        items.append(x[size])",
        )
    )
    original, loaded = both(saved, tmp_path)
    lines = inspect.getsource(loaded.forward).partition(":\n")[2].splitlines()
    assert textwrap.dedent("\n".join(x for x in lines if "sym_int" not in x)) == body
    assert_same(original, loaded)


@pytest.mark.parametrize(
    "body",
    [
        # Two tensors that are made alike are not one view.
        "a = torch.zeros(3)\nb = torch.zeros(3)\nb.copy_(a.add_(1))\nreturn b + x",
        "one = torch.tensor(1, dtype=x.dtype)\none += n\nx[0].copy_(one)\nreturn x",
        "i = n\nrow = x[i]\nif n > 1:\n    i = 0\nx[i].copy_(row.mul_(2))\nreturn x",
        "a = [n, 1]\nfor i, k in enumerate(a):\n    x = x * k + i * self.grow(a)\nreturn x",
        "for a, b in zip(self.sizes, [n, n]):\n    x = x * a + b\nreturn x",
        # A comprehension would keep `k` to itself.
        "a: List[int] = []\nlast = 5\nfor i, k in enumerate(self.sizes):\n    a.append(i + k)\n"
        "    last = k\nreturn x * last + sum(a)",
        "return x[..., 0][..., 1:].unsqueeze(-2)[..., 0]",
        "return -(x > 0).to(torch.uint8) + 0.5",
        "d: Dict[int, Tensor] = {}\nfor k in self.sizes:\n    d[k] = x * len(d)\nreturn d[1]",
    ],
)
def test_what_only_looks_like_it_keeps_its_answers(body, tmp_path):
    assert_same(*both(body, tmp_path))


def test_a_copy_of_1_0_has_other_names_for_its_operands():
    found = forward(
        "torch.copy_(torch.select(x, 0, 0), torch.select(x, 0, 1))\nreturn x", release="1.0"
    )
    assert build(found)(torch.tensor([1.0, 2.0])).tolist() == [2.0, 2.0]


@pytest.mark.parametrize(
    "body",
    [
        "x[x > 0] *= 2\nx[:, x[0] < 0] += x.sum()\nreturn x",
        "for i, size in enumerate(self.sizes, 1):\n    x = x * size + i\nreturn x",
    ],
)
def test_the_compilers_work_does_not_show(body, tmp_path):
    original, loaded = both(body, tmp_path)
    assert not re.search(r"aten|\d{10}", inspect.getsource(loaded.forward))
    assert_same(original, loaded)
