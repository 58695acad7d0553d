"""Every operator on plain values gives in generated Python what torch's interpreter gives."""

import cmath
import pickle

import pytest
import torch

from modelconv.runtime.build import build
from tests.script import plain_calls
from tests.script.upgrading import model_of

RAISES = object()


def outcome(run, given):
    """On a copy, in which no two NaNs are one object."""
    try:
        return run(*pickle.loads(pickle.dumps(given)))
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError, torch.jit.Error):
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
def methods():
    """Each overload with its inputs, as torch's interpreter runs it and as generated Python."""
    found = list(plain_calls.plain_schemas())
    texts = [plain_calls.method(f"f{index}", *each) for index, each in enumerate(found)]
    code = "".join(texts)
    module, _ = build(model_of(code, "2.13"))
    code = (
        code.replace("self, ", "").replace(" torch.", " ops.aten.").replace(" ops.", " torch.ops.")
    )
    unit = torch._C.CompilationUnit(code)
    return [
        (schema, kinds, getattr(unit, f"f{index}"), getattr(module, f"f{index}"))
        for index, (schema, kinds) in enumerate(found)
    ]


def test_generated_python_gives_torchs_answers(methods):
    compared, wrong = 0, {}
    for schema, kinds, interpreted, generated in methods:
        for given in plain_calls.calls(schema, kinds):
            if is_accident(schema, given) or (want := outcome(interpreted, given)) is RAISES:
                continue
            compared += 1
            if not agree(got := outcome(generated, given), want):
                wrong[schema.name, schema.overload, len(given)] = given, got, want
    assert compared > 10_000
    assert not wrong, "\n".join(map(str, wrong.items()))
