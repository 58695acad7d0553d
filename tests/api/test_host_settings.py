"""The settings of the program that loads a model do not change what the model computes."""

from contextlib import contextmanager

import pytest
import torch

import modelconv
from modelconv.releases import version
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


@contextmanager
def other_defaults(dtype=torch.float64):
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


class UnderOtherDefaults:
    def __init__(self, case):
        # From 1.5 on the default dtype counts, as it did then, and `load` warns of it.
        is_later = version(case.facts["producer"]) >= (1, 5)
        self._dtype = torch.float32 if is_later else torch.float64
        with other_defaults(self._dtype):
            self._module = modelconv.load(case.source)

    def __getattr__(self, name):
        return other_defaults(self._dtype)(getattr(self._module, name))


@cases.each("models")
def test_model(case):
    case.check_calls(UnderOtherDefaults(case))


@cases.each("operators")
def test_operator(case):
    case.check_calls(UnderOtherDefaults(case))


def test_a_later_file_warns_of_another_default_dtype():
    with other_defaults(), pytest.warns(UserWarning, match="default dtype is torch.float64"):
        modelconv.load(cases.load("callers/1.12.1/containers").source)


@pytest.mark.filterwarnings("error")
def test_an_early_file_does_not():
    with other_defaults():
        assert isinstance(modelconv.load(cases.SAMPLES / "old.pb"), torch.nn.Module)
