import pytest
import torch

import modelconv
from modelconv import errors
from tests import cases
from tests.api.archives import rewritten, sample, with_flipped_bit
from tests.runtime.models import recent_torch

pytest.importorskip("safetensors")

FORMATS = ["state-dict", "safetensors", "torchscript", "python"]
NET = sample("net_constants")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def arguments():
    return NET.calls[0].args


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    "name", ["tensors_edges", "tensors_dtypes", "tensors_views", "attributes_getstate"]
)
def test_a_conversion_matches_its_source(name, to, out):
    case = sample(name)
    modelconv.convert(case.source, out, to=to)
    report = modelconv.verify(case.source, out)
    assert (report.differences, report.warnings) == ((), ())
    assert (report.format, report.tensors) == (to, len(case.state))


@cases.each("cpp/1.2.0")
def test_the_counter_added_to_a_checkpoint_is_no_difference(case, out):
    modelconv.convert(case.source, out, to="torchscript")
    assert modelconv.verify(case.source, out).ok


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda s: s["conv.bias"].view(torch.int32)[0].add_(1), "'conv.bias' has other values"),
        (lambda s: s.pop("conv.bias"), "'conv.bias' is missing"),
        (lambda s: s.update(more=torch.ones(1)), "'more' is not in the source"),
        (lambda s: s.update({"conv.bias": s["conv.bias"].double()}), "is float64"),
        (lambda s: s.update({"conv.bias": s["conv.bias"][None]}), "is float32[1, "),
        (lambda s: s.update({"conv.bias": 3}), "no dense tensor"),
    ],
)
def test_each_kind_of_difference_is_named(change, difference, out):
    state = NET.state
    change(state)
    torch.save(state, out)
    report = modelconv.verify(NET.source, out)
    assert not report
    assert [difference in line for line in report.differences] == [True]


def test_the_sign_of_zero_counts(out):
    case = sample("tensors_edges")
    torch.save({key: tensor + 0 for key, tensor in case.state.items()}, out)
    assert "'odd' has other values" in modelconv.verify(case.source, out).differences[0]


def test_the_options_for_weights_apply(out):
    source, options = sample("tensors_quantized").source, {"dequantize": True, "rename": {"q": "k"}}
    modelconv.convert(source, out, **options)
    assert modelconv.verify(source, out, **options).ok
    assert not modelconv.verify(source, out, rename={"q": "k"}).ok
    modelconv.convert(source, out, force=True)
    assert modelconv.verify(source, out).ok


@pytest.mark.parametrize(("key", "words"), [("data/0", "conv."), ("constants/0", "constants/0")])
def test_a_flipped_bit_in_torchscript_is_found(key, words, out):
    modelconv.convert(NET.source, out, to="torchscript")
    (difference,) = modelconv.verify(NET.source, with_flipped_bit(out, out, key)).differences
    assert words in difference


def test_torchscript_with_other_code_is_not_loaded(out, tmp_path, monkeypatch):
    modelconv.convert(NET.source, out, to="torchscript")
    edited = rewritten(
        out, tmp_path / "edited", lambda key, data: data + b"\n" if key.endswith(".py") else data
    )
    monkeypatch.delattr("torch.jit._serialization.load")
    report = modelconv.verify(NET.source, edited)
    assert (report.ok, report.tensors) == (True, 2)
    assert "not loaded" in report.warnings[0]


def test_an_edited_model_py_runs_only_with_inputs(out, tmp_path):
    modelconv.convert(NET.source, out, to="python")
    marker = tmp_path / "ran"
    with (out / "model.py").open("a") as file:
        file.write(f"\nopen({str(marker)!r}, 'w').close()\n")
    with pytest.raises(errors.UnsafeError, match="--input"):
        modelconv.verify(NET.source, out)
    assert not marker.exists()
    assert modelconv.verify(NET.source, out, example_inputs=arguments()).ok
    assert marker.exists()


def test_a_broken_edit_is_to_be_mended_and_not_thrown_away(out):
    modelconv.convert(NET.source, out, to="python")
    with (out / "model.py").open("a") as file:
        file.write("def (")
    with pytest.raises(errors.DamagedError, match="mend the edit"):
        modelconv.verify(NET.source, out, example_inputs=arguments())


@pytest.mark.parametrize("to", ["torchscript", "python", "export", "onnx"])
def test_inputs_run_both_sides(to, out):
    if to == "onnx":
        pytest.importorskip("onnxruntime")
    modelconv.convert(NET.source, out, to=to, example_inputs=arguments())
    report = modelconv.verify(NET.source, out, example_inputs=arguments())
    assert (report.format, report.ran, report.differences) == (to, True, ())


@recent_torch
def test_an_exported_program_is_read_without_unpickling(out, monkeypatch):
    case = sample("tree_awkward_names")
    modelconv.convert(case.source, out, to="export", example_inputs=case.calls[0].args)
    monkeypatch.delattr(torch.export, "load")
    assert modelconv.verify(case.source, out).ok
    assert not modelconv.verify(sample("net_detector_head").source, out).ok


def test_weights_cannot_be_run(out):
    modelconv.convert(NET.source, out)
    with pytest.raises(errors.OptionError, match="weights only"):
        modelconv.verify(NET.source, out, inputs=["1,3,8,8"])


@pytest.mark.parametrize("content", [None, b"", b"PK\3\4 cut", b"12345678{ cut", b"\x08\xff"])
def test_an_unreadable_output_is_named(content, out):
    if content is not None:
        out.write_bytes(content)
    with pytest.raises(errors.ModelConvError) as raised:
        modelconv.verify(NET.source, out)
    assert raised.value.file == str(out)


@cases.each("runs")
@pytest.mark.parametrize("to", ["python", "torchscript"])
def test_a_later_file_matches_its_conversion(case, to, tmp_path):
    modelconv.convert(case.source, tmp_path / "out", to=to)
    assert modelconv.verify(case.source, tmp_path / "out").differences == ()
    ran = modelconv.verify(case.source, tmp_path / "out", example_inputs=case.calls[0].args)
    assert ran.ran and ran.differences == ()
