"""Random trees, dtypes, views and names survive every writer, judged by the stock loaders."""

import random
import runpy

import pytest
import torch
from torch.jit._serialization import load as load_torchscript

from modelconv.api.formats import FORMATS
from modelconv.model import DType, Model, Module, Quantization, Storage, Tensor
from modelconv.releases import Releases
from modelconv.writers.options import WriteOptions
from tests import cases

PLAIN = [DType.uint8, DType.int8, DType.int16, DType.int32, DType.int64, DType.bool]
FLOATING = [DType.float16, DType.bfloat16, DType.float32, DType.float64]
QUANTIZED = [DType.qint8, DType.quint8, DType.qint32]
NAMES = [
    *("weight", "bias", "0", "12", "class", "self", "None", "a-b", "a|b", "with space", "_", "__x"),
    *(
        "größe",
        "权重",
        "it's",
        'say "hi"',
        "back\\slash",
        "line\nbreak",
        "{x}",
        "#",
        "torch",
        "x" * 300,
    ),
]
ELEMENTS = 128


class RandomModel:
    """A Model, with the state_dict that torch itself makes of the same bytes."""

    def __init__(self, seed, dtypes):
        self.rng = random.Random(seed)
        self.dtypes = dtypes
        self.storages = []
        self.state = {}
        self.parameters = {}
        self.sharing = {}
        self.model = Model(self.module("", depth=0), name="model", releases=Releases.of("1.2"))

    def module(self, prefix, depth):
        names = self.rng.sample(NAMES, 9)
        counts = [self.rng.randrange(4) for _ in range(3)]
        parameters = {name: self.tensor(prefix + name, True) for name in names[: counts[0]]}
        buffers = {name: self.tensor(prefix + name, False) for name in names[3:][: counts[1]]}
        children = names[6:][: counts[2]] if depth < 3 else []
        submodules = {name: self.module(f"{prefix}{name}.", depth + 1) for name in children}
        return Module(parameters=parameters, buffers=buffers, submodules=submodules)

    def storage(self):
        if self.storages and self.rng.random() < 0.3:
            return self.rng.choice(self.storages)
        dtype = self.rng.choice(self.dtypes)
        data = self.rng.randbytes(ELEMENTS * dtype.itemsize)
        if dtype is DType.bool:
            data = bytes(byte & 1 for byte in data)
        self.storages.append((Storage.of(f"tensors/{len(self.storages)}", data), dtype))
        return self.storages[-1]

    def tensor(self, key, is_parameter):
        storage, dtype = self.storage()
        shape = tuple(self.rng.choice([0, 1, 2, 2, 3, 4]) for _ in range(self.rng.randrange(4)))
        strides = tuple(self.rng.choice([0, 1, 1, 2, 4, 12]) for _ in shape)
        offset = self.rng.randrange(16)
        requires_grad = is_parameter and dtype in FLOATING and self.rng.random() < 0.5
        quantization = Quantization(0.25, 3) if dtype in QUANTIZED else None
        element = getattr(torch, dtype.name.removeprefix("q"))
        view = torch.frombuffer(storage.read(), dtype=element).as_strided(shape, strides, offset)
        if quantization:
            view = torch._make_per_tensor_quantized_tensor(view.contiguous(), 0.25, 3)
        self.state[key] = view
        if is_parameter:
            self.parameters[key] = requires_grad
        if view.numel():
            self.sharing[key] = (storage, strides, offset)
        return Tensor(storage, dtype, shape, strides, offset, requires_grad, "cpu", quantization)

    def write(self, to, folder):
        FORMATS[to].write(self.model, folder / "out", WriteOptions())
        return folder / "out"

    def check_layout(self, state):
        addresses = {}
        for key, (storage, strides, offset) in self.sharing.items():
            assert (state[key].stride(), state[key].storage_offset()) == (strides, offset), key
            address = state[key].untyped_storage().data_ptr()
            assert addresses.setdefault(storage, address) == address, key
        assert len(set(addresses.values())) == len(addresses)


each_seed = pytest.mark.parametrize("seed", range(25))


@each_seed
def test_state_dict(seed, tmp_path):
    made = RandomModel(seed, list(DType))
    state = torch.load(made.write("state-dict", tmp_path), weights_only=True, mmap=True)
    assert list(state) == list(made.state)
    cases.assert_same(state, made.state, exact=True)
    made.check_layout(state)


@each_seed
def test_safetensors(seed, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    made = RandomModel(seed, PLAIN + FLOATING)
    state = safetensors.load_file(made.write("safetensors", tmp_path))
    cases.assert_same(state, made.state, exact=True)


@each_seed
@pytest.mark.parametrize("to", ["torchscript", "python"])
def test_module(to, seed, tmp_path):
    made = RandomModel(seed, PLAIN + FLOATING + QUANTIZED)
    out = made.write(to, tmp_path)
    if to == "python":
        module = runpy.run_path(str(out / "model.py"))["load"]()
    else:
        module = load_torchscript(str(out))
    cases.assert_same(module.state_dict(), made.state, exact=True)
    made.check_layout(module.state_dict())
    parameters = module.named_parameters(remove_duplicate=False)
    assert {key: parameter.requires_grad for key, parameter in parameters} == made.parameters
