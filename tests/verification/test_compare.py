import copy
import math

import pytest
import torch

import modelconv
from modelconv.verification.compare import compare, compare_runs
from modelconv.verification.converted import Converted
from modelconv.runtime.examples import Question
from modelconv.verification.original import Original
from modelconv.runtime.values import differences
from tests import cases
from tests.runtime.models import forward, holding, write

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


FORGOTTEN = {
    "list": ("List[int]", [0], "_0 = torch.append(self.m, 1)", "return torch.neg(x)"),
    "counter that matters late": (
        *("int", 0, "self.m = torch.add(self.m, 1)"),
        "return torch.mul(x, torch.floordiv(self.m, 1000))",
    ),
    "last input": ("Tensor", torch.zeros(2), "y = torch.add(x, self.m)", "self.m = x", "return y"),
    "long delay": (
        *("Tensor", torch.zeros(50), "self.m = torch.cat([torch.slice(self.m, 0, 2), x])"),
        "return torch.add(x, torch.slice(self.m, 0, 0, 2))",
    ),
    "slow average": (
        *("Tensor", torch.ones(2), "self.m = torch.add(self.m, x, alpha=1e-6)"),
        "return torch.add(x, self.m)",
    ),
}


def against_a_graph_without_memory(model, question):
    original = Original(model, question)
    graph = Converted(lambda: lambda x: copy.deepcopy(original.module)(x), is_graph=True)
    return compare(original, graph, conditions=()).differences


@pytest.mark.parametrize("name", FORGOTTEN)
def test_forgotten_state_is_found_even_on_zeros(name):
    question = Question((), (torch.zeros(2),))
    [difference] = against_a_graph_without_memory(holding(*FORGOTTEN[name]), question)
    assert difference.startswith("the source carries 'm")


def test_forgotten_state_that_follows_a_size_is_found():
    lines = "self.m = ops.prim.max(self.m, torch.size(x, 0))", "return torch.mul(x, self.m)"
    [difference] = against_a_graph_without_memory(holding("int", 0, *lines), Question(["n"]))
    assert "forgets that state" in difference


@pytest.mark.parametrize("stored", ["torch.neg(x)", "torch.ones([2])"])
def test_a_record_or_a_cache_is_no_state(stored):
    model = holding("Tensor", torch.zeros(2), f"self.m = {stored}", "return torch.mul(x, self.m)")
    assert against_a_graph_without_memory(model, Question(["2"])) == []
