import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import modelconv
from modelconv.api.formats import FORMATS
from modelconv.errors import OptionError, UnsupportedError
from modelconv.graphs import onnx as writer
from modelconv.graphs.check import GraphJudge
from modelconv.runtime.examples import Question
from modelconv.verification.compare import compare_runs
from modelconv.verification.converted import turn_telemetry_off
from tests import cases
from tests.runtime.models import forward, later, weights, write

pytest.importorskip("onnxscript")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = pytest.importorskip("onnxruntime")


def run(session, *tensors):
    feed = {spec.name: x.numpy() for spec, x in zip(session.get_inputs(), tensors, strict=True)}
    return tuple(map(torch.tensor, session.run(None, feed)))


def signature(values):
    return {value.name: value.shape for value in values}


def test_named_axes_take_the_recorded_sizes(tmp_path, capfd):
    case = cases.load("models/1.2.0/net_gru")
    modelconv.convert(case.source, tmp_path / "new.onnx", inputs=["batch=7,time,3"])
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["new.onnx"]
    assert bytes(Path(torch.__file__).parent) not in (tmp_path / "new.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "new.onnx")
    assert signature(session.get_inputs()) == {"input": ["batch", "time", 3]}
    outputs = {"output_0": ["batch", "time", 4], "output_1": [2, "batch", 4]}
    assert signature(session.get_outputs()) == outputs
    for call in case.calls:
        case.check_result(run(session, *call.args), call.result)


def test_containers_are_flattened_and_numbers_become_tensors(tmp_path):
    model = forward(
        "pair: Tuple[Tensor, Tensor], n: int, table: Dict[str, Tensor]",
        "a, b = pair",
        'return (torch.mul(torch.sub(a, table["k"]), n), None, torch.size(a, 0), 1e300, a)',
        returns="Tuple[Tensor, Optional[Tensor], int, float, Tensor]",
    )
    write(model, tmp_path / "new", "onnx", "[size; 1]", "3", "{k: size}")
    session = onnxruntime.InferenceSession(tmp_path / "new")
    assert list(signature(session.get_inputs())) == ["pair_0", "pair_1", "table_k"]
    x = torch.ones(3)
    results = [result.tolist() for result in run(session, 3 * x, x[:1], x)]
    assert results == [[6, 6, 6], 3, 1e300, [3, 3, 3]]


def test_the_printed_lines_carry_the_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = cases.load("models/1.2.0/script_counter")
    report = modelconv.convert(case.source, "n.onnx", example_inputs=case.calls[0].args)
    assert report.files == ("n.onnx", "n.state.npz")
    session = onnxruntime.InferenceSession("n.onnx")
    name, *state = signature(session.get_inputs())
    assert "state.seen" in state
    assert list(signature(session.get_outputs()))[-len(state) :] == [f"next_{x}" for x in state]
    first, *each = (line.strip() for line in report.notes[-1].splitlines()[1:])
    exec(first, names := {"numpy": numpy, "session": session})
    for call in case.calls:
        names["inputs"] = {name: call.args[0].numpy()}
        exec("\n".join(each), names)
        case.check_result(torch.tensor(names["results"][0]), call.result)
    assert modelconv.verify(case.source, "n.onnx", run=True).ok


def test_integers_are_divided_exactly(tmp_path):
    terms = (f'torch.div(x, 3, rounding_mode="{mode}")' for mode in ("trunc", "floor"))
    write(later(f"return torch.stack([{', '.join(terms)}])"), tmp_path / "new", "onnx", "2:int64")
    session = onnxruntime.InferenceSession(tmp_path / "new")
    [result] = run(session, torch.tensor([3 * 10**17 + 5, -(3 * 10**9 + 1)]))
    assert result.tolist() == [[10**17 + 1, -(10**9)], [10**17 + 1, -(10**9) - 1]]


def test_a_division_through_floats_does_not_pass(tmp_path):
    inexact = later("return torch.to(torch.div(x, 3), 4)")
    write(inexact, tmp_path / "new", "onnx", "9:int64")
    source = later('return torch.div(x, 3, rounding_mode="trunc")')
    [difference] = compare_runs(source, tmp_path / "new", "onnx", Question(["9:int64"])).differences
    assert difference.startswith("with large or negative integers")


def test_a_changed_weight_fails_and_a_folded_one_does_not(tmp_path):
    import onnx

    case, path = cases.load("models/1.1.0/net_unet"), tmp_path / "new.onnx"
    inputs = {"example_inputs": case.calls[0].args}
    modelconv.convert(case.source, path, **inputs)
    report = modelconv.verify(case.source, path, **inputs)
    assert report.ok and "in another form" in report.warnings[0]
    model = onnx.load(path)
    weight = next(x for x in model.graph.initializer if x.name in case.state and len(x.dims) == 4)
    values = onnx.numpy_helper.to_array(weight).copy()
    values.flat[0] *= 1.001
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    onnx.save(model, path)
    differences = modelconv.verify(case.source, path).differences
    assert differences == (f"tensor '{weight.name}' has other values",)


def test_a_traced_convolution_with_a_computed_weight(tmp_path):
    operands = "x, w, None, [1], [0], [1], False, [0], 1, False, False, True"
    model = forward("x: Tensor, w: Tensor", f"return torch._convolution({operands})")
    write(model, tmp_path / "new", "onnx", "1,1,3", "1,1,2")
    session = onnxruntime.InferenceSession(tmp_path / "new")
    [result] = run(session, torch.tensor([[[1.0, 2, 3]]]), torch.tensor([[[10.0, 1]]]))
    assert result.tolist() == [[[12, 23]]]


def branching_above(size):
    test = f"if torch.gt(torch.size(x, 0), {size}):"
    return forward("x: Tensor", test, "  x = torch.neg(x)", "return torch.sin(x)")


@pytest.mark.parametrize("size", [3, 100])
def test_a_branch_on_a_size_keeps_both_sides(size, tmp_path):
    [note] = write(branching_above(size), tmp_path / "new", "onnx", "n").notes
    session = onnxruntime.InferenceSession(tmp_path / "new")
    signs = [run(session, torch.ones(n))[0][0].sign() for n in (size, size + 1)]
    assert signs == [1, -1] and "match the source's" in note


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (["torch.eq(torch.numel(x), 1110)"], "with n=111, the result is"),
        (["torch.gt(torch.size(x, 0), 9)", "torch.gt(torch.size(x, 1), 50)"], "n=10, m=51, the"),
        (["torch.gt(torch.size(x, 0), 1000000)"], "may take a branch that the graph lacks"),
    ],
)
def test_a_branch_on_a_far_size_that_cannot_be_kept_is_refused(tests, message, tmp_path):
    lines = [f"{'  ' * depth}if {test}:" for depth, test in enumerate(tests)]
    model = forward("x: Tensor", *lines, "  " * len(tests) + "x = torch.sum(x)", "return x")
    with pytest.raises(UnsupportedError, match=message):
        write(model, tmp_path / "new", "onnx", "n,m=10")


def test_verify_finds_the_branch_that_a_graph_lacks(tmp_path):
    write(forward("x: Tensor", "return torch.sin(x)"), tmp_path / "new", "onnx", "n")
    found = compare_runs(
        branching_above(100), tmp_path / "new", "onnx", Question(["n"]), GraphJudge
    )
    assert found.differences[0].startswith("with n=101, the result differs")


def test_the_order_of_equal_values_in_topk_is_reported(tmp_path):
    def warnings(result):
        model = forward("x: Tensor", "values, indices = torch.topk(x, 2)", f"return {result}")
        return write(model, tmp_path / result, "onnx", "9").warnings

    assert not warnings("values")
    assert "other indices for equal values" in warnings("indices")[0]


def test_random_results_cannot_be_checked(tmp_path):
    model = forward("x: Tensor", "return torch.add(x, torch.rand_like(x))")
    with pytest.raises(UnsupportedError, match="draws random numbers"):
        write(model, tmp_path / "new", "onnx", "9")


def test_an_operator_that_the_runtime_lacks_is_named(tmp_path, capfd):
    source = cases.load("models/1.2.0/net_double").source
    with pytest.raises(UnsupportedError, match="ONNX Runtime has no Elu for float64") as error:
        modelconv.convert(source, tmp_path / "new.onnx", inputs=["2,3"])
    assert "--to python" in error.value.advice
    assert capfd.readouterr() == ("", "") and not any(tmp_path.iterdir())


def test_large_weights_go_into_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_INNER_BYTES", 1000)
    model = forward("x: Tensor", "return torch.mul(x, self.w)", parameters=weights(w=(5000,)))
    write(model, tmp_path / "new.onnx", "onnx", "1")
    _, data = FORMATS["onnx"].companions("new.onnx")
    assert data == "new.onnx.data"
    assert (tmp_path / "new.onnx").stat().st_size < 20000 <= (tmp_path / data).stat().st_size
    [result] = run(onnxruntime.InferenceSession(tmp_path / "new.onnx"), torch.ones(1))
    assert torch.equal(result, torch.randn(5000, generator=torch.Generator().manual_seed(0)))


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: x != "onnxscript" and find(x))
    with pytest.raises(OptionError, match=r"extra `onnx`, or run: pip install onnxscript$"):
        write(forward("x: Tensor", "return x"), tmp_path / "new", "onnx", "1")


def test_no_path_of_this_machine_is_in_the_output(tmp_path):
    source = cases.load("models/1.2.0/net_gru").source
    modelconv.convert(source, tmp_path / "new.onnx", inputs=["batch=7,time,3"])
    assert not re.search(rb"\w\.py\b|stack_trace", (tmp_path / "new.onnx").read_bytes())


STOP_AT_THE_IMPORT = """
import os, sys, modelconv

def stop(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        os._exit(40 + int(os.environ.get("ORT_DISABLE_TELEMETRY", 0)))

sys.addaudithook(stop)
modelconv.convert(sys.argv[1], sys.argv[2], inputs=["1,1,8,8"])
"""


def test_telemetry_is_off_before_the_runtime_is_imported(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    paths = [cases.SAMPLES / "old.pb", tmp_path / "new.onnx"]
    assert subprocess.call([sys.executable, "-c", STOP_AT_THE_IMPORT, *paths]) == 41


def test_a_choice_of_telemetry_stands(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    assert not turn_telemetry_off()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "0"


def test_adaptive_pooling_of_a_dynamic_axis_is_refused(tmp_path):
    model = forward("x: Tensor", "return torch.adaptive_avg_pool2d(x, [2, 2])")
    with pytest.raises(UnsupportedError, match="pools a dynamic axis"):
        write(model, tmp_path / "sizes", "onnx", "1,3,height=8,8")
    assert not write(model, tmp_path / "batch", "onnx", "n,3,8,8").warnings


def test_onnx_runtime_is_given_no_empty_input_for_a_recurrent_layer(tmp_path):
    weights = "[torch.ones([3, 1]), torch.ones([3, 1])]"
    options = "False, 1, 0., False, False, False"
    source = later(
        f"y, h = torch.gru(x, torch.zeros([1, torch.size(x, 1), 1]), {weights}, {options})",
        "if bool(torch.gt(torch.mean(torch.abs(x)), 0)):",
        "  y = torch.neg(y)",
        "return y",
    )
    write(source, tmp_path / "new.onnx", "onnx", "2,n,1")
    found = compare_runs(source, tmp_path / "new.onnx", "onnx", Question(["2,n,1"]), GraphJudge)
    assert not found.differences
    assert found.warnings[-1].startswith("n=0 was not tried")
