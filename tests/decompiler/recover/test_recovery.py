"""The layers and blocks of the recorded models."""

import pytest
import torch
from torch import nn

import modelconv
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")


def classes(module):
    return [type(child).__name__ for child in module.children()]


@pytest.mark.parametrize("release", ["1.0.0", "1.4.0"])
class TestArchitecture:
    def load(self, release, name):
        return modelconv.load(cases.load(f"architectures/{release}/{name}").source)

    def test_blocks_get_their_forward_back_and_share_a_class(self, release):
        model = self.load(release, "resnet")
        stem = ["Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d"]
        assert classes(model) == [*stem, "Sequential", "Sequential", "AdaptiveAvgPool2d", "Linear"]
        assert type(model.layer1[0]) is type(model.layer1[1]) is type(model.layer2[1])
        block, x = model.layer1[0], torch.randn(1, 2, 4, 4)
        expected = (block.bn2(block.conv2(block.bn1(block.conv1(x)).relu())) + x).relu()
        torch.testing.assert_close(block(x), expected)

    def test_a_sequential_is_one_again(self, release):
        model = self.load(release, "sequential")
        assert isinstance(model, nn.Sequential)
        expected = [nn.ReflectionPad2d, nn.Conv2d, nn.GroupNorm, nn.LeakyReLU, nn.Dropout2d]
        expected += [nn.ConvTranspose2d, nn.ReLU6, nn.MaxPool2d]
        assert all(isinstance(x, kind) for x, kind in zip(model[0], expected, strict=True))
        assert classes(model)[2:] == ["Linear", "BatchNorm1d", "Softmax"]

    def test_a_module_that_is_called_twice(self, release):
        model = self.load(release, "siamese")
        assert classes(model) == ["Sequential", "ModuleList", "Dropout"]
        assert classes(model.tower) == ["Linear", "PReLU", "Linear", "Tanh"]

    def test_recurrent_layers(self, release):
        model = self.load(release, "recurrent")
        assert classes(model) == ["RNN", "GRU", "LSTM"]
        assert (model.rnn.nonlinearity, model.lstm.dropout) == ("relu", 0.25)

    def test_weights_used_in_other_ways_stay_plain(self, release):
        model = self.load(release, "unusual")
        assert model.conv.padding == (1,)
        assert not isinstance(model.other, nn.Linear)

    def test_the_mode_is_the_one_that_was_traced(self, release):
        assert not any(module.training for module in self.load(release, "resnet").modules())


def test_a_training_trace_that_counted_its_batches_has_a_real_norm():
    norm = modelconv.load(cases.load("architectures/1.0.0/training_trace").source)[1]
    assert (norm.training, norm.momentum) == (True, 0.25)


def test_a_batch_norm_traced_in_training_mode_becomes_a_real_one():
    layer = modelconv.load(cases.load("language/1.1.0/training_batch_norm").source).layer
    assert isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
    assert layer.training


@cases.each("models", "later", where=lambda case: "script_layers" in case.name)
def test_scripted_layers_become_real_ones(case):
    model = modelconv.load(case.source)
    assert classes(model) == ["Sequential", "Linear"]
    assert classes(model.layers) == ["Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d", "Dropout"]
    assert model.layers[1].training == case.name.endswith("training")
