"""Equal copies of a function are written once, and others of its name tell their module."""

from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from tests.decompiler.snippets import source_of

NET = """\
class Net(Module):
  __parameters__ = []
  training : bool
  def forward(self: __torch__.Net, x: Tensor) -> Tensor:
    return __torch__.far.pad(__torch__.twin.pad(__torch__.near.pad(x, ), ), )
"""
PAD = "def pad(x: Tensor) -> Tensor:\n  return torch.{}(torch.flip(x, [0]))\n"


def test_only_equal_copies_are_merged():
    texts = {".near": PAD.format("sin"), ".twin": PAD.format("sin"), ".inner": PAD.format("cos")}
    texts[".far"] = "def pad(x: Tensor) -> Tensor:\n  return __torch__.inner.pad(x, )\n"
    libraries = {
        f"__torch__{name}": Source("code.py", lambda text=text: text)
        for name, text in {"": NET, **texts}.items()
    }
    root = Module(class_name="__torch__.Net")
    source = source_of(Model(root, releases=Releases.of("1.12"), libraries=libraries))
    assert (source.count("torch.sin("), source.count("torch.cos(")) == (1, 1)
    assert "return pad(near_pad(near_pad(x)))" in source
    assert source.count("pad(x: ") == 2
