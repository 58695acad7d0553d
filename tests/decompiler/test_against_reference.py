"""The generated Python does what the evaluator does, by the comparison of `verify --run`."""

import os

import pytest

from modelconv.api.prepare import open_prepared
from modelconv.runtime.examples import Question
from modelconv.script.quantization.forms import for_code
from modelconv.verification.compare import compare_runs
from tests import cases
from tests.decompiler.random_scripts import script
from tests.decompiler.random_traces import trace
from tests.runtime.models import write

SEEDS = range(int(os.environ.get("MODELCONV_RANDOM_PROGRAMS", "40")))
FOLDERS = "architectures models/1.2.0 later/1.4.0 modern/1.12.1 layers/2.6.0 quantized/1.12.1 runs"


def differences(model, path, arguments, method=None):
    write(model, path, "python")
    return compare_runs(model, path, "python", Question((), arguments, method)).differences


@pytest.mark.parametrize("make", [script, trace])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(make, seed, tmp_path):
    model, arguments = make(seed)
    assert differences(model, tmp_path / "new", arguments) == []


@cases.each(*FOLDERS.split(), where=lambda case: case.facts["calls"])
def test_a_sample(case, tmp_path):
    call = case.calls[0]
    method = None if call.method == "__call__" else call.method
    with open_prepared(case.source) as model:
        assert differences(for_code(model, False)[0], tmp_path / "new", call.args, method) == []
