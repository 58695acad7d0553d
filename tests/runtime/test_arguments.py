"""Arguments become their declared types. What is expected is what torch 2.13's loader gave."""

import pickle
from collections import namedtuple
from enum import Enum

import numpy as np
import pytest
import torch

from modelconv import script
from modelconv.model import Attribute, Model, Module, Source
from modelconv.releases import Releases
from modelconv.runtime.reference import Reference
from tests.cases import assert_same
from tests.decompiler import snippets

BYTE = torch.tensor([200], dtype=torch.uint8)
Point = namedtuple("Point", "x y")
Side = Enum("Side", "LEFT RIGHT")
_TYPES = """
class Point(NamedTuple):
  x : float
  y : int
class Side(Enum):
  LEFT = 1
  RIGHT = 2
"""


def model_of(root, child="  pass", **members):
    text = f"class Net(Module):\n{root}\nclass Child(Module):\n{child}\n{_TYPES}"
    submodules = {"child": Module(class_name="__torch__.Child")}
    net = Module(class_name="__torch__.Net", submodules=submodules, **members)
    libraries = {"__torch__": Source("code/__torch__.py", lambda: text)}
    return Model(net, releases=Releases.of("2.13"), libraries=libraries)


def method(kind, result):
    return f"  def forward(self, x: Tensor, a: {kind}) -> Any:\n    return {result}"


# The parameter's type, the result, the argument, and the answer.
ANSWERS = [
    ("float", "torch.mul(x, a)", 2, torch.tensor([400.0])),
    ("Optional[float]", "a", 2, 2.0),
    ("bool", "a", 1, True),
    ("List[int]", "torch.eq(a, [1, 2])", torch.Size([1, 2]), True),
    ("List[float]", "torch.mul(x, a[0])", (2,), torch.tensor([400.0])),
    ("Dict[str, Tuple[float, int]]", "a", {"k": [1, 2]}, {"k": (1.0, 2)}),
    ("__torch__.Point", "a.x", (1, 2), 1.0),
    ("__torch__.Side", "torch.eq(a, __torch__.Side.RIGHT)", Side.RIGHT, True),
    ("Device", "torch.eq(ops.prim.device(x), a)", "cpu", True),
    ("int", "torch.to(x, a)", torch.float16, BYTE.half()),
    ("int", "torch.eq(ops.prim.dtype(x), a)", torch.uint8, True),
    ("int", "torch.eq(ops.prim.layout(x), a)", torch.strided, True),
    ("Optional[int]", "torch.ones([1], dtype=a)", torch.int8, torch.ones(1, dtype=torch.int8)),
]
# The folder leaves these alone in a method that the model itself may call.
LOADED_ANSWERS = [
    ("int", "torch.add(a, 1)", torch.tensor(3), 4),
    ("int", "torch.eq(a, 6)", torch.float32, True),
    ("List[int]", "a", np.array([1, 2]), [1, 2]),
    ("str", "a", b"ab", "ab"),
    ("bool", "torch.__is__(a, False)", None, True),
]


@pytest.mark.parametrize(("kind", "result", "given", "answer"), ANSWERS + LOADED_ANSWERS)
def test_a_loaded_module_converts(kind, result, given, answer):
    module = snippets.build(model_of(method(kind, result), method(kind, result)))
    for each in (module, module.child, pickle.loads(pickle.dumps(module))):
        assert_same(each(BYTE, given), answer)
        assert_same(each(BYTE, a=given), answer)


@pytest.mark.parametrize(("kind", "result", "given", "answer"), ANSWERS + LOADED_ANSWERS)
def test_the_reference_converts(kind, result, given, answer):
    reference = Reference(script.upgrade(model_of(method(kind, result))))
    assert_same(reference(BYTE, given), answer)


@pytest.mark.parametrize(("kind", "result", "given", "answer"), ANSWERS)
def test_a_folder_converts(kind, result, given, answer, tmp_path):
    model = model_of(method(kind, result), method(kind, result))
    module = snippets.written_and_loaded(model, tmp_path)
    assert_same(module(BYTE, given), answer)
    assert_same(module.child(BYTE, given), answer)


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        ("float", "torch.dropout(x, a, False)"),
        ("float", "torch.gt(torch.mul(a, 0.5), 1.)"),
        ("List[int]", "torch.view(x, a)"),
        ("List[Tensor]", "torch.add(torch.cat(a), a[0])"),
        ("int", "torch.sum(x, [a])"),
    ],
)
def test_a_folder_converts_nothing_that_makes_no_difference(kind, result):
    assert "a = " not in snippets.source_of(model_of(method(kind, result)))


def test_the_model_shares_its_lists_with_itself_and_not_with_its_caller(tmp_path):
    root = """  def forward(self, a: List[int]) -> List[int]:
    torch.extend(self.seen, a)
    (self.child).forward(self.seen)
    torch.clear(a)
    return self.seen"""
    child = "  def forward(self, a: List[int]) -> None:\n    torch.append(a, 0)\n    return None"
    model = model_of(root, child, attributes={"seen": Attribute("List[int]", [])})
    module, mine = snippets.build(model), [5]
    assert [module(mine), module(mine)] == [[5, 0], [5, 0, 5, 0]]
    module.child(mine)
    assert snippets.written_and_loaded(model, tmp_path)(mine) == [5, 0]
    assert mine == [5]
