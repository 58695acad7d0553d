"""Small models written as old code, and converting them without a file."""

import torch

from modelconv.api.tensors import from_torch
from modelconv.model import Module
from modelconv.options import WriteOptions
from modelconv.writers import FORMATS
from tests.script.upgrading import model_of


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
