"""A batch norm of the author's own."""

import pytest
import torch
from torch import nn

from modelconv.runtime.tensors import from_torch
from tests.decompiler.snippets import build, model, module

COUNT = "if self.norm.training:\n    _{} = torch.add_(self.norm.num_batches_tracked, 1)\n  "
NORM = """return torch.batch_norm(x, None, None, self.norm.running_mean, self.norm.running_var,
    self.norm.training, {}, 1e-5, True)"""


def own_norm(body):
    values = {"running_mean": [0.0], "running_var": [1.0], "num_batches_tracked": 0}
    norm = module(buffers={key: from_torch(torch.tensor(x)) for key, x in values.items()})
    code = f"def forward(self, x: Tensor) -> Tensor:\n  {body}"
    return build(model(code, submodules={"norm": norm})).train()


@pytest.mark.parametrize("times", [0, 1, 2])
def test_it_counts_as_often_as_it_did(times):
    built = own_norm("".join(map(COUNT.format, range(times))) + NORM.format(0.1))
    built(torch.ones(3, 1))
    assert built.norm.num_batches_tracked == times
    assert isinstance(built.norm, nn.BatchNorm1d) == (times == 1)


def test_the_momentum_is_the_one_that_was_set_last():
    choice = "if {}:\n    m = {}\n  else:\n    m = {}\n  "
    body = choice.format("self.norm.training", 0.1, 0.0)
    body += choice.format("torch.gt(torch.size(x, 0), 2)", 0.5, "m")
    built = own_norm(body + NORM.format("m"))
    built(torch.ones(3, 1))
    assert built.norm.running_mean.item() == 0.5
