"""A batch norm of the author's own."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from modelconv import script
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover import preamble
from modelconv.decompiler.simplify.settling import settle
from modelconv.runtime.tensors import from_torch
from modelconv.script.ir import types, walk
from tests.decompiler.snippets import build, model, module

COUNT = "if self.norm.training:\n    _{} = torch.add_(self.norm.num_batches_tracked, 1)\n  "
NORM = """return torch.batch_norm(x, None, None, self.norm.running_mean, self.norm.running_var,
    self.norm.training, {}, 1e-5, True)"""


def own_norm(body):
    values = {"running_mean": [0.0], "running_var": [1.0], "num_batches_tracked": 0}
    norm = module(buffers={key: from_torch(torch.tensor(x)) for key, x in values.items()})
    code = f"def forward(self, x: Tensor) -> Tensor:\n  {body}"
    return model(code, submodules={"norm": norm})


@pytest.mark.parametrize("times", [0, 1, 2])
def test_it_counts_as_often_as_it_did(times):
    built = build(own_norm("".join(map(COUNT.format, range(times))) + NORM.format(0.1))).train()
    built(torch.ones(3, 1))
    assert built.norm.num_batches_tracked == times
    assert isinstance(built.norm, nn.BatchNorm1d) == (times == 1)


def test_the_momentum_is_the_one_that_was_set_last():
    choice = "if {}:\n    m = {}\n  else:\n    m = {}\n  "
    body = choice.format("self.norm.training", 0.1, 0.0)
    body += choice.format("torch.gt(torch.size(x, 0), 2)", 0.5, "m")
    built = build(own_norm(body + NORM.format("m"))).train()
    built(torch.ones(3, 1))
    assert built.norm.running_mean.item() == 0.5


def test_a_momentum_whose_variable_is_assigned_again_stays():
    body = "if self.norm.training:\n    m = 0.1\n  else:\n    m = 0.\n  "
    body += "if torch.gt(torch.size(x, 0), 2):\n    m = 0.5\n  "
    plan = Plan(script.upgrade(own_norm(body + NORM.format("m"))))
    settle(plan)

    def merged(variable):
        return replace(variable, name="m") if variable.type == types.FLOAT else variable

    plan.rewrite(lambda block: walk.rename_variables(block, merged))
    before = list(plan.functions())
    preamble.fix_momentum(plan)
    assert list(plan.functions()) == before
