"""The list of passes, and the verifier that the tests run between them."""

import pytest

from modelconv import script
from modelconv.decompiler import passes
from modelconv.decompiler.plan import Plan
from tests.decompiler.snippets import model
from tests.decompiler.verifier import verified_after


def test_each_pass_has_a_name_of_its_own():
    assert len({step.name for step in passes.PASSES}) == len(passes.PASSES)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda plan: plan.rewrite(lambda block: block[1:]), "is read before it is assigned"),
        (lambda plan: plan.root.methods.pop("twice"), "has no twice"),
    ],
)
def test_the_verifier_names_the_pass_that_broke_the_plan(fault, message):
    code = """
        def twice(self, x: Tensor) -> Tensor:
          y = torch.neg(x)
          return torch.mul(y, y)
        def forward(self, x: Tensor) -> Tensor:
          return (self).twice(x, )
    """
    plan = Plan(script.upgrade(model(code, release="1.4")))
    with pytest.raises(AssertionError, match=f"after the pass 'faulty': .*{message}"):
        verified_after(passes.Pass("faulty", fault)).run(plan)
