import io
import json
import shutil
import zipfile

import pytest
import torch

import modelconv
from modelconv import errors
from tests import cases
from tests.api.archives import rewritten, sample, with_descriptor, with_flipped_bit

safetensors = pytest.importorskip("safetensors.torch")

FOLDERS = ("models", "packagings", "cpp")
ON_GPU = cases.load("packagings/traced_on_gpu")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.pt"


def load(path, **options):
    return torch.load(path, weights_only=True, mmap=True, **options)


@cases.each(*FOLDERS)
def test_state_dict_has_the_recorded_weights(case, out):
    report = modelconv.convert(case.source, out)
    case.check_state(load(out))
    assert (report.tensors, report.nbytes) == (len(case.facts["state"]), out.stat().st_size)


@cases.each(*FOLDERS, where=lambda case: not case.quantized)
def test_safetensors_has_the_recorded_weights(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "out.safetensors")
    state = safetensors.load_file(tmp_path / "out.safetensors")
    case.check_state(state, layout=False, ordered=False)


def test_a_file_object_converts_to_the_same_bytes_as_its_path(out, tmp_path):
    source = sample("net_gru").source
    modelconv.convert(source, out)
    modelconv.convert(io.BytesIO(source.read_bytes()), tmp_path / "again.pt")
    assert out.read_bytes() == (tmp_path / "again.pt").read_bytes()


def test_the_report_says_when_code_stays_behind(out, tmp_path):
    assert modelconv.convert(sample("net_gru").source, out).code_left_behind
    checkpoint = cases.find("cpp")[0].source
    assert not modelconv.convert(checkpoint, tmp_path / "cpp.pt").code_left_behind


def test_constants_are_mentioned_and_written_on_request(out):
    case = sample("net_constants")
    assert any("--constants" in note for note in modelconv.convert(case.source, out).notes)
    modelconv.convert(case.source, out, constants=True, force=True)
    added = [key for key in load(out) if key not in case.state]
    assert added
    assert all(key.startswith("CONSTANTS.c") for key in added)


@pytest.mark.parametrize(
    ("name", "words"), [("attributes_tensor_list", "inside attributes"), ("extra_files", "extra")]
)
def test_what_a_state_dict_cannot_hold_is_mentioned(name, words, out):
    assert any(words in note for note in modelconv.convert(sample(name).source, out).notes)


@pytest.mark.parametrize("to", ["state-dict", "safetensors"])
def test_dequantize_gives_what_torch_computes(to, out):
    case = sample("tensors_quantized")
    modelconv.convert(case.source, out, to=to, dequantize=True)
    state = load(out) if to == "state-dict" else safetensors.load_file(out)
    expected = {key: tensor.dequantize() for key, tensor in case.state.items()}
    cases.assert_same(state, expected, exact=True)


def test_code_of_a_later_release_is_said_to_be_left_behind(out, tmp_path):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch saves no TorchScript")
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), tmp_path / "later.pt")
    report = modelconv.convert(tmp_path / "later.pt", out)
    assert report.code_left_behind and report.code_checked


@pytest.mark.parametrize("to", ["state-dict", "python"])
def test_a_message_without_tensors_is_refused(to, out):
    with pytest.raises(errors.UnsupportedError, match="no tensors"):
        modelconv.convert(cases.SAMPLES / "pysyft" / "size.pb", out, to=to)
    assert not out.exists()


def test_names_may_come_from_a_url_and_the_output_be_verified_at_one(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    case, folder = cases.load("pysyft/state_params"), f"memory://{tmp_path.name}"
    named = {f"layer{key}": tensor for key, tensor in case.state.items()}
    with fsspec.open(f"{folder}/names.pt", "wb") as file:
        torch.save(named, file)
    options = {"names_from": f"{folder}/names.pt"}
    modelconv.convert(case.source, f"{folder}/out.pt", **options)
    assert modelconv.verify(case.source, f"{folder}/out.pt", **options).ok
    with fsspec.open(f"{folder}/out.pt") as file:
        cases.assert_same(torch.load(file, weights_only=True), named, exact=True)


def test_renames_apply_in_order_to_literal_text(out):
    rename = [("|", "."), ("layer1.", ""), ("absent", "x")]
    report = modelconv.convert(sample("tree_pipe_names").source, out, rename=rename)
    assert list(load(out)) == ["conv1.weight", "0.bn1.running_mean", "fc.bias"]
    assert report.warnings == ("renaming 'absent' to 'x' matches no key",)


def test_a_rename_that_collides_is_refused(out):
    with pytest.raises(errors.OptionError, match=r"'conv\.weight' and 'conv\.bias' collide"):
        modelconv.convert(sample("net_constants").source, out, rename={"bias": "weight"})
    assert not out.exists()


def test_a_dotted_name_never_hides_another_tensor(out, tmp_path):
    def add_twin(descriptor):
        descriptor["mainModule"]["parameters"] = [{"name": "conv.bias", "tensorId": "0"}]

    source = with_descriptor(sample("net_constants").source, tmp_path / "old.pt", add_twin)
    with pytest.raises(errors.ModelConvError, match=r"conv\.bias"):
        modelconv.convert(source, out)


@pytest.mark.parametrize(
    ("map_location", "recorded"),
    [("cpu", "cpu"), ("keep", "cuda:1"), (torch.device("cuda", 0), "cuda:0"), ("cpu:0", "cpu")],
)
def test_map_location_sets_the_recorded_device(map_location, recorded, out):
    report = modelconv.convert(ON_GPU.source, out, map_location=map_location)
    seen = set()
    torch.load(out, weights_only=True, map_location=lambda data, place: seen.add(place) or data)
    assert seen == {recorded}
    assert any("moved from cuda:1" in change for change in report.changes) == (recorded != "cuda:1")


@pytest.mark.parametrize(
    "options",
    [
        {"to": "pickle"},
        {"map_location": "gpu"},
        {"to": "torchscript", "constants": True},
        {"to": "python", "rename": {"a": "b"}},
        {"inputs": ["1,2"]},
        {"rename": {"": "a"}},
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, out):
    with pytest.raises(errors.OptionError):
        modelconv.convert(sample("net_gru").source, out, **options)


def test_a_source_without_checksums_is_reported(out, tmp_path):
    zipped = modelconv.convert(sample("net_gru").source, out)
    folder = modelconv.convert(cases.load("packagings/unzipped").source, tmp_path / "folder.pt")
    assert (zipped.checksummed, folder.checksummed) == (True, False)
    assert any("not checksummed" in note for note in folder.notes)


def test_records_may_lie_elsewhere(out, tmp_path):
    case = sample("net_gru")
    with zipfile.ZipFile(case.source) as archive:
        name = next(name for name in archive.namelist() if name.endswith("model.json"))
        (tmp_path / "bare.json").write_bytes(archive.read(name))
    modelconv.convert(tmp_path / "bare.json", out, records=case.source)
    case.check_state(load(out))


def test_damaged_code_does_not_block_the_weights(out, tmp_path):
    case = sample("net_gru")
    source = rewritten(
        case.source, tmp_path / "old.pt", lambda key, data: b"\xff(" if "code/" in key else data
    )
    modelconv.convert(source, out)
    case.check_state(load(out))


@pytest.mark.parametrize("to", ["state-dict", "safetensors", "torchscript", "python"])
def test_a_flipped_bit_names_the_file_and_the_record_and_leaves_nothing(to, out, tmp_path):
    source = with_flipped_bit(sample("net_gru").source, tmp_path / "old.pt", "tensors/2")
    with pytest.raises(errors.DamagedError, match=r"old\.pt: .*tensors/2"):
        modelconv.convert(source, out, to=to)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("damage", ["flipped", "missing", "short"])
def test_salvage_writes_what_is_intact_and_lists_the_rest(damage, out, tmp_path):
    case, source = sample("net_gru"), tmp_path / "old.pt"
    if damage == "flipped":
        with_flipped_bit(case.source, source, "tensors/2")
    else:
        cut = None if damage == "missing" else b"1234"
        rewritten(case.source, source, lambda key, data: cut if key == "tensors/2" else data)
    report = modelconv.convert(source, out, salvage=True)
    ((lost, cause),) = report.lost.items()
    assert "tensors/2" in cause
    kept = {key: tensor for key, tensor in case.state.items() if key != lost}
    cases.assert_same(load(out), kept, exact=True)


def test_salvage_with_nothing_intact_writes_nothing(out, tmp_path):
    source = rewritten(
        sample("net_gru").source,
        tmp_path / "old.pt",
        lambda key, data: None if key.startswith("tensors/") else data,
    )
    with pytest.raises(errors.DamagedError, match="no tensor is intact"):
        modelconv.convert(source, out, salvage=True)
    assert not out.exists()


def test_a_stride_0_view_under_many_keys_is_refused_only_where_it_is_expanded(out, tmp_path):
    def expand(descriptor):
        descriptor["tensors"][0].update(dims=[2**13, 2**14], strides=[0, 0])
        twins = [{"name": f"twin{number}", "tensorId": "0"} for number in range(3)]
        descriptor["mainModule"]["parameters"] += twins

    source = with_descriptor(sample("extra_files").source, tmp_path / "old.pt", expand)
    with pytest.raises(errors.LimitError, match="--to state-dict"):
        modelconv.convert(source, out, to="safetensors")
    modelconv.convert(source, out)
    assert load(out)["twin2"].shape == (2**13, 2**14)
    assert modelconv.verify(source, out).ok


@pytest.mark.parametrize("to", ["state-dict", "safetensors"])
def test_progress_rises_to_its_total(to, out):
    calls = []
    source = sample("tensors_views").source
    modelconv.convert(source, out, to=to, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1] > 0


def test_the_memory_log_balances_and_gives_the_peak(out):
    log = io.StringIO()
    source = sample("tensors_views").source
    report = modelconv.convert(source, out, to="safetensors", memory_log=log)
    text = log.getvalue()
    assert text.count("MemoryLogRawAllocation") == text.count("MemoryLogRawDeallocation") > 0
    assert report.peak_bytes > 0


def test_the_memory_log_cannot_be_the_output(out):
    with pytest.raises(errors.OutputError, match="two names"):
        modelconv.convert(sample("net_gru").source, out, memory_log=out, force=True)


def test_an_output_beside_the_records_can_be_replaced(tmp_path):
    folder = shutil.copytree(cases.load("packagings/unzipped").source, tmp_path / "model")
    for _ in range(2):
        modelconv.convert(folder, folder / "out.pt", force=True)
    assert json.loads(next(folder.rglob("model.json")).read_text())
    cases.load("packagings/unzipped").check_state(load(folder / "out.pt"))


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch, capsys):
    page = (cases.SAMPLES.parent / "docs" / "api.md").read_text(encoding="utf-8")
    (tmp_path / "samples").symlink_to(cases.SAMPLES)
    monkeypatch.chdir(tmp_path)
    exec(page.partition("```python")[2].partition("```")[0], {})
    assert capsys.readouterr().out.startswith("()")
    cases.load("old").check_state(
        safetensors.load_file("out.safetensors"), ordered=False, layout=False
    )


def test_an_attribute_that_only_repeats_parameters_is_no_loss(out):
    source = cases.load("layers/2.6.0/recurrent_script").source
    assert b"_flat_weights" in source.read_bytes()
    assert not any("no part of" in note for note in modelconv.convert(source, out).notes)
