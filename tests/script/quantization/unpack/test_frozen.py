"""Frozen and mobile files come back as layers, or are refused by their cause."""

import zipfile

import pytest
import torch
from torch import nn

import modelconv
from modelconv.errors import ModelConvError, UnsupportedError
from tests import cases
from tests.script.quantization.models import edited, loss_falls

FOLDER = cases.SAMPLES / "hidden-weights"


@cases.each("hidden-weights")
def test_the_module_gives_the_recorded_results(case):
    case.check_module(modelconv.load(case.source))


@cases.each("hidden-weights", where=lambda case: "static" not in case.name)
def test_the_state_dict_fits_the_module(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "new.pt")
    state = torch.load(tmp_path / "new.pt", weights_only=True)
    cases.assert_same(modelconv.load(case.source).state_dict(), dict(state), exact=True)
    assert modelconv.verify(case.source, tmp_path / "new.pt")


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("1.12.1/frozen_trace", "Conv2d Conv2d Linear"),
        ("1.12.1/optimized_for_mobile_trace", "Conv2d Conv2d Linear"),
        ("1.7.1/optimized_for_mobile_trace", "Conv2d Conv2d Linear"),
        ("1.7.1/frozen_script", "Conv2d BatchNorm2d Conv2d Linear"),
        ("1.13.1/frozen_text", "Embedding LSTM LayerNorm Linear PReLU Linear"),
        ("1.13.1/mobile_other", "Conv2d ConvTranspose2d Conv2d Linear"),
    ],
)
def test_the_layers_are_real_and_train(name, layers):
    case = cases.load(f"hidden-weights/{name}")
    model = modelconv.load(case.source)
    weighted = [type(x) for x in model.children() if list(x.parameters())]
    assert weighted == [getattr(nn, x) for x in layers.split()]
    assert loss_falls(model, *case.calls[0].args)


def test_a_layer_has_the_name_that_a_variable_still_shows():
    assert "rnn.weight_ih_l1_reverse" in modelconv.load_state_dict(FOLDER / "1.13.1/frozen_text.pt")


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot write TorchScript")
def test_a_sparse_buffer_is_kept_or_written_in_parts(tmp_path):
    load_file = pytest.importorskip("safetensors.torch").load_file
    layer, source = nn.Identity(), tmp_path / "old.pt"
    layer.register_buffer("graph", torch.tensor([[0.0, 2.0], [3.0, 0.0]]).to_sparse())
    torch.jit.script(layer).save(source)
    for name in ("new.pt", "new.safetensors", "new.ts"):
        modelconv.convert(source, tmp_path / name)
        assert modelconv.verify(source, tmp_path / name)
    written = torch.load(tmp_path / "new.pt", weights_only=True)["graph"]
    parts = load_file(tmp_path / "new.safetensors")
    rebuilt = torch.sparse_coo_tensor(parts["graph_indices"], parts["graph_values"])
    assert parts["graph_size"].tolist() == [2, 2]
    for found in (written, rebuilt, modelconv.load(source).graph):
        assert torch.equal(found.to_dense(), layer.graph.to_dense())


def test_weights_outlive_code_that_cannot_be_parsed():
    def spoil(key, data):
        return data.replace(b"torch.flatten(", b"torch.flatten((") if key.endswith(".py") else data

    assert (
        len(modelconv.load_state_dict(edited("hidden-weights/1.12.1/frozen_trace.pt", spoil))) == 6
    )


def test_a_file_with_only_bytecode_is_refused_by_name():
    source = edited(
        "hidden-weights/1.12.1/frozen_trace.pt", lambda key, data: None if "/code/" in key else data
    )
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr(archive.namelist()[0].split("/")[0] + "/bytecode.pkl", b"\x80\x02).")
    source.seek(0)
    with pytest.raises(ModelConvError, match="only bytecode"):
        modelconv.load_state_dict(source)


def test_weights_that_are_not_in_the_file_are_refused():
    with pytest.raises(UnsupportedError, match=r"optimize_for_inference.*from before that step"):
        modelconv.load_state_dict(FOLDER / "optimized_for_inference.pt")


def test_salvaging_them_says_that_weights_are_lost(tmp_path):
    source = FOLDER / "optimized_for_inference.pt"
    report = modelconv.convert(source, tmp_path / "rest.pt", salvage=True)
    assert "optimize_for_inference" in str(report.lost)
