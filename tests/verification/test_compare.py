import math

import pytest
import torch

import modelconv
from modelconv.runtime.examples import Question
from modelconv.runtime.values import differences
from modelconv.verification.compare import compare_runs
from modelconv.verification.weights import Found, compare_states
from tests import cases
from tests.runtime.models import forward, write

T = torch.tensor


@pytest.mark.parametrize(
    ("got", "want", "message"),
    [
        (T([1.00001, math.nan, math.inf]), T([1.0, math.nan, math.inf]), None),
        (T([5000.0, 6000.0, 0.01]), T([5000.0, 6000.0, 0.0]), None),
        ({"a": 1, "b": (2.0, None)}, {"b": (2.0, None), "a": 1}, None),
        (T([1.0, 2.5]), T([1.0, 2.0]), "y differs in 1 of 2 values, such as 2.5 for 2"),
        (T([-1e9, 0.5, 0.75]), T([-1e9, 0.5, 0.5]), "y differs in 1 of 3 values"),
        (T([math.nan]), T([1.0]), "y differs"),
        (T([10**9]), T([10**9 + 1]), "y differs"),
        (T([1]), T([1.0]), "y is int64[1], not float32[1]"),
        (T([[1]]), T([1]), "y is int64[1, 1], not int64[1]"),
        ([1], (1,), "y is a list of 1, not a tuple of 1"),
        ((1, [True]), (1, [1]), "y[1][0] is True, not 1"),
        ({"a": 1}, {"b": 1}, "y has other keys"),
    ],
)
def test_results_are_compared_by_structure_type_and_value(got, want, message):
    found = list(differences(got, want, "y"))
    assert [text[: len(message or "")] for text in found] == ([message] if message else [])


def test_a_key_that_is_no_text_is_a_difference():
    found = Found({1: T(1)}, holds_code=True)
    assert compare_states({}, found).unmatched == ["'1' is not in the source"]


@pytest.fixture(params=["torchscript", "python", "export", "onnx"])
def to(request):
    if request.param == "onnx":
        pytest.importorskip("onnxscript")
    return request.param


def test_verify_runs_both_sides(to, tmp_path):
    source = cases.load("models/1.1.0/net_constants").source
    inputs = ["batch,3,2,2"]
    modelconv.convert(source, tmp_path / "new", to=to, inputs=inputs * (to in ("export", "onnx")))
    report = modelconv.verify(source, tmp_path / "new", inputs=inputs)
    assert (report.format, report.ran, report.differences) == (to, True, ())


def test_other_code_with_the_same_weights_differs(to, tmp_path):
    write(forward("x: Tensor", "return torch.abs(x)"), tmp_path / "new", to, "9")
    source = forward("x: Tensor", "return torch.relu(x)")
    [difference] = compare_runs(source, tmp_path / "new", to, Question(["9"])).differences
    assert difference.startswith("the result differs in")


def test_a_graph_for_one_size_does_not_pass_for_a_dynamic_one(tmp_path):
    model = forward("x: Tensor", "return torch.abs(x)")
    write(model, tmp_path / "new", "export", "2")
    [difference] = compare_runs(model, tmp_path / "new", "export", Question(["n"])).differences
    assert difference.startswith("with n=3, it fails")


def test_a_state_that_is_not_carried_shows_in_the_second_call(tmp_path):
    source = cases.load("models/1.2.0/script_counter").source
    modelconv.convert(source, tmp_path / "new", to="python")
    code = tmp_path / "new" / "model.py"
    code.write_text(code.read_text().replace("self.seen.add_(1)", "self.seen.fill_(1)"))
    report = modelconv.verify(source, tmp_path / "new", inputs=["3"])
    assert [text.partition(" differs")[0] for text in report.differences] == [
        "the result of a second call"
    ]


@pytest.mark.parametrize("to", ["torchscript", "python"])
def test_both_sides_draw_the_same_random_numbers(to, tmp_path):
    model = forward("x: Tensor", "return torch.dropout(x, 0.5, True)")
    write(model, tmp_path / "new", to)
    assert compare_runs(model, tmp_path / "new", to, Question(["100"])).differences == []
