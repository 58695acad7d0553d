"""Constants and attributes, in the code or in a file."""

import torch

from modelconv.model import Attribute
from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, source_of, tensor


def test_a_small_constant_is_written_exactly_and_a_large_one_is_stored():
    small, large = torch.tensor([0.1, -0.0, 1e-45, float("inf")]), torch.randn(4, 100)
    found = model(
        "def forward(self) -> Tuple[Tensor, Tensor]:\n  return (CONSTANTS.c0, CONSTANTS.c1)",
        constants=[from_torch(small), from_torch(large)],
    )
    assert "[0.1, -0.0, 1e-45, math.inf]" in source_of(found)
    built = build(found)
    assert all(map(torch.equal, built(), (small, large)))
    assert not built.state_dict()


def test_an_attribute_that_is_a_weight_follows_it():
    weight = tensor(20)
    attributes = {"weights": Attribute("List[Tensor]", [weight])}
    built = build(model(parameters={"weight": weight}, attributes=attributes))
    assert built.weights[0].data_ptr() == built.weight.data_ptr()
    assert built.double().weights[0].dtype == torch.float64
