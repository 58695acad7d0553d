"""Settings for the whole suite."""

from unittest import mock

import pytest
import torch
from hypothesis import settings

from modelconv.decompiler import passes
from modelconv.script import pipeline
from tests.decompiler.verifier import verified_after
from tests.script.ir.verifier import verify

pytest.register_assert_rewrite("tests.cases")

# Property tests try the same examples on every run, however busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The models are tiny, and test processes may run side by side.
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """Every program that a test compiles in this process is verified after each pass."""
    stages = pipeline.stages

    def verified(model):
        is_upgraded = False
        for name, program in stages(model):
            is_upgraded = name == "rules" or (is_upgraded and name != "typer")
            verify(program, is_upgraded)
            yield name, program

    with mock.patch.object(pipeline, "stages", verified):
        yield


@pytest.fixture(autouse=True, scope="session")
def verified_decompiler():
    """So is every plan, after each pass of the decompiler."""
    with mock.patch.object(passes, "PASSES", tuple(map(verified_after, passes.PASSES))):
        yield
