"""Modules that differ only in their settings share a class."""

import pytest

from modelconv.decompiler.emit import merging
from tests.decompiler.snippets import build, model, module, tensor

BLOCK = """
    def forward(self, x: Tensor) -> Tensor:
      return torch.neg(torch.conv1d(x, self.conv.weight, None, [{}], [{}], [1], 1))
"""


def two_blocks():
    def block(stride, padding):
        conv = module(parameters={"weight": tensor(1, 1, 3)})
        return module(BLOCK.format(stride, padding), submodules={"conv": conv})

    return build(model(submodules={"a": block(1, 2), "b": block(3, 0)}))


def settings(built):
    return [(block.conv.stride, block.conv.padding) for block in built.children()]


def test_settings_become_arguments():
    built = two_blocks()
    assert type(built.a) is type(built.b)
    assert settings(built) == [((1,), (2,)), ((3,), (0,))]


@pytest.mark.parametrize(
    "fault",
    [lambda column: (), lambda column: column and ("the same",)],
    ids=["a difference is overlooked", "two settings share an argument"],
)
def test_a_wrong_class_is_not_kept(fault, monkeypatch):
    column = merging._column
    monkeypatch.setattr(merging, "_column", lambda *given: fault(column(*given)))
    built = two_blocks()
    assert type(built.a) is not type(built.b)
    assert settings(built) == [((1,), (2,)), ((3,), (0,))]
