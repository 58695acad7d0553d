"""Models made of a few lines of old code, and the Python that is generated for them."""

import importlib.util
import textwrap

import torch

from modelconv import script
from modelconv.decompiler.generate import generate
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from modelconv.runtime import build as runtime
from modelconv.runtime.tensors import from_torch
from modelconv.writers import python
from modelconv.writers.options import WriteOptions


def tensor(*shape, requires_grad=True):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return from_torch(values.requires_grad_(requires_grad))


def module(code="", **members):
    text = textwrap.dedent(code)
    return Module(code=Source("code/model.py", lambda: text) if code else None, **members)


def model(code="", constants=(), name="net", release="1.2", **members):
    root = module(code, **members)
    return Model(root, name, releases=Releases.of(release), constants=dict(enumerate(constants)))


def source_of(found):
    return generate(found, script.upgrade(found)).source


def build(found):
    return runtime.build(found)[0]


def imported(folder):
    spec = importlib.util.spec_from_file_location("model", folder / "model.py")
    generated = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generated)
    return generated


def written_and_loaded(found, tmp_path):
    python.write(found, tmp_path / "out", WriteOptions())
    return imported(tmp_path / "out").load()
