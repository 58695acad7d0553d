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
