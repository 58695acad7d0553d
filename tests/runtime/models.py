"""Small models written as old code, and converting them without a file."""

import pytest
import torch

from modelconv.api.formats import FORMATS
from modelconv.model import Attribute, Model, Module, Source
from modelconv.releases import Releases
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


def write(model, path, to, *inputs, **options):
    return FORMATS[to].write(model, path, WriteOptions(inputs=inputs, **options))


def later(*lines, members="", **fields):
    """A model of 1.12 with `forward(x)`. `members` declares its attributes, as "n : int"."""
    declared = "".join(f"  {line}\n" for line in members.splitlines())
    body = "\n    ".join(lines)
    code = (
        f"class Net(Module):\n  __parameters__ = []\n{declared}"
        f"  def forward(self: __torch__.Net, x: Tensor) -> Tensor:\n    {body}\n"
    )
    libraries = {"__torch__": Source("code/__torch__.py", lambda: code)}
    root = Module(class_name="__torch__.Net", **fields)
    return Model(root, releases=Releases.of("1.12"), libraries=libraries)


def holding(kind, value, *lines):
    value = from_torch(value) if torch.is_tensor(value) else value
    return later(*lines, members=f"m : {kind}", attributes={"m": Attribute(kind, value)})
