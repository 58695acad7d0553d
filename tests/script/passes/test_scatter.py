"""torch_scatter's operators, against what the real library computed."""

import pytest
from torch.jit._serialization import load

import modelconv
from modelconv import script
from modelconv.readers import open_model
from modelconv.runtime.reference import Reference
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


@cases.each("torch-scatter")
def test_python_gives_the_librarys_answers(case):
    case.check_module(modelconv.load(case.source))


@cases.each("torch-scatter")
def test_torchscript_does_without_the_library(case, tmp_path):
    report = modelconv.convert(case.source, tmp_path / "model.ts")
    assert any("torch_scatter" in change for change in report.changes)
    case.check_calls(load(str(tmp_path / "model.ts")))


@cases.each("torch-scatter")
def test_the_evaluator_gives_the_librarys_answers(case):
    with open_model(case.source) as model:
        reference = Reference(script.upgrade(model))
    for index, call in enumerate(case.calls):
        result = reference.run(call.method, *call.args)
        case.check_result(result, call.result, f"call {index} ({call.method})")
