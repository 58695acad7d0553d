"""Small models written as old code, and converting them without a file."""

import pytest
import torch

from modelconv.api.formats import FORMATS
from modelconv.model import Module
from modelconv.runtime.tensors import from_torch
from modelconv.writers.options import WriteOptions
from tests.script.upgrading import model_of

recent_torch = pytest.mark.skipif(torch.__version__ < "2.13", reason="older exporters do less")


def weights(**shapes):
    generator = torch.Generator().manual_seed(0)
    return {
        name: from_torch(torch.randn(shape, generator=generator)) for name, shape in shapes.items()
    }


def layer(**shapes):
    return Module(parameters=weights(**shapes))


def forward(signature, *lines, returns="Tensor", **members):
    """A model whose `forward` has these lines."""
    header = f"def forward(self, {signature}) -> {returns}:"
    return model_of("\n  ".join((header, *lines)) + "\n", **members)


def write(model, path, to, *inputs, example_inputs=None):
    options = WriteOptions(inputs=inputs, example_inputs=example_inputs)
    return FORMATS[to].write(model, path, options)
