"""A trace with half layers beside float32 norms, as CLIP has, for those without a GPU."""

import copy
import warnings

import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.jit._serialization import save
from torch.jit._trace import trace

import modelconv
from modelconv.cli import main


class Norm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.type(torch.float32)).type(x.dtype)


class Encoder(nn.Module):
    def __init__(self, half):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 2, 2, bias=False).to(half)
        self.places, self.first, self.last = nn.Parameter(torch.randn(4, 4)), Norm(4), Norm(4)
        self.attention = nn.MultiheadAttention(4, 2).to(half)
        self.projection = nn.Parameter(torch.randn(4, 3).to(half))
        self.mask = torch.full((4, 4), -torch.inf).triu(1)

    def forward(self, image):
        x = self.conv(image.type(self.conv.weight.dtype)).flatten(2).permute(0, 2, 1)
        x = self.first(x + self.places.to(x.dtype)).permute(1, 0, 2)
        x = x + self.attention(x, x, x, attn_mask=self.mask.to(x.dtype))[0]
        return self.last(x[-1]) @ self.projection


@pytest.fixture(scope="module", params=[torch.float16, torch.bfloat16], ids=str)
def traced(request, tmp_path_factory):
    """The file, an input, and the author's own module after `.float()`."""
    torch.manual_seed(0)
    module, image = Encoder(request.param).eval(), torch.randn(2, 1, 4, 4)
    path = tmp_path_factory.mktemp("half") / "half.pt"
    with warnings.catch_warnings(action="ignore"):
        save(trace(module, image, check_trace=False), path)
    return path, image, copy.deepcopy(module).float()


def test_it_runs_after_float(traced):
    path, image, original = traced
    # The casts that the code names still round.
    found = modelconv.load(path).float()(image)
    torch.testing.assert_close(found, original(image), atol=0.1, rtol=0)


def test_float32_rounds_nothing(traced):
    path, image, original = traced
    torch.testing.assert_close(modelconv.load(path, float32=True)(image), original(image))
    state = modelconv.load_state_dict(path, float32=True, constants=True)
    torch.testing.assert_close({x: state[x] for x in original.state_dict()}, original.state_dict())


def test_a_float32_onnx_file(traced, tmp_path):
    onnx = pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    path, image, original = traced
    out = str(tmp_path / "out.onnx")
    for command in ("convert", "verify"):
        done = CliRunner().invoke(main, [command, str(path), out, "--float32", "--input=2,1,4,4"])
        assert done.exit_code == 0, done.output
    graph = onnx.shape_inference.infer_shapes(onnx.load(out)).graph
    halves = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
    assert halves.isdisjoint(x.type.tensor_type.elem_type for x in graph.value_info)
    [found] = onnxruntime.InferenceSession(out).run(None, {"image": image.numpy()})
    torch.testing.assert_close(torch.tensor(found), original(image), atol=1e-4, rtol=0)
