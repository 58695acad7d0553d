"""The machine without a client for tensors. Expected values are TorchScript's."""

import math

import pytest

from modelconv.script.evaluate.machine import Machine, OutOfBudgetError, RaisedError
from tests.script.upgrading import program_of

LEFT = object()


class PlainOnly(Machine):
    def tensor(self, saved):
        return saved

    def is_tensor(self, value):
        return False

    def operator(self, call, operands):
        return LEFT


def run(signature, *lines, arguments=(), budget=math.inf):
    code = f"def forward(self, {signature}:\n" + "".join(f"  {line}\n" for line in lines)
    machine = PlainOnly(program_of(code), budget)
    return machine.call_method(machine.module(()), "forward", arguments)


@pytest.mark.parametrize(
    ("signature", "result", "arguments", "expected"),
    [
        ("a: int, b: int) -> int", "torch.floordiv(a, b)", (-7, 2), -4),
        ("a: int, b: int) -> int", "torch.remainder(a, b)", (-7, 2), 1),
        ("a: int, b: float) -> float", "ops.prim.min(a, b)", (1, 2.5), 1.0),
        ("a: float, b: float) -> float", "ops.prim.min(a, b)", (math.nan, 1.0), 1.0),
        ("a: float) -> str", 'torch.format("{} {x}", [a])', (2.0,), "[2.] {x}"),
        # Python would answer otherwise than C++.
        ("a: int, b: int) -> int", "torch.mul(a, b)", (2**62, 4), LEFT),
        ("a: float, b: float) -> float", "torch.div(a, b)", (1.0, 0.0), LEFT),
        ("a: float, b: float) -> float", "torch.floordiv(a, b)", (1.0, 0.1), LEFT),
        ("a: str) -> int", "torch.len(a)", ("é",), LEFT),
    ],
)
def test_plain_operators(signature, result, arguments, expected):
    found = run(signature, f"return {result}", arguments=arguments)
    assert (found, type(found)) == (expected, type(expected))


def test_a_missing_item_raises_as_the_code_would():
    with pytest.raises(RaisedError):
        run("a: List[int]) -> int", "return a[2]", arguments=([1],))


@pytest.mark.parametrize(
    "lines",
    [
        ["for i in range(9000000000):", "  _0 = torch.append(a, i)", "return a"],
        ["return torch.mul(a, 9000000000)"],
        ["for i in range(60):", "  a = torch.add(a, a)", "return a"],
    ],
)
def test_the_budget_bounds_time_and_memory(lines):
    with pytest.raises(OutOfBudgetError):
        run("a: List[int]) -> List[int]", *lines, arguments=([1],), budget=10_000)
