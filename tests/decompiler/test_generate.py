"""The recorded models, written as folders and loaded by them."""

import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import modelconv
from tests import cases
from tests.decompiler.snippets import imported

FOLDERS = (
    "models",
    "architectures",
    "later",
    "cpp",
    "packagings",
    "language",
    "mixed-dtypes",
    "layers",
)
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated")

    def convert(case):
        folder = root / re.sub(r"\W", "_", case.name)
        if not folder.exists():
            modelconv.convert(case.source, folder, to="python")
        return folder

    convert.root = root
    return convert


@cases.each(*FOLDERS)
def test_the_folder_loads_the_recorded_model(case, folder_of):
    folder = folder_of(case)
    case.check_module(imported(folder).load())
    assert {path.name: path.read_bytes() for path in folder.glob("extra/*")} == case.extra_files


def test_the_code_passes_ruff_and_needs_torch_alone(folder_of):
    pytest.importorskip("ruff")
    for case in cases.find(*FOLDERS):
        source = (folder_of(case) / "model.py").read_text(encoding="utf-8")
        imports = set(re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE))
        assert imports <= {"torch", *sys.stdlib_module_names}
        assert "torch.jit" not in source
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", folder_of.root]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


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


@pytest.mark.parametrize("release", ["1.0.0", "1.2.0"])
def test_fine_tuning_lowers_the_loss_and_moves_the_statistics(release, folder_of):
    case = cases.load(f"models/{release}/net_residual")
    model = imported(folder_of(case)).load().train()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    assert [norm.momentum for norm in norms] == [0.1] * 4
    means = [norm.running_mean.clone() for norm in norms]
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(10, *case.calls[0].args[0].shape[1:], generator=generator)
    labels = torch.arange(10) % 5
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    for norm, mean in zip(norms, means, strict=True):
        assert not torch.allclose(norm.running_mean, mean)


@cases.each("models/1.2.0", where=lambda case: "/net_" in case.name and "tagger" not in case.name)
def test_a_trace_follows_its_module_to_another_device(case):
    call = case.calls[0]
    model = modelconv.load(case.source).to("meta")
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers())} == {"meta"}
    result = model(*(argument.to("meta") for argument in call.args))
    assert (result[0] if isinstance(result, tuple) else result).device.type == "meta"
