"""Which two methods count as taking the same steps."""

import textwrap

import pytest

from modelconv import script
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.plan import Plan
from tests.decompiler.snippets import model


def alike(first, second):
    head = "(self, x: Tensor, y: Tensor, n: int) -> Tensor:\n"
    code = "".join(
        f"def {name}{head}{textwrap.indent(body, '  ')}\n"
        for name, body in (("f", first), ("g", second))
    )
    plan = Plan(script.upgrade(model(code)))
    return are_alike(plan, plan.root.methods["f"], plan.root.methods["g"])


BRANCH = "if torch.gt(n, 0):\n  z = {}\nelse:\n  z = {}\nreturn z"
LOOP = "a, b = x, y\nfor i in range(n):\n  a, b = {}\nreturn {}"
WRITES = "_0 = torch.{}(x)\n_1 = torch.{}(x)\nreturn x"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a = torch.neg(x)\nreturn torch.mul(a, y)", "return torch.mul(torch.neg(x), y)"),
        (BRANCH.format("x", "y"), BRANCH.format("x", "y").replace("z", "other")),
        (LOOP.format("b, torch.mul(a, b)", "a"),) * 2,
    ],
)
def test_names_make_no_difference(first, second):
    assert alike(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("return torch.matmul(x, y)", "return torch.matmul(y, x)"),
        ("return torch.mul(x, 0.)", "return torch.mul(x, -0.)"),
        ("return torch.mul(x, 2)", "return torch.mul(x, 2.)"),
        (WRITES.format("neg_", "relu_"), WRITES.format("relu_", "neg_")),
        (BRANCH.format("x", "y"), BRANCH.format("y", "x")),
        (LOOP.format("b, torch.mul(a, b)", "a"), LOOP.format("b, torch.mul(a, b)", "b")),
        (LOOP.format("b, torch.mul(a, b)", "a"), LOOP.format("torch.mul(a, b), b", "a")),
    ],
)
def test_operands_literals_and_order_do(first, second):
    assert not alike(first, second)
