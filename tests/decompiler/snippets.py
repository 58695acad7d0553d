"""Models made of a few lines of old code, and the Python that is generated for them."""

import importlib.util
import io
import textwrap
import warnings

import pytest
import torch

import modelconv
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


def scripted(module, *example):
    """`module` as a script, or as a trace of an example, saved and then loaded by modelconv."""
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch cannot write TorchScript")
    saved = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compiled = torch.jit.trace(module, example) if example else torch.jit.script(module)
        torch.jit.save(compiled, saved)
        return modelconv.jit.load(io.BytesIO(saved.getvalue()))


def forward(body, **members):
    return model(
        "def forward(self, x: Tensor) -> Tensor:\n" + textwrap.indent(textwrap.dedent(body), "  "),
        **members,
    )


def body_of(found):
    method = source_of(found).partition("def forward(")[2].partition("\n\n\n")[0]
    return textwrap.dedent(method.partition(":\n")[2])
