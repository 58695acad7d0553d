"""Archives of PyTorch 1.5 and later give their weights, and their code is refused plainly."""

import enum
import io

import pytest
import torch
from torch import nn

import modelconv
from modelconv.errors import UnsupportedError
from modelconv.releases import Releases
from tests import cases
from tests.cases import assert_same
from tests.readers import archives
from tests.readers.archives import opened

pytestmark = pytest.mark.filterwarnings("ignore")
needs_jit = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch writes no TorchScript"
)
SAMPLE = "weights-only/1.5.1/members_mixed"


class Colour(enum.Enum):
    RED = 1


class Members(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.arange(6).view(2, 3).t())
        self.register_buffer("absent", None)
        self.register_buffer("halves", torch.rand(2, dtype=torch.bfloat16))
        self.phases = nn.Parameter(torch.rand(2, dtype=torch.complex64))
        self.first = nn.Linear(2, 2, bias=False)
        self.again = self.first
        self.plain = torch.ones(1)
        self.adjacency = torch.eye(2).to_sparse()
        self.colour = Colour.RED
        self.root = 1j
        self.place = torch.device("cpu")
        self.words = {"a": ["b"]}

    def forward(self, x):
        return self.again(self.first(x))


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(1))

    @torch.jit.export
    def __getstate__(self):
        return self.shift, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, bool]):
        self.shift = state[0] + 1
        self.training = state[1]


def saved(module):
    buffer = io.BytesIO()
    torch.jit.save(module, buffer)
    return buffer.getvalue()


def convolution():
    return nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2)).eval()


def freeze(module):
    return torch.jit.freeze(torch.jit.trace(module, torch.ones(1, 1, 2)))


MODULES = {
    "members": lambda: torch.jit.script(Members()),
    "lstm": lambda: torch.jit.script(nn.LSTM(2, 3, 2)),
    "attention": lambda: torch.jit.script(nn.MultiheadAttention(4, 2)),
    "traced": lambda: torch.jit.trace(convolution(), torch.ones(1, 1, 2, 2)),
}


def test_an_archive_of_1_5_has_its_tensors_as_buffers():
    case = cases.load(SAMPLE)
    case.check_state(modelconv.load_state_dict(case.source))


def test_big_endian_tensors_are_refused():
    with pytest.raises(UnsupportedError, match="big-endian"):
        archives.contents({**archives.unzipped(f"{SAMPLE}.pt"), "byteorder": b"big"})


@needs_jit
@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_weights_are_the_state_dict_of_the_loaded_module(make):
    data = saved(make())
    expected = torch.jit.load(io.BytesIO(data)).state_dict()
    found = modelconv.load_state_dict(io.BytesIO(data))
    assert list(found) == list(expected)
    assert_same(found, expected, exact=True)
    assert [each.stride() for each in found.values()] == [
        each.stride() for each in expected.values()
    ]
    with opened(data) as model:
        assert model.releases == Releases.of("2.1-")


@needs_jit
def test_a_frozen_module_gives_its_weights():
    module = nn.GRU(2, 3).eval()
    found = modelconv.load_state_dict(io.BytesIO(saved(freeze(module))))
    assert_same(list(found.values()), list(module.state_dict().values()), exact=True)


@needs_jit
def test_a_sparse_attribute_is_read():
    with opened(saved(MODULES["members"]())) as model:
        assert not model.warnings
        assert model.root.attributes["adjacency"].value.sparse.layout == "sparse_coo"


@needs_jit
@pytest.mark.parametrize("layer", ["Linear", "Conv1d"])
def test_packed_parameters_are_those_of_their_layer(layer):
    quantized = pytest.importorskip("torch.ao.nn.quantized")
    module = nn.Sequential()
    module.add_module("head", getattr(quantized, layer)(2, 2, 1))
    state = modelconv.load_state_dict(io.BytesIO(saved(torch.jit.script(module))))
    assert list(state) == ["head.weight", "head.bias"]
    assert torch.equal(state["head.weight"].int_repr(), module.head.weight().int_repr())


@needs_jit
def test_weights_that_code_restores_are_those_of_the_loaded_module():
    data = saved(torch.jit.script(Restored()))
    expected = torch.jit.load(io.BytesIO(data)).state_dict()
    cases.assert_same(modelconv.load_state_dict(io.BytesIO(data)), dict(expected), exact=True)


@cases.each("weights-only")
def test_plain_tensors_have_keys_where_the_release_gave_them_some(case):
    case.check_state(modelconv.load_state_dict(case.source))


class Scale(nn.Module):
    def __init__(self, extra=None):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))
        self.extra = extra

    def forward(self, x):
        return x * self.weight


@needs_jit
def test_a_bytes_attribute_is_kept(tmp_path):
    torch.jit.script(Scale(b"\xff\xfe")).save(tmp_path / "old.pt")
    assert modelconv.load(tmp_path / "old.pt").extra.encode(errors="surrogateescape") == b"\xff\xfe"
    modelconv.convert(tmp_path / "old.pt", tmp_path / "new.ts")
    assert b"X\2\0\0\0\xff\xfe" in (tmp_path / "new.ts").read_bytes()


@needs_jit
@pytest.mark.parametrize("kind", ["float8_e8m0fnu", "float4_e2m1fn_x2", "bits8", "uint3", "meta"])
def test_a_tensor_that_cannot_be_kept_is_left_out_with_a_warning(kind):
    if kind == "meta":
        extra = nn.Parameter(torch.ones(2, device="meta"))
    else:
        extra = torch.zeros(2, dtype=torch.uint8).view(getattr(torch, kind))
    with pytest.warns(UserWarning, match="extra is left out"):
        module = modelconv.load(io.BytesIO(saved(torch.jit.script(Scale(extra)))))
    assert module(torch.ones(2)).tolist() == [1, 1]


@needs_jit
@pytest.mark.parametrize("name", ["._model.pt", "__MACOSX.pt"])
def test_any_names_that_torch_takes_are_read(name, tmp_path):
    torch.jit.script(Scale()).save(tmp_path / name, _extra_files={"../config.json": "{}"})
    extra = {"../config.json": ""}
    modelconv.jit.load(tmp_path / name, _extra_files=extra)
    assert extra == {"../config.json": b"{}"}
    modelconv.convert(tmp_path / name, tmp_path / "out", to="python")
    assert [path.read_text() for path in (tmp_path / "out/extra").iterdir()] == ["{}"]


def test_a_later_optimizer_checkpoint_keeps_its_moments():
    state = modelconv.load_state_dict(cases.SAMPLES / "cpp/2.13/adam.pt")
    moments = [key.rpartition(".")[2] for key in state if key.startswith("state.")]
    assert moments == ["exp_avg", "exp_avg_sq"] * 3
