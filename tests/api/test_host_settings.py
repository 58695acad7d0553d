"""The settings of the program that loads a model do not change what the model computes."""

from contextlib import contextmanager

import pytest
import torch

import modelconv
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


@contextmanager
def other_defaults():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


class UnderOtherDefaults:
    def __init__(self, source):
        with other_defaults():
            self._module = modelconv.load(source)

    def __getattr__(self, name):
        return other_defaults()(getattr(self._module, name))


@cases.each("models")
def test_model(case):
    case.check_calls(UnderOtherDefaults(case.source))


@cases.each("operators")
def test_operator(case):
    case.check_calls(UnderOtherDefaults(case.source))


def test_a_later_file_warns_of_another_default_dtype():
    with other_defaults(), pytest.warns(UserWarning, match="default dtype is torch.float64"):
        modelconv.load(cases.load("callers/1.12.1/containers").source)


@pytest.mark.filterwarnings("error")
def test_an_early_file_does_not():
    with other_defaults():
        assert isinstance(modelconv.load(cases.SAMPLES / "old.pb"), torch.nn.Module)
