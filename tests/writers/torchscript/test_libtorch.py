"""A C++ program, built against the installed libtorch, opens the output."""

import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

import modelconv
from modelconv.model import DType, Model, Module, Storage, Tensor
from modelconv.writers import torchscript
from modelconv.writers.options import WriteOptions
from tests import cases

COMPILER = shutil.which("c++")
TORCH = Path(torch.__file__).parent
pytestmark = pytest.mark.skipif(not COMPILER, reason="there is no C++ compiler")


def build(folder):
    headers = [TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    command = [COMPILER, "-std=c++20", "-O0", "-w", Path(__file__).with_name("load.cpp")]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    command += [f"-I{path}" for path in headers]
    command += [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
    subprocess.run([*command, "-o", folder / "load"], check=True)
    return folder / "load"


def test_libtorch_loads_checkpoints_and_runs_a_trace(tmp_path):
    program = build(tmp_path)
    variance = Tensor(Storage.of("a", struct.pack("<2f", 2, 3)), DType.float32, (2,), (1,))
    norm = Module(buffers={"running_mean": variance, "running_var": variance})
    torchscript.write(Model(norm), tmp_path / "norm.ts", WriteOptions())
    later = cases.SAMPLES / "cpp/2.13/adam.pt"
    modelconv.convert(later, tmp_path / "later.ts")
    moments = [x for key, x in modelconv.load_state_dict(later).items() if key.endswith("exp_avg")]
    for release in ("1.1.0", "1.2.0"):
        names = [f"cpp/{release}/cpp_{name}" for name in ("module", "tensor", "adam")]
        module, tensor, adam, trace = map(cases.load, [*names, f"models/{release}/net_residual"])
        paths = [tmp_path / f"{release}-{number}.ts" for number in range(4)]
        for case, path in zip((module, tensor, adam, trace), paths, strict=True):
            modelconv.convert(case.source, path)
        call = trace.calls[0]
        output = subprocess.check_output(
            [program, *paths[:3], tmp_path / "norm.ts", paths[3], tmp_path / "later.ts"],
            input=" ".join(map(str, call.args[0].flatten().tolist())),
            text=True,
        )
        lines = map(str.split, output.splitlines())
        printed = {name: list(map(float, values)) for name, *values in lines}
        assert printed.pop("result") == pytest.approx(call.result.flatten().tolist(), abs=1e-4)
        assert printed.pop("moments") == pytest.approx([sum(x.sum().item() for x in moments)])
        assert printed.pop("running_var") == [2, 3]
        expected = module.state | {"tensor": tensor.state["0"]}
        expected["exp_avg"] = adam.state["exp_average_buffers/0"]
        assert printed == {name: value.flatten().tolist() for name, value in expected.items()}
