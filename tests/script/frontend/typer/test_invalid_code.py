"""Code that someone edited, and that its own release would not compile, is refused."""

import textwrap

import pytest

from modelconv.errors import CodeError
from tests.script.upgrading import program_of


def forward(body):
    head = "def forward(self, x: Tensor, y: Optional[Tensor]=None, go: bool=True) -> Tensor:\n"
    return head + textwrap.indent(body, "  ")


@pytest.mark.parametrize("release", ["1.0", "1.2", "1.4"])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (forward("pass"), "end without its result"),
        (forward("if go:\n  return x"), "end without its result"),
        (forward("return torch.relu(y)"), "Optional.Tensor., where Tensor"),
        (forward("return y"), "Optional.Tensor., where Tensor"),
        (forward("if y is None:\n  x = y + 1\nreturn x"), "where Tensor"),
        (forward("if y is not None or go:\n  x = y + 1\nreturn x"), "where Tensor"),
        (forward("if y is not None:\n  x = x + 1\nreturn x + y"), "where Tensor"),
        ("def forward(self, x: Tensor, x: Tensor) -> Tensor:\n  return x", "x: it is given twice"),
        (forward("return torch.softmax(x, dim=0, dim=1)"), "dim: it is given twice"),
        (forward("return x\n") + forward("return -x"), "forward: it is given twice"),
        (forward('return torch.to(x, torch.device("gpu"), 6)'), "no such device"),
        (forward("return torch.to(x, 99)"), "99 is no ScalarType"),
        (forward("return torch.zeros([1], dtype=6, layout=9)"), "9 is no Layout"),
    ],
)
def test_refused(code, cause, release):
    with pytest.raises(CodeError, match=cause):
        program_of(code, release)


@pytest.mark.parametrize(
    "body",
    [
        "if y is not None:\n  x = x + y\nreturn x",
        "if y is None:\n  return x\nreturn x + y",
        "if y is None:\n  y = x\nreturn x + y",
        "if not y is None and go:\n  x = x + y\nreturn x",
        "if y is None or go:\n  return x\nreturn y",
        'if y is None:\n  ops.prim.RaiseException("no")\nreturn y',
    ],
)
def test_a_tested_optional_is_a_tensor(body):
    assert program_of(forward(body)).modules[()].methods["forward"]
