"""Rare forms that torch's printer writes. What is expected is what torch 2.13's loader gave."""

import textwrap

import pytest
import torch

from modelconv import script
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from modelconv.runtime.reference import Reference
from modelconv.script.evaluate.machine import RaisedError
from tests.cases import assert_same
from tests.decompiler import snippets

_CLASSES = """
class Guard:
  def __init__(self: __torch__.Guard) -> NoneType:
    return None
  def __enter__(self: __torch__.Guard) -> int:
    return 3
  def __exit__(self: __torch__.Guard, a: Any, b: Any, c: Any) -> bool:
    return True
class Side(Enum):
  LEFT = 1
"""


def model_of(parameters, *lines):
    head = f"class Net(Module):\n  def forward(self, {parameters}) -> Any:\n"
    text = head + textwrap.indent("\n".join(lines), "    ") + _CLASSES
    libraries = {"__torch__": Source("code/__torch__.py", lambda: text)}
    root = Module(class_name="__torch__.Net")
    return Model(root, releases=Releases.of("2.13"), libraries=libraries)


@pytest.fixture(params=["python", "reference"])
def module_of(request):
    if request.param == "python":
        return lambda *code: snippets.build(model_of(*code))
    return lambda *code: Reference(script.upgrade(model_of(*code)))


@pytest.mark.parametrize(
    ("given", "answer"), [([1], (True, False)), ((1,), (False, True)), (True, (False, False))]
)
def test_any_list_and_any_tuple(module_of, given, answer):
    module = module_of("a: Any", "return (isinstance(a, list), isinstance(a, (int, tuple)))")
    assert module(given) == answer


def test_none_is_no_list(module_of):
    module = module_of(
        "n: int",
        "a : Optional[List[float]] = None",
        "if isinstance(a, (list, tuple)):",
        "  n = torch.len(unchecked_cast(List[float], a))",
        "return n",
    )
    assert module(4) == 4


def test_a_tuple_fits_a_union_that_has_a_wider_one(module_of):
    wide = "Union[Tuple[Optional[int], Optional[int]], int]"
    module = module_of(
        "a: Optional[Tuple[int, int]]",
        f"b : Optional[{wide}] = a",
        f"return unchecked_cast({wide}, b)",
    )
    assert module((1, 2)) == (1, 2)


def test_a_generator_is_an_argument(module_of):
    module = module_of("g: Optional[Generator]", "return torch.rand([2], generator=g)")
    expected = torch.rand(2, generator=torch.Generator().manual_seed(1))
    assert_same(module(torch.Generator().manual_seed(1)), expected)


def test_exit_swallows_no_exception(module_of):
    module = module_of(
        "n: int",
        "guard = __torch__.Guard.__new__(__torch__.Guard)",
        "with guard as k:",
        "  if torch.lt(n, k):",
        '    ops.prim.RaiseException("small", "builtins.ValueError")',
        "return n",
    )
    assert module(3) == 3
    with pytest.raises((ValueError, RaisedError), match="small"):
        module(2)


def test_an_awaitable_runs_at_its_first_wait(module_of):
    module = module_of(
        "x: Tensor",
        "def __awaitable_function():",
        "  return torch.mul(x, 2)",
        "later = awaitable(__awaitable_function)",
        "_0 = torch.add_(x, 1)",
        "first = ops.prim.awaitable_wait(later)",
        "_1 = torch.add_(x, 1)",
        "return [first, ops.prim.awaitable_wait(later)]",
    )
    assert_same(module(torch.tensor(1)), [torch.tensor(4)] * 2)


def test_texts_of_values(module_of):
    module = module_of(
        "s: str, r: float, z: complex",
        'return (torch.format(s, r, [z], 0), torch.percentFormat("%s %d", r, r))',
    )
    assert module("{} {0} {}", 1e12, 1 - 2j) == (
        "1000000000000. {0} [1.-2.j]",
        "1000000000000. 1000000000000",
    )


def test_texts_of_enums_and_tensors(module_of):
    module = module_of("x: Tensor", 'return (str([__torch__.Side.LEFT]), torch.format("{}", x))')
    assert module(torch.tensor(1)) == ("[Enum<Side.LEFT>]", "1\n[ CPULongType{} ]")


@pytest.mark.parametrize(
    "call",
    [
        "torch.sparse_csr_tensor(torch.arange(3), a, torch.ones([2]), [2, 2])",
        "torch._convert_indices_from_coo_to_csr(a, 2)",
        "torch._convert_indices_from_csr_to_coo(a, a)",
    ],
)
def test_a_sparse_index_out_of_range_raises(module_of, call):
    with pytest.raises((RuntimeError, RaisedError), match=r"out of range|col_indices"):
        module_of("a: Tensor", f"return {call}")(torch.tensor([0, 9]))
