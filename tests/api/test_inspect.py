import modelconv
from tests import cases
from tests.api.archives import rewritten, sample, with_flipped_bit


def tensors(summary):
    return {tensor.key: tensor for module in summary.modules for tensor in module.tensors}


@cases.each("models/1.0.0", "models/1.2.0", where=lambda case: "getstate" not in case.name)
def test_it_lists_the_recorded_state(case):
    summary = modelconv.inspect(case.source)
    found = [(key, f"torch.{t.dtype}", t.shape) for key, t in tensors(summary).items()]
    assert found == [(key, str(t.dtype), tuple(t.shape)) for key, t in case.state.items()]
    assert summary.elements == sum(tensor.numel() for tensor in case.state.values())
    assert case.path.parent.name[:3] in summary.producer


def test_sharing_is_shown_and_counted_once():
    case = sample("tree_tied_weights")
    summary = modelconv.inspect(case.source)
    assert tensors(summary)["embed.weight"].shares_with == "out.weight"
    assert summary.nbytes == case.state["out.weight"].nbytes + case.state["out.bias"].nbytes


def test_the_devices_are_those_of_the_file():
    summary = modelconv.inspect(cases.load("packagings/traced_on_gpu").source)
    assert {tensor.device for tensor in tensors(summary).values()} == {"cuda:1"}


def test_methods_rules_and_inputs_are_shown():
    summary = modelconv.inspect(sample("net_detector_head", "1.0.0").source)
    assert any("forward(" in method for method in summary.modules[0].methods)
    assert summary.changes
    assert summary.inputs
    assert not summary.code


def test_a_messages_labels_and_values_are_shown():
    tagged = modelconv.inspect(cases.SAMPLES / "pysyft" / "tensor_all_tagged.pb")
    assert "#weights" in tensors(tagged)["0"].labels["tags"]
    device = modelconv.inspect(cases.SAMPLES / "pysyft" / "device_cuda_1.pb")
    assert "cuda" in " ".join(device.details.values())


def test_code_is_given_on_request():
    summary = modelconv.inspect(sample("net_gru").source, code=True)
    assert any("def forward" in text for text in summary.code.values())


def test_it_reads_no_weights(tmp_path):
    source = with_flipped_bit(sample("net_gru").source, tmp_path / "old.pt", "tensors/1")
    assert modelconv.inspect(source).warnings == ()


def test_refused_code_is_a_warning(tmp_path):
    case = sample("net_gru")
    source = rewritten(
        case.source, tmp_path / "old.pt", lambda _, data: data.replace(b"torch.gru", b"torch.save")
    )
    summary = modelconv.inspect(source)
    assert list(tensors(summary)) == list(case.state)
    assert any("save" in warning for warning in summary.warnings)


def test_our_own_torchscript_is_taken_for_todays(tmp_path):
    modelconv.convert(cases.load("callers/1.12.1/containers").source, tmp_path / "out.ts")
    summary = modelconv.inspect(tmp_path / "out.ts")
    assert summary.producer == "PyTorch 2.13 to 2.15" and summary.inputs and not summary.warnings
