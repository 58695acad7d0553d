"""The evaluator on real tensors gives the recorded answers on its own."""

import importlib.util

import pytest
import torch

from modelconv import script
from modelconv.api.prepare import open_prepared
from modelconv.runtime.reference import Reference
from modelconv.script.quantization.forms import for_code
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDERS = (
    "models operators language layers later modern callers runs quantized hidden-weights"
    " torchvision"
)


def reference_of(case):
    with open_prepared(case.source) as model:
        return Reference(script.upgrade(for_code(model, dequantize=False)[0]))


def answers(reference, case):
    for call in case.calls:
        with torch.set_grad_enabled(case.facts.get("grad", False)):
            if call.method == "__call__":
                yield reference(*call.args), call.result
            else:
                yield reference.run(call.method, *call.args), call.result


@cases.each(*FOLDERS.split(), where=lambda case: case.facts["calls"])
def test_the_recorded_calls(case):
    if case.name.startswith("torchvision") and not importlib.util.find_spec("torchvision"):
        pytest.skip("it needs torchvision")
    reference = reference_of(case)
    case.check_state(reference.state_dict(), ordered=False)
    for result, recorded in answers(reference, case):
        case.check_result(result, recorded)
