"""Plans in their three layouts."""

import pytest

import modelconv
from modelconv._protos import syft_containers_pb2 as containers
from modelconv.errors import DamagedError, UnsupportedError
from tests import cases
from tests.readers.archives import contents, flipped, opened
from tests.readers.pysyft.messages import file_of, sample, weights

NAME = "plan_module_script"


def relaid(layout):
    plan = containers.Plan.FromString(sample(NAME))
    shared = {"id": plan.id, "name": plan.name, "torchscript": plan.torchscript, "is_built": True}
    if layout is containers.FlatPlan:
        message = layout(**shared, actions=plan.role.actions, state=plan.role.state)
    else:
        message = layout(**shared, role=plan.role, include_state=True)
    return message.SerializeToString()


@pytest.mark.parametrize("layout", [containers.FlatPlan, containers.MiddlePlan])
def test_the_older_layouts_give_the_same_model(layout):
    assert contents(relaid(layout)) == contents(sample(NAME))
    with opened(relaid(layout)) as model, opened(sample(NAME)) as newest:
        assert (model.name, model.details) == (newest.name, newest.details)
        assert model.root.state_argument == ("0", "1", "2", "3")


@cases.each("pysyft", where=lambda case: case.facts["calls"])
def test_embedded_code_gives_the_recorded_results(case):
    case.check_module(modelconv.load(case.source))


def test_a_plan_with_only_actions_gives_its_weights_and_says_so(tmp_path):
    report = modelconv.convert(file_of(sample("plan_module_actions")), tmp_path / "out.pt")
    assert any("actions and no TorchScript" in warning for warning in report.warnings)


def test_a_plan_with_neither_weights_nor_torchscript_is_refused():
    plan = containers.Plan.FromString(sample("plan_stateless_script"))
    plan.ClearField("torchscript")
    with pytest.raises(UnsupportedError, match="no tensors and no TorchScript"):
        weights(plan)


def test_damage_to_the_torchscript_is_named_and_leaves_the_state_to_salvage():
    data = flipped(sample(NAME), sample(NAME).index(b"PlaceholderModule"))
    with pytest.raises(DamagedError, match=r"in its TorchScript: .*data\.pkl"):
        weights(data)
    assert contents(data, salvage=True)["state"] == contents(sample(NAME))["state"]
