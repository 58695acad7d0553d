"""Converted code with gradients on, where today's autograd is stricter than the old one."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import modelconv
from tests import cases
from tests.script.upgrading import program_of, upgraded

pytestmark = pytest.mark.filterwarnings("ignore")


def gradients(module, result):
    sum(tensor.square().sum() for tensor in tree_leaves(result)).backward()
    return {name: weight.grad for name, weight in module.named_parameters()}


@cases.each("models", "later", "architectures", "language", where=lambda case: case.calls)
def test_the_answers_are_the_same_with_gradients_on(case):
    call = case.calls[0]
    result = getattr(modelconv.load(case.source), call.method)(*call.args)
    case.check_result(result, call.result)


@pytest.mark.parametrize(
    ("name", "make_layer", "uses"),
    [
        ("1.2.0/lstm_cell", lambda: torch.nn.LSTMCell(3, 2), 1),
        ("1.2.0/gru_cell", lambda: torch.nn.GRUCell(3, 2), 1),
        ("1.1.0/self_attention", lambda: torch.nn.MultiheadAttention(4, 2), 3),
    ],
)
def test_a_layer_that_writes_to_its_chunks_has_the_gradients_of_torch_s_own(name, make_layer, uses):
    case = cases.load(f"language/{name}")
    (x,) = case.calls[0].args
    converted, stock = modelconv.load(case.source), torch.nn.ModuleDict({"layer": make_layer()})
    stock.load_state_dict(case.state)
    expected = gradients(stock, stock.layer(*[x] * uses))
    torch.testing.assert_close(gradients(converted, converted(x)), expected)


@pytest.mark.parametrize(
    "code",
    [
        """
        def forward(self, x: Tensor) -> Tensor:
          a, b = torch.chunk(x, 2, 0)
          return self.other(a)
        def other(self, piece: Tensor) -> Tensor:
          return torch.relu_(piece)
        """,
        """
        def forward(self, x: Tensor) -> Tensor:
          return torch.relu_(self.other(x)[0])
        def other(self, whole: Tensor) -> List[Tensor]:
          return torch.chunk(whole, 2, 0)
        """,
    ],
)
def test_a_piece_may_be_written_in_another_method(code):
    assert list(program_of(code).helpers) == ["separate_views"]


def test_a_sum_that_a_loop_splits_again_keeps_its_views():
    code = """
        def forward(self, x: Tensor) -> Tensor:
          whole = torch.mm(x, x)
          for i in range(3):
            a, b = torch.chunk(whole, 2, 0)
            x = torch.relu_(a)
          return x
        """
    assert "separate_views" in upgraded(code)
