"""A scale is written into the code only where it has one value, however that is reached."""

import textwrap

import pytest
import torch

from modelconv.errors import CodeError
from modelconv.model import DType, Tensor
from modelconv.runtime.reference import Reference
from tests.script.upgrading import program_of

X = torch.tensor([0.1, 0.4, 0.8, 1.3])


def program(lines):
    body = textwrap.indent(lines, "  ")
    return program_of(f"def forward(self, x: Tensor, flag: bool) -> Tensor:\n{body}\n", "1.12")


def answer(lines, flag=True):
    """The result of code that leaves a quantized tensor in `q`, and whether it was restated."""
    lowered = program(f"{lines}\nreturn torch.dequantize(q)")
    return Reference(lowered)(X, flag).tolist(), lowered.rounds


@pytest.mark.parametrize(
    "lines",
    [
        "scale = 0.5",
        "scale = torch.div(1.0, 2.0)",
        "scale, other, = (0.5, flag)",
        "scale = torch.mul(torch.q_scale(torch.quantize_per_tensor(x, 0.25, 0, 13)), 2.0)",
    ],
)
def test_a_scale_is_followed(lines):
    quantized = f"{lines}\nq = torch.quantize_per_tensor(x, scale, 0, 13)"
    assert answer(quantized) == ([0, 0.5, 1, 1.5], True)


@pytest.mark.filterwarnings("ignore:.*quantiz.*deprecated")
@pytest.mark.parametrize(
    "lines",
    [
        "if flag:\n  scale = 0.5\nelse:\n  scale = 2.0",
        "scale = 2.0\nfor i in range(2):\n  scale = torch.div(scale, 2.0)",
        "a = [1]\nb = a\n_0 = torch.append(b, 1)\nscale = torch.div(1.0, float(torch.len(a)))",
    ],
)
def test_a_scale_that_changes_is_left_to_the_run(lines):
    quantized = f"{lines}\nq = torch.quantize_per_tensor(x, scale, 0, 13)"
    assert answer(quantized) == ([0, 0.5, 1, 1.5], False)


def test_a_grid_that_differs_between_branches_is_not_guessed():
    lines = """\
if flag:
  q = torch.quantize_per_tensor(x, 0.5, 0, 13)
else:
  q = torch.quantize_per_tensor(x, 0.25, 0, 13)
return torch.dequantize(torch.mean(q))"""
    with pytest.raises(CodeError, match="known only at run time"):
        program(lines)


@pytest.mark.filterwarnings("ignore:.*quantiz.*deprecated")
@pytest.mark.parametrize("source", ["self.step", "CONSTANTS.c0", "torch.mul(self.step, 1)"])
def test_a_scale_that_is_changed_in_place_is_left_to_the_run(source):
    code = f"""
    def forward(self, x: Tensor) -> Tensor:
      step = {source}
      _0 = torch.mul_(step, 2)
      return torch.dequantize(torch.quantize_per_tensor(x, float(step), 0, 13))
    """
    step = Tensor.of([0.25], DType.float32, ())
    lowered = program_of(code, "1.12", [step], buffers={"step": step})
    assert Reference(lowered)(X).tolist() == [0, 0.5, 1, 1.5]
