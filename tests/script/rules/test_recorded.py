"""Every rule against what an old release computed."""

import pytest
import torch
from torch.jit._serialization import load

import modelconv
from modelconv.api.prepare import open_prepared
from modelconv.script.frontend.typer.helper_library import helper, helper_names
from modelconv.script.rules.engine import all_rules
from tests import cases
from tests.script.rules.firing import rules_fired

pytestmark = pytest.mark.filterwarnings("ignore")

# It only refuses, so no case can run through it.
_ONLY_REFUSES = {"mkldnn_layout"}


@cases.each("operators")
def test_torchscript_gives_the_old_answers(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "model.ts")
    case.check_calls(load(str(tmp_path / "model.ts")))


@cases.each("operators")
def test_python_gives_the_old_answers(case):
    case.check_calls(modelconv.load(case.source))


@cases.each("operators", where=lambda case: "gpu_" in case.name)
def test_gpu_operator_gives_what_its_cpu_twin_gave(case):
    (call,) = case.calls
    *args, _ = call.args
    takes_gpu_branch = torch.tensor(1)
    case.check_result(modelconv.load(case.source)(*args, takes_gpu_branch), call.result)


def test_every_rule_has_a_recorded_case():
    fired = set()
    for case in cases.find("operators", "torchvision", "quantized"):
        with open_prepared(case.source) as model:
            fired |= rules_fired(model)
    assert {rule.name for rule in all_rules()} - fired == _ONLY_REFUSES


@pytest.mark.parametrize("name", helper_names())
def test_helper_is_in_the_language_of_both_outputs(name):
    assert helper(name).function.name == name


def test_no_call_is_deprecated(recwarn):
    case = cases.load("operators/2.13.0/deprecated")
    module, was_always = modelconv.load(case.source), torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        case.check_calls(module)
    finally:
        torch.set_warn_always(was_always)
    assert [x for x in recwarn if "deprecated" in str(x.message)] == []
