"""`export`, and what `onnx` shares with it."""

import re
import subprocess
import sys

import pytest
import torch

import modelconv
from modelconv.errors import OptionError, UnknownFormatError, UnsupportedError
from modelconv.graphs import export
from modelconv.model import Model, Module, Source
from modelconv.releases import Releases
from tests import cases
from tests.runtime.models import forward, holding, later, layer, weights, write
from tests.script.upgrading import model_of


def loaded(path):
    with path.open("rb") as file:
        return torch.export.load(file)


@pytest.mark.parametrize(
    "name",
    [
        "1.0.0/net_detector_head",
        "1.1.0/net_masked_attention",
        "1.1.0/net_unet",
        "1.2.0/net_double",
        "1.2.0/script_dicts",
        "1.2.0/script_greedy_decoder",
    ],
)
def test_the_export_gives_the_recorded_result(name, tmp_path):
    case = cases.load(f"models/{name}")
    modelconv.convert(case.source, tmp_path / "new.pt2", example_inputs=case.calls[0].args)
    program = loaded(tmp_path / "new.pt2")
    case.check_state(program.state_dict, layout=False, ordered=False)
    case.check_result(program.module()(*case.calls[0].args), case.calls[0].result)


def test_named_axes_take_the_recorded_sizes(tmp_path):
    case = cases.load("models/1.0.0/net_gru")
    report = modelconv.convert(case.source, tmp_path / "new.pt2", inputs=["batch=7,time=9,3"])
    assert "float32[7, 9, 3], and with batch=8, 14, 1, and with time=10, 18, 1" in report.notes[0]
    case.check_calls(loaded(tmp_path / "new.pt2").module())


def test_a_scripted_resize_follows_named_axes(tmp_path):
    line = 'return torch.__interpolate(x, None, 2., "nearest", None)'
    write(forward("x: Tensor", line), tmp_path / "new", "export", "1,1,height,width")
    assert loaded(tmp_path / "new").module()(torch.ones(1, 1, 3, 5)).shape == (1, 1, 6, 10)


def test_sizes_are_rounded_up_and_down(tmp_path):
    lines = [
        "size = torch.mul(float(torch.size(x, 0)), 0.3)",
        "return torch.zeros([int(torch.floor(size)), int(torch.ceil(size))])",
    ]
    write(forward("x: Tensor", *lines), tmp_path / "new", "export", "n=25")
    module = loaded(tmp_path / "new").module()
    assert [module(torch.ones(n)).shape for n in (11, 20)] == [(3, 4), (6, 6)]


def test_a_model_that_changes_is_exported_in_its_saved_state(tmp_path):
    case = cases.load("models/1.2.0/script_counter")
    report = modelconv.convert(case.source, tmp_path / "new.pt2", example_inputs=case.calls[0].args)
    program = loaded(tmp_path / "new.pt2")
    case.check_state(program.state_dict)
    case.check_calls(program.module())
    assert report.warnings == ()


def test_state_that_a_graph_cannot_keep_is_refused(tmp_path):
    lines = 'self.m = torch.add(self.m, "a")', "return torch.mul(x, torch.len(self.m))"
    with pytest.raises(UnsupportedError, match=r"state cannot be exported.*whether m is 'a' or"):
        write(holding("str", "", *lines), tmp_path / "new", "export", "2")


def test_a_tensor_that_is_replaced_is_kept(tmp_path):
    lines = "self.m = torch.add(self.m, x)", "return torch.neg(self.m)"
    write(holding("Tensor", torch.zeros(1), *lines), tmp_path / "new", "export", "1")
    module = loaded(tmp_path / "new").module()
    assert [module(torch.ones(1)).item() for _ in range(3)] == [-1, -2, -3]


def test_dynamic_frees_the_axes_that_can_vary(tmp_path):
    line = "return torch.mm(torch.add(x, y), self.w)"
    model = forward("x: Tensor, y: Tensor", line, parameters=weights(w=(4, 2)))
    given = torch.ones(1, 4), torch.ones(1, 4)
    written = write(model, tmp_path / "new", "export", example_inputs=given, dynamic=True)
    assert written.notes[0] == "it kept these axes dynamic: batch"
    assert loaded(tmp_path / "new").module()(torch.ones(7, 4), torch.ones(7, 4)).shape == (7, 2)


@pytest.mark.parametrize("name", ["net_double", "script_counter"])
def test_neither_the_example_nor_a_path_is_in_the_output(name, tmp_path):
    case = cases.load(f"models/1.2.0/{name}")
    private = torch.full_like(case.calls[0].args[0], 0.7316243)
    modelconv.convert(case.source, tmp_path / "new.pt2", example_inputs=(private,))
    assert not loaded(tmp_path / "new.pt2").example_inputs[0][0].any()
    data = (tmp_path / "new.pt2").read_bytes()
    assert private.flatten()[0].numpy().tobytes() not in data
    assert not re.search(rb"\.py\b|stack_trace", data)
    with pytest.raises(UnknownFormatError, match=r"this is a torch\.export archive"):
        modelconv.inspect(tmp_path / "new.pt2")


def test_a_check_of_sizes_or_values_stays(tmp_path):
    tests = "torch.eq(torch.remainder(torch.size(x, 0), 3), 0)", "bool(torch.gt(torch.max(x), 99))"
    lines = [line for x in tests for line in (f"if {x}:", '  ops.prim.RaiseException("too large")')]
    write(later(*lines, "return torch.neg(x)"), tmp_path / "new", "export", "n=4")
    module = loaded(tmp_path / "new").module()
    assert module(torch.ones(5)).tolist() == [-1] * 5
    with pytest.raises(AssertionError, match="Guard failed"):
        module(torch.ones(6))
    with pytest.raises(RuntimeError, match="too large"):
        module(torch.full([5], 100.0))


def test_a_method_of_a_submodule(tmp_path):
    case = cases.load("graphs/1.12.1/near_forces")
    options = {"method": "energy.2.forward", "inputs": ["n,4"]}
    modelconv.convert(case.source, tmp_path / "new.pt2", **options)
    expected = case.state["energy.2.weight"].sum() + case.state["energy.2.bias"]
    torch.testing.assert_close(loaded(tmp_path / "new.pt2").module()(torch.ones(3, 4))[2], expected)
    assert modelconv.verify(case.source, tmp_path / "new.pt2", **options).ok


@pytest.mark.parametrize("name", ["graphs/1.12.1/spectra", "models/1.2.0/tree_tied_weights"])
def test_an_export_has_the_gradients_of_its_source(name, tmp_path):
    case = cases.load(name)
    modelconv.convert(case.source, tmp_path / "new.pt2", example_inputs=case.calls[0].args)
    assert modelconv.verify(case.source, tmp_path / "new.pt2", run=True).differences == ()


def test_containers_and_plain_arguments(tmp_path):
    model = forward(
        "pair: Tuple[Tensor, Tensor], rest: List[Tensor], n: int",
        "a, b = pair",
        "return [torch.add(a, b), torch.mul(rest[1], n)]",
        returns="List[Tensor]",
    )
    written = write(model, tmp_path / "new", "export", "[k; k]", "[1; k]", "3")
    assert "the output holds only for the given value of 'n'" in written.notes
    x = torch.ones(5)
    results = loaded(tmp_path / "new").module()((x, 4 * x), [x[:1], 2 * x], 3)
    assert [result.tolist() for result in results] == [[5] * 5, [6] * 5]


NAMED_TUPLES = """
class Pair(NamedTuple):
  a : Tensor
  b : Tensor
class Net(Module):
  __parameters__ = []
  def forward(self: __torch__.Net, x: __torch__.Pair) -> __torch__.Pair:
    return __torch__.Pair(torch.mul(x.a, x.b), x.a)
"""


def test_named_tuples_become_plain_ones(tmp_path):
    libraries = {"__torch__": Source("code/__torch__.py", lambda: NAMED_TUPLES)}
    model = Model(
        Module(class_name="__torch__.Net"), releases=Releases.of("1.4"), libraries=libraries
    )
    write(model, tmp_path / "new", "export", "[1; 1]")
    result = loaded(tmp_path / "new").module()((torch.tensor([2.0]), torch.tensor([3.0])))
    assert (type(result), [x.item() for x in result]) == (tuple, [6, 2])


def test_keywords_are_renamed_and_verify_knows(tmp_path):
    case = cases.load("models/1.1.0/tree_awkward_names")
    report = modelconv.convert(case.source, tmp_path / "new.pt2", example_inputs=case.calls[0].args)
    assert "'class' is named 'class_', as torch.export needs" in report.changes
    case.check_calls(loaded(tmp_path / "new.pt2").module())
    assert modelconv.verify(case.source, tmp_path / "new.pt2").differences == ()


def test_parameters_that_torch_would_confuse(tmp_path):
    model = forward("input: Tensor, input_1: Tensor", "return torch.cat([input, input_1])")
    write(model, tmp_path / "new", "export", "1", "2")
    assert loaded(tmp_path / "new").module()(torch.ones(1), torch.zeros(2)).tolist() == [1, 0, 0]


def test_names_never_become_code(tmp_path):
    names = ['a" + str(1 / 0) + "', "line\nbreak", "back\\", "graph", "train", "\ufb01", "__x"]
    terms = [f"torch.mul(x, getattr(getattr(self, {name!r}), {name!r}))" for name in names]
    children = {name: layer(**{name: (2,)}) for name in names}
    model = forward("x: Tensor", f"return torch.cat([{', '.join(terms)}])", submodules=children)
    changes = write(model, tmp_path / "new", "export", "2").changes
    assert sum("is named" in change for change in changes) == 2 * len(names)
    weight = torch.randn(2, generator=torch.Generator().manual_seed(0))
    assert torch.equal(loaded(tmp_path / "new").module()(torch.ones(2)), weight.repeat(len(names)))


def test_a_result_that_no_graph_can_give_is_explained(tmp_path):
    source = cases.load("models/1.2.0/script_strings").source
    with pytest.raises(UnsupportedError, match=r"numbers only.*result\[1\] is 'mode: a'") as error:
        modelconv.convert(source, tmp_path / "new.pt2", inputs=["3", "a"])
    assert "\n" not in error.value.cause and "--to python" in error.value.advice
    assert not any(tmp_path.iterdir())


ON_A_VALUE = "if bool(torch.gt(torch.sum(x), 0)):"


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ([ON_A_VALUE, "  x = torch.sum(x)", "return x"], "a 0-D tensor of float32 or a 1-D tensor"),
        (
            [
                "y = torch.neg(x)",
                ON_A_VALUE,
                "  z = y",
                "else:",
                "  z = torch.sin(y)",
                "_0 = torch.add_(z, 1)",
                "return torch.mul(y, z)",
            ],
            "has given a second name",
        ),
    ],
)
def test_a_refusal_names_the_line(lines, why, tmp_path):
    with pytest.raises(UnsupportedError, match=rf"{why}.*root module, line \d+ of its saved code"):
        write(later(*lines), tmp_path / "new", "export", "3")


def test_an_axis_that_cannot_vary_is_refused(tmp_path):
    with pytest.raises(OptionError, match="axis 'n' cannot be dynamic"):
        write(forward("x: Tensor", "return torch.view(x, [2])"), tmp_path / "new", "export", "n")


def test_sizes_that_only_the_source_takes_are_reported(tmp_path):
    lines = ["if torch.gt(torch.size(x, 0), 3):", "  x = torch.sum(x)", "return torch.sin(x)"]
    [warning] = write(forward("x: Tensor", *lines), tmp_path / "new", "export", "n").warnings
    assert "with n=4, it fails" in warning


def test_a_size_at_which_ties_break_otherwise_is_reported(tmp_path):
    # The slice is contiguous only if it has one row.
    model = forward("x: Tensor", "return torch.argmax(torch.slice(x, 1, 1, 5, 1), 1, False)")
    [warning] = write(model, tmp_path / "new", "export", "n,5").warnings
    assert warning.startswith("with n=1, another of equal values may win")


def test_a_wrong_export_fails_the_conversion_unless_it_is_within_the_tolerance(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(export.COMMON, "sin", lambda x: x.sin() + 0.01)
    model = forward("x: Tensor", "return torch.sin(x)")
    with pytest.raises(UnsupportedError, match=r"the result differs.*\n.*--tolerance"):
        write(model, tmp_path / "new", "export", "3")
    assert not write(model, tmp_path / "new", "export", "3", tolerance=0.1).warnings


def test_other_devices_are_refused(tmp_path):
    source = cases.load("models/1.2.0/net_double").source
    with pytest.raises(OptionError, match="exported on the CPU"):
        modelconv.convert(source, tmp_path / "new.pt2", inputs=["1,3"], map_location="cuda")


def test_the_terminal_gets_the_message_alone(tmp_path):
    source = cases.load("models/1.2.0/script_strings").source
    command = ["convert", source, tmp_path / "new.pt2", "--input", "3", "--input", "a"]
    done = subprocess.run([sys.executable, "-m", "modelconv", *command], capture_output=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, b"", 2)


def test_a_method_is_not_covered_by_one_of_its_name_in_a_submodule(tmp_path):
    method = "def encode(self, x: Tensor) -> Tensor:\n  return {}\n"
    inner = model_of(method.format("torch.neg(x)")).root
    code = "def forward(self, x: Tensor) -> Tensor:\n  return self.inner.encode(x)\n"
    model = model_of(code + method.format("x"), submodules={"inner": inner})
    notes = write(model, tmp_path / "new", "export", "2").notes
    assert "the output holds only forward, and not 'encode'" in notes
