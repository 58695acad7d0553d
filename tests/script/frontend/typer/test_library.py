"""Free functions stay functions, and are pasted where their callers' code decides their meaning."""

import textwrap
from dataclasses import replace

import pytest
import torch
from torch.jit._serialization import load

from modelconv import script
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from modelconv.writers import torchscript
from modelconv.writers.options import WriteOptions
from tests.decompiler.snippets import build, source_of, tensor

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.arange(6.0).view(2, 3)
SCALE = """
def scale(x: Tensor, by: float, negate: bool=False) -> Tensor:
  if negate:
    y = torch.neg(x)
  else:
    y = x
  return torch.mul(y, by)
"""


def model_of(body, functions, release="1.12", parameters="x: Tensor", library="lib"):
    body = textwrap.indent(textwrap.dedent(body).replace("lib.", f"__torch__.{library}."), "    ")
    text = f"class Net(Module):\n  def forward(self, {parameters}) -> Tensor:\n{body}\n"
    functions = functions.replace("lib.", "__torch__.lib.")
    libraries = {
        "__torch__": Source("code/__torch__.py", lambda: text),
        f"__torch__.{library}": Source("code/__torch__/lib.py", lambda: functions),
    }
    root = Module(class_name="__torch__.Net")
    return Model(root, releases=Releases.of(release), libraries=libraries)


def kept(model):
    return [name.rpartition(".")[2] for name in script.upgrade(model).functions]


def test_a_function_is_written_once_under_its_name(tmp_path):
    model = model_of("return lib.scale(lib.scale(x, 2., False), 3., True)", SCALE)
    text = source_of(model)
    assert "def scale(x: Tensor, by: float, negate: bool = False) -> Tensor:" in text
    assert "scale(scale(x, 2.0), 3.0, negate=True)" in text
    torchscript.write(model, tmp_path / "model.ts", WriteOptions())
    scripted = load(str(tmp_path / "model.ts"))
    assert "__torch__.lib.scale" in scripted.code
    assert torch.equal(build(model)(X), X * -6) and torch.equal(scripted(X), X * -6)


def test_a_choice_that_all_callers_share_is_made():
    model = model_of("return lib.scale(lib.scale(x, 2., True), 3., True)", SCALE)
    assert "def scale(x: Tensor, by: float) -> Tensor:" in source_of(model)
    assert torch.equal(build(model)(X), X * 6)


def test_a_function_yields_its_name_to_a_parameter():
    model = model_of("return lib.scale(scale, 2., False)", SCALE, parameters="scale: Tensor")
    assert torch.equal(build(model)(scale=X), X * 2)


def test_an_argument_is_converted_for_the_function_that_gets_it():
    model = model_of("return lib.scale(x, by, False)", SCALE, parameters="x: Tensor, by: float")
    assert "by = torch.sym_float(by)" in source_of(model)


def test_the_caller_sees_what_is_written_to_its_list():
    functions = """
def grow(sizes: List[int]) -> NoneType:
  _0 = torch.append(sizes, 3)
  return None
def pass_on(sizes: List[int]) -> int:
  _1 = lib.grow(sizes)
  return 0
"""
    model = model_of("sizes = [2]\n_0 = lib.pass_on(sizes)\nreturn torch.ones(sizes)", functions)
    assert kept(model) == ["grow", "pass_on"]
    assert build(model)(X).shape == (2, 3)


def test_an_unused_result_keeps_only_a_call_that_acts():
    functions = """
def bump(x: Tensor) -> Tensor:
  return torch.add_(x, 1)
def pick(x: Tensor) -> Tensor:
  return torch.select(x, 0, 99)
"""
    model = model_of("a = lib.bump(x)\nb = lib.pick(x)\nreturn x", functions)
    assert kept(model) == ["bump"]
    assert torch.equal(build(model)(X.clone()), X + 1)


def test_a_view_that_a_function_writes_to_stays_a_view():
    functions = "def bump(x: Tensor) -> Tensor:\n  return torch.add_(x, 1)"
    model = model_of("a = lib.bump(torch.view(torch.relu(x), [-1]))\nreturn a", functions)
    assert ".view(-1)" in source_of(model)


def test_a_rule_sees_what_the_only_caller_shows():
    functions = "def pick(m: Tensor, x: Tensor) -> Tensor:\n  return torch.where(m, x, x)"
    model = model_of("return lib.pick(torch.to(x, 0), x)", functions, "2.6")
    assert kept(model) == ["pick"]
    assert "m.bool()" in source_of(model)


def test_a_function_is_pasted_if_a_rule_fires_for_one_caller_only():
    functions = "def pick(m: Tensor, x: Tensor) -> Tensor:\n  return torch.where(m, x, x)"
    body = "return lib.pick(torch.to(x, 0), lib.pick(torch.gt(x, 0), x))"
    model = model_of(body, functions, "2.6")
    assert kept(model) == []
    assert torch.equal(build(model)(X), X)


@pytest.mark.parametrize(
    ("function", "release"),
    [
        ("return x", "1.12"),
        ('return torch.to(x, torch.device("cpu"))', "1.12"),
        ("return torch.relu(x)", "1.4"),
    ],
)
def test_what_is_pasted(function, release):
    functions = f"def f(x: Tensor) -> Tensor:\n  {function}"
    assert kept(model_of("return lib.f(x)", functions, release)) == []


def test_a_branch_that_only_pasting_rules_out():
    functions = """
def f(x: Tensor, n: int) -> Tensor:
  if torch.gt(n, 5):
    y = torch.relu(x, x)
  else:
    y = torch.neg(x)
  return y
"""
    assert torch.equal(build(model_of("return lib.f(x, 1)", functions))(X), -X)


def test_a_union_leaves_out_a_class_that_cannot_be_made():
    absent = """
class Sparse:
  def __init__(self: lib.Sparse) -> NoneType:
    ops.prim.RaiseException("it needs another package")
    return None
"""
    body = """
        if isinstance(x, Tensor):
          y = torch.neg(unchecked_cast(Tensor, x))
        else:
          y = torch.zeros([1])
        return y
    """
    model = model_of(body, absent, parameters="x: Union[Tensor, __torch__.lib.Sparse]")
    assert "Sparse" not in source_of(model)
    assert torch.equal(build(model)(X), -X)


def test_a_default_that_is_a_tensor(tmp_path):
    functions = "def f(x: Tensor, y: Tensor=CONSTANTS.c0) -> Tensor:\n  return torch.add(x, y)"
    model = replace(model_of("return lib.f(x, x)", functions), constants={0: tensor(3)})
    torchscript.write(model, tmp_path / "model.ts", WriteOptions())
    assert torch.equal(load(str(tmp_path / "model.ts"))(X), X * 2)
