"""Every operator on plain values gives what torch's interpreter gives."""

import cmath
import pickle
from functools import partial

import pytest
import torch

from modelconv import script
from modelconv.runtime.build import build
from modelconv.runtime.reference import Reference
from modelconv.script.evaluate.machine import RaisedError
from tests.script.evaluate import plain_calls
from tests.script.upgrading import model_of

RAISES = object()
ERRORS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)


def outcome(run, given):
    """On a copy, in which no two NaNs are one object."""
    try:
        return run(*pickle.loads(pickle.dumps(given)))
    except (*ERRORS, RaisedError, torch.jit.Error):
        return RAISES


def agree(got, want):
    if type(got) is not type(want):
        return False
    if isinstance(want, dict):
        return agree(list(got.items()), list(want.items()))
    if isinstance(want, list | tuple):
        return len(got) == len(want) and all(map(agree, got, want))
    if isinstance(want, float | complex):
        return cmath.isclose(got, want, rel_tol=1e-14) or (cmath.isnan(got) and cmath.isnan(want))
    return got == want


def is_accident(schema, given):
    """The odd inputs on which TorchScript's answer is not kept. docs/operators.md names them."""
    name, first, last = schema.name.partition("::")[2], given[0], given[-1]
    if name in ("__lshift__", "__rshift__"):
        return not 0 <= last < 60
    if name in ("Int", "factorial"):
        return not isinstance(first, str) and not abs(first) < 21
    if name in ("neg", "abs") and schema.overload == "Scalar":
        return first == 0.1  # it was rounded to float32
    if name == "sort":
        return any(item != item for item in first)
    if name == "sum" and schema.overload == "complex":
        return True  # it emptied the items of its list
    return any(isinstance(value, complex) and cmath.isinf(value) for value in given)


@pytest.fixture(scope="module")
def sweep():
    """A model with a method for each overload, and its calls with torch's answers."""
    found = {f"f{index}": each for index, each in enumerate(plain_calls.plain_schemas())}
    code = "".join(plain_calls.method(name, *each) for name, each in found.items())
    functions = code.replace("self, ", "").replace(" torch.", " ops.aten.")
    unit = torch._C.CompilationUnit(functions.replace(" ops.", " torch.ops."))
    calls = [
        (name, schema, given, outcome(getattr(unit, name), given))
        for name, (schema, kinds) in found.items()
        for given in plain_calls.calls(schema, kinds)
        if not is_accident(schema, given)
    ]
    return model_of(code, "2.13"), calls


def check(calls, method_named):
    wrong = {
        (schema.name, schema.overload, len(given)): (given, got, want)
        for name, schema, given, want in calls
        if not agree(got := outcome(method_named(name), given), want)
    }
    assert len(calls) > 10_000
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_generated_python_gives_torchs_answers(sweep):
    model, calls = sweep
    check([call for call in calls if call[-1] is not RAISES], partial(getattr, build(model)[0]))


def test_the_evaluator_gives_torchs_answers_and_raises_where_torch_does(sweep):
    """The table of plain operators answers, or leaves the call to torch."""
    model, calls = sweep
    reference = Reference(script.upgrade(model))
    # These raise by accident: for a negative length, a power of 0, and a key that is NaN.
    lenient = ("aten::mul", "prim::rangelist", "aten::pow", "aten::popitem")
    calls = [call for call in calls if call[-1] is not RAISES or call[1].name not in lenient]
    check(calls, lambda name: partial(reference.run, name))
