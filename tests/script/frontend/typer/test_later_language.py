"""The language of 1.5 and later gives the recorded answers, and admits no more than it needs."""

import textwrap

import pytest
import torch
from torch.jit._serialization import load

import modelconv
from modelconv import script
from modelconv.decompiler.generate import generate
from modelconv.errors import CodeError
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


@cases.each("modern")
def test_python_gives_the_old_answers(case):
    case.check_module(modelconv.load(case.source))


@cases.each("modern")
def test_torchscript_gives_the_old_answers(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "model.ts")
    case.check_module(load(str(tmp_path / "model.ts")))


def test_weights_that_setstate_builds_of_numbers():
    case = cases.load("modern/1.12.1/saved_state_as_numbers")
    case.check_state(modelconv.load_state_dict(case.source))


def model_of(body, members="", others=""):
    lines = [members, "def forward(self, x: Tensor) -> Tensor:", f"  {body}", "  return x"]
    text = "class Net(Module):\n" + textwrap.indent("\n".join(lines), "  ") + f"\n{others}"
    libraries = {"__torch__": Source("code/__torch__.py", lambda: text)}
    root = Module(class_name="__torch__.Net")
    return Model(root, releases=Releases.of("1.12"), libraries=libraries)


def python_of(*parts):
    model = model_of(*parts)
    return generate(model, script.upgrade(model)).source


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        (['with open("a"):\n    pass'], "open"),
        (["with x:\n    pass"], "cannot be entered"),
        (["y = isinstance(x, exit)"], "exit"),
        (["y = torch.autograd.profiler(x)"], "no operator"),
        (['y = ops.c10d.send(x, "a")'], "c10d::send"),
        (["y = ops.prim.rpc_sync(x)"], "prim::rpc_sync"),
        (['torch.save(x, "a")'], "aten::save"),
        (["pass", 'size : Final[int] = open("a")'], "open"),
        (["pass", "size : Final[int] = torch.manual_seed(1)"], "no constant"),
        (["pass", '__forward_hooks__ = ["exec"]'], "hook that the class lacks"),
        (["pass", "__forward_hooks__ = exit()"], "exit"),
        (["y = __torch__.E.A", "", 'class E(Enum):\n  A = eval("1")'], "eval"),
        (["y = __torch__.E.A", "", "class E(Enum):\n  A = 1\n  __class__ = 2"], "__class__"),
        (["y = uninitialized(__torch__.torch.classes.acme.Box)"], "look for one named acme"),
    ],
)
def test_refused(parts, named):
    with pytest.raises(CodeError, match=named):
        python_of(*parts)


@pytest.mark.parametrize(
    ("saved", "raised"),
    [
        ("builtins.ValueError", "ValueError"),
        ("builtins.SystemExit", "RuntimeError"),
        ("a()", "RuntimeError"),
    ],
)
def test_only_plain_exception_classes_are_named(saved, raised):
    assert f'raise {raised}("no")' in python_of(f'ops.prim.RaiseException("no", "{saved}")')


def test_a_special_method_of_a_class_is_left_out():
    other = "class A:\n  def __init__(self) -> None:\n    return None\n"
    other += "  def __del__(self) -> None:\n    print(1)\n    return None"
    text = python_of("y = __torch__.A.__new__(__torch__.A)\n  y.__init__()", "", other)
    assert "class A" in text and "del" not in text.replace("odel", "")


def test_a_tensor_becomes_the_text_that_libtorch_prints():
    text = python_of("ops.prim.RaiseException(str(x))")
    exec(text, names := {})
    with pytest.raises(RuntimeError, match=r"^ 1\.0000\n 2\.5000\n\[ CPUFloatType\{2\} \]$"):
        names["Net"]()(torch.tensor([1, 2.5]))


def test_one_warning_names_the_methods_that_take_a_module():
    methods = "\n".join(
        f"def {name}(self, other: __torch__.Net, x: Tensor) -> Tensor:\n  return torch.neg(x)"
        for name in ("first", "second")
    )
    model = model_of("x = (self).first(self, x)", methods)
    (warning,) = script.upgrade(model).warnings
    assert warning.endswith("called by itself: 'first', 'second'")
