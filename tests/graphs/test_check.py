import pytest
import torch

from modelconv.graphs import check
from modelconv.graphs.check import GraphJudge
from modelconv.model import Attribute
from modelconv.runtime.examples import Question
from modelconv.runtime.reference import Reference
from modelconv.runtime.tensors import from_torch
from modelconv.verification.compare import compare_runs
from modelconv.verification.converted import Converted
from modelconv.verification.original import Original
from tests.runtime.models import holding, later, write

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
    graph = Converted("export", lambda: (None, lambda x: Reference(original.program)(x)))
    return GraphJudge(original, graph, None).compare().differences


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


def two_sums(second="torch.add(self.b, x)"):
    """No result shows its state."""
    zeros = {name: Attribute("Tensor", from_torch(torch.zeros(8))) for name in "ab"}
    lines = "self.a = torch.add(self.a, x)", f"self.b = {second}", "return torch.neg(x)"
    return later(*lines, members="a : Tensor\nb : Tensor", attributes=zeros)


def padded(x):
    return torch.cat([x, torch.zeros(8)])


def padded_but_for_one(x):
    return padded(x.index_fill(0, torch.tensor([1]), 0))


@pytest.mark.parametrize(
    ("model", "forms", "is_kept"),
    [
        (two_sums(), {"a": torch.clone, "b": padded}, True),
        (two_sums("self.a"), {"a": torch.clone}, True),
        (two_sums(), {"a": torch.clone}, False),
        (two_sums(), {"a": torch.clone, "b": lambda x: x * 1.0008}, False),
        (two_sums(), {"a": torch.clone, "b": padded_but_for_one}, False),
    ],
)
def test_state_is_matched_by_name_and_as_strictly_as_results(model, forms, is_kept):
    original = Original(model, Question(["8"]))

    def fresh():
        source, state = Reference(original.program), {}

        def call(x):
            result = source(x)
            state.update({f"state.{k}": f(source.attributes()[k]) for k, f in forms.items()})
            return [result]

        return state, call

    found = GraphJudge(original, Converted("onnx", fresh), None).compare().differences
    assert [text.partition(" from")[0] for text in found] == ["the source carries 'b'"][is_kept:]


def test_a_graph_with_both_sides_is_captured_once_for_all_sizes(monkeypatch):
    tests = ["if torch.gt(torch.size(x, 0), 50):", "  if torch.gt(torch.size(x, 1), 70):"]
    original = Original(later(*tests, "    x = torch.neg(x)", "return x"), Question(["n,m"]))
    captures, capture = [], check.capture
    monkeypatch.setattr(check, "capture", lambda *xs: captures.append(xs) or capture(*xs))
    judge = GraphJudge(original, Converted("export", lambda: (None, torch.clone)), None)
    assert judge.compare().differences[0].startswith("with n=51, m=71")
    assert len(captures) == 1


def test_the_gradients_of_an_export_are_compared(tmp_path):
    write(later("return torch.mul(x, torch.detach(x))"), tmp_path / "new", "export", "3")
    source, question = later("return torch.mul(x, x)"), Question(["3"])
    found = compare_runs(source, tmp_path / "new", "export", question, GraphJudge)
    assert found.differences[0].startswith("the gradient of x differs")


def test_the_other_side_of_a_branch_on_a_value_is_tried():
    lines = ["if bool(torch.gt(torch.mean(x), 2)):", "  x = torch.neg(x)", "return torch.sin(x)"]
    graph = Converted("export", lambda: (None, torch.sin))
    judge = GraphJudge(Original(later(*lines), Question(["9"])), graph, None)
    assert judge.compare().differences[0].startswith("on other values (times 1, plus 3)")


@pytest.mark.parametrize(("error", "agrees"), [(0, True), (0.5, False)])
def test_a_result_that_is_as_near_to_float64_as_the_source_agrees(error, agrees):
    source = later("return torch.sub(torch.add(x, 1e5), 1e5)")
    graph = Converted("export", lambda: (None, lambda x: x + error))
    judge = GraphJudge(Original(source, Question(["99"])), graph, None)
    assert (not judge.compare().differences) == agrees


def test_values_on_which_a_loop_never_ends_are_given_up():
    lines = ["y = x", "while bool(torch.lt(torch.max(y), 9)):", "  y = torch.mul(y, 2)", "return y"]
    assert against_a_graph_without_memory(later(*lines), Question(["9"])) == []


def test_a_value_that_crosses_a_step_is_no_rounding():
    source = later("return torch.round(torch.add(x, 1e-9))")
    graph = Converted("export", lambda: (None, lambda x: (x.double() + 1e-9).round().float()))
    original = Original(source, Question((), (torch.tensor([0.5, 200, 300, 400]),)))
    assert "differs in 1 of 4" in GraphJudge(original, graph, None).compare().differences[0]
