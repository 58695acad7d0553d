"""The facts from 1.5 on, against what torch computes from operands of every kind."""

import itertools
from contextlib import suppress

import pytest
import torch

from modelconv.model import DType
from modelconv.releases import Release, Releases
from modelconv.script.analysis.facts import result_type
from modelconv.script.ir import tree, types
from modelconv.script.ir.types import Facts, Kind
from modelconv.script.operators import build
from modelconv.script.operators.records import record, record_lines
from modelconv.script.operators.schemas import LATER, today_schemas

pytestmark = pytest.mark.filterwarnings("ignore")

RELEASE = Release(LATER)
DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64)
SHAPES = ((), (2,), (2, 2), (2, 2, 2))
NUMBERS = {Kind.INT: 1, Kind.FLOAT: 0.5, Kind.NUMBER: 0.5, Kind.BOOL: False}


def dtype_of(tensor):
    return DType[str(tensor.dtype).removeprefix("torch.")]


def known(tensor):
    facts = Facts(frozenset({dtype_of(tensor)}), tensor.dim(), tensor.dim() > 0)
    return tree.Var("x", types.TENSOR.knowing(facts))


def operands(schema, first, second):
    """Values for the required arguments, whose tensors are `first` and then all `second`."""
    tensors = itertools.chain([first], itertools.repeat(second))
    for argument in (x for x in schema.arguments if not x.has_default):
        if argument.type == types.TENSOR:
            yield next(tensors)
        elif argument.type == types.list_of(types.TENSOR):
            yield [next(tensors), next(tensors)]
        elif argument.type == types.list_of(types.INT):
            yield [1] * (argument.size or 1)
        else:
            yield NUMBERS[argument.type.kind]


def as_operand(value, describe):
    if isinstance(value, list):
        return [as_operand(item, describe) for item in value]
    return describe(value) if isinstance(value, torch.Tensor) else value


def results(name):
    """Calls of the operator that run, each with its first tensor and the facts of that."""
    kinds = [torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in SHAPES]
    # Called through torch.ops, the `prim_` overloads can crash torch.
    for schema in (x for x in today_schemas(name) if not x.mutates and "prim_" not in x.overload):
        packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
        count = sum("Tensor" in str(x.type) for x in schema.arguments if not x.has_default)
        has_two = count > 1 or name in ("aten::cat", "aten::stack")
        for first, second in itertools.product(kinds, kinds[::3] if has_two else kinds[:1]):
            with suppress(LookupError, RuntimeError, TypeError, ValueError, build.Unexpressible):
                values = list(operands(schema, first, second))
                result = getattr(packet, schema.overload or "default")(*values)
                # Once with all that can be known, and once with nothing known of the second.
                for hidden in (None, second):

                    def describe(x, hidden=hidden):
                        return tree.Var("x", types.TENSOR) if x is hidden else known(x)

                    call = build.today(name, *(as_operand(x, describe) for x in values))
                    kind = result_type(call, RELEASE)
                    if isinstance(result, torch.Tensor) and kind.kind is Kind.TENSOR:
                        yield result, kind.facts
                    elif isinstance(result, list | tuple) and result and "Tensor" in str(kind):
                        yield result[0], kind.args[0].facts


def test_facts_hold_for_promoted_complex_and_unbatched_operands():
    checked, wrong = 0, set()
    for name in record_lines():
        if name.startswith("aten::") and LATER in record(name).facts and name != "aten::cuda":
            for tensor, facts in results(name):
                checked += 1
                if (
                    dtype_of(tensor) not in facts.dtypes
                    or facts.rank not in (None, tensor.dim())
                    or (facts.has_dims and not tensor.dim())
                ):
                    wrong.add(name)
    assert checked > 3000
    assert not wrong


@pytest.mark.parametrize(("releases", "rank"), [("1.6-1.8", 4), ("1.9-1.11", None)])
def test_a_convolution_gave_a_batch_until_it_took_single_samples(releases, rank):
    release = Release(Releases.of(releases))
    call = build.today("conv2d", tree.Var("x", types.TENSOR), known(torch.ones(1, 1, 1, 1)))
    facts = result_type(call, release).facts
    assert (facts.rank, facts.floating, release.straddled) == (rank, True, set())
