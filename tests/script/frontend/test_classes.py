"""Modules of one class are compiled once, and each still has its own weights."""

from dataclasses import replace

import torch

from modelconv.model import Source
from modelconv.script.frontend.archive import Archive
from modelconv.script.pipeline import stages
from tests.decompiler.snippets import build, model, module, tensor

SCALE = "def forward(self, x: Tensor) -> Tensor:\n  return torch.mul(x, self.gain)"
BOTH = "def forward(self, x: Tensor) -> Tensor:\n  return self.b.forward(self.a.forward(x))"


def scaling(*shape):
    return module(SCALE, parameters={"gain": tensor(*shape)})


def test_alike_modules_are_typed_once():
    found = model(BOTH, submodules={"a": scaling(1), "b": scaling(3), "c": scaling(3, 1)})
    programs = dict(stages(found))
    assert len(programs["typer"].modules) == 3
    assert len(programs["instances"].modules) == 4
    built = build(found)
    assert torch.equal(built(torch.ones(3)), built.a.gain * built.b.gain)


def test_a_module_can_be_passed():
    code = """
    def run(self, layer: __torch__.Layer, x: Tensor) -> Tensor:
      return layer.forward(x)
    def forward(self, x: Tensor) -> Tensor:
      return self.run(self.b, self.run(self.a, x))
    """
    libraries = {"__torch__": Source("code/__torch__.py", lambda: "class Layer(Module):\n  pass")}
    found = model(code, submodules={"a": scaling(1), "b": scaling(3, 1)})
    built = build(replace(found, libraries=libraries))
    assert torch.equal(built(torch.ones(3)), torch.ones(3) * built.a.gain * built.b.gain)


def test_numbered_classes_share_a_parse_only_if_their_code_is_the_same():
    def record(number, factor, bases="(Module)"):
        own = f"__torch__.___torch_mangle_{number}.A"
        text = f"class A{bases}:\n  def f(self: {own}) -> int:\n    return {factor}\n"
        return archive.record(Source(f"code/{number}.py", lambda: text))

    archive = Archive(model(SCALE))
    assert record(1, 2).tree is record(2, 2).tree
    assert record(1, 2).tree is not record(3, 5).tree
    # The objects of two script classes are of two types.
    assert record(4, 2, "").tree is not record(5, 2, "").tree
