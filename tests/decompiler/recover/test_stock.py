"""The layers and containers of later files, which say what class each module was."""

import pytest
import torch
from torch import nn

import modelconv
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


def load(name):
    return modelconv.load(cases.load(f"layers/{name}").source)


def settings(layer):
    """The public attributes, with one number for a tuple of equal ones."""
    found = {name: value for name, value in vars(layer).items() if name[0] != "_"}
    found = {k: v[0] if isinstance(v, tuple) and len(set(v)) == 1 else v for k, v in found.items()}
    return {name: value for name, value in found.items() if name not in ("name", "training")}


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("1.6.0/convolutions_training", "circular"),
        ("1.6.0/resampling_script", "bilinear"),
        ("2.6.0/convolutions_script", None),
        ("2.6.0/sequences_script", None),
        ("2.6.0/resampling_trace", None),
        ("2.6.0/activations_trace", None),
    ],
)
def test_a_layer_comes_back_with_its_settings(name, kept):
    texts = cases.load(f"layers/{name}").facts["layers"]
    for text, layer in zip(texts, load(name).layers, strict=True):
        if not (kept and kept in text):
            expected = eval(text, dict(vars(nn)))
            assert type(layer) in type(expected).__mro__[:2], text
            assert settings(layer) == settings(expected), text


@pytest.mark.parametrize("release", ["1.6.0", "2.6.0"])
def test_scripted_recurrent_layers(release):
    model = load(f"{release}/recurrent_script")
    found = {name: type(child) for name, child in model.named_children() if name != "rnn"}
    assert found == {
        "words": nn.Embedding,
        "lstm": nn.LSTM,
        "gru": nn.GRU,
        "lstm_cell": nn.LSTMCell,
        "gru_cell": nn.GRUCell,
        "rnn_cell": nn.RNNCell,
    }
    assert (model.lstm.batch_first, model.lstm.dropout, model.words.padding_idx) == (True, 0.25, 0)


def test_traced_cells():
    kinds = [type(child) for child in load("2.6.0/recurrent_trace").children()]
    assert kinds[-3:] == [nn.LSTMCell, nn.GRUCell, nn.RNNCell]


def test_a_name_of_torchs_proves_nothing():
    model = load("1.6.0/impostors")
    kinds = (nn.Conv1d, nn.ReLU, nn.Dropout, nn.Tanh)
    assert list(map(isinstance, model.layers, kinds)) == [False, False, False, True]
    x = torch.ones(2)
    assert model.train().layers[2](x).tolist() == [1, 1]
    assert model.eval().layers[2](x).tolist() == [0, 0]


def test_a_scripted_norm_follows_the_mode():
    case = cases.load("layers/1.6.0/convolutions_training")
    model = modelconv.load(case.source)
    norm = next(layer for layer in model.layers if isinstance(layer, nn.BatchNorm2d))
    before = int(norm.num_batches_tracked)
    model(*case.calls[0].args)
    model.eval()(*case.calls[0].args)
    assert norm.num_batches_tracked == before + 1


@pytest.mark.parametrize("name", ["1.6.0/containers_script", "2.6.0/containers_trace"])
def test_containers_answer_len_indexing_and_iteration(name):
    model = load(name)
    assert [type(layer) for layer in model.named] == [nn.Linear, nn.Identity, nn.Tanh]
    assert model.named[-1] is model.named.act
    assert isinstance(model.iterated, nn.Sequential)
    assert list(model.heads) == ["a", "b"]
    assert isinstance(model.heads["b"], nn.Sigmoid)
    assert [scale.shape for scale in model.scales] == [(2,), (2,)]
    assert len(model.nothing) == 0
