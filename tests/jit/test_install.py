"""What `install` changes in torch, and `modelconv run`."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import modelconv
from tests import cases
from tests.jit.conftest import PRIVATE

TRACE = cases.load("callers/1.12.1/convnet_trace")
NAMES = " ".join(PRIVATE.values()).split()

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_torch_that_has_every_function_is_left_alone(monkeypatch):
    for name in NAMES:
        monkeypatch.setattr(torch.jit, name, print, raising=False)
    parts = torch, torch.jit, torch.jit.ScriptModule, type(torch.jit.ScriptModule)
    before = [dict(vars(part)) for part in parts]
    modelconv.jit.install()
    assert [dict(vars(part)) for part in parts] == before


def test_every_name_is_given_back_once(installed):
    load = torch.load
    modelconv.jit.install()
    assert torch.load is load and torch.jit.load is modelconv.jit.load
    assert all(torch.jit.__all__.count(name) == hasattr(torch.jit, name) == 1 for name in NAMES)


def test_a_loaded_module_is_a_script_module_that_torch_still_takes(installed):
    module, call, seen = torch.jit.load(TRACE.source), TRACE.calls[0], []
    for part in module.modules():
        assert isinstance(part, torch.jit.ScriptModule)
        assert isinstance(part, torch.jit.RecursiveScriptModule)
    assert not isinstance(modelconv.load(TRACE.source), torch.jit.ScriptModule)
    with module[0].register_forward_hook(lambda *_: seen.append(1)):
        module(*call.args)
    assert seen == [1]
    TRACE.check_result(torch.export.export(module, call.args).module()(*call.args), call.result)
    compiled = torch.compile(module, backend="eager", fullgraph=True)
    TRACE.check_result(compiled(*call.args), call.result)

    @torch.compile(backend="eager", fullgraph=True)
    def asks(x):
        return isinstance(module, torch.jit.ScriptModule), torch.func.functional_call(module, {}, x)

    assert asks(call.args)[0]


@pytest.mark.parametrize("options", [{"weights_only": False}, {"pickle_module": pickle}])
def test_torch_load_opens_an_archive(installed, options):
    file = io.BytesIO(TRACE.source.read_bytes())
    for source in (TRACE.source, file):
        TRACE.check_module(torch.load(source, "cpu", **options))


def test_torch_load_keeps_to_weights_only(installed, monkeypatch):
    for options in ({}, {"weights_only": True}):
        with pytest.raises(RuntimeError, match="TorchScript"):
            torch.load(TRACE.source, **options)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    TRACE.check_module(torch.load(TRACE.source))
    monkeypatch.delenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(RuntimeError, match="TorchScript"):
        torch.load(TRACE.source, weights_only=False)


def test_torch_load_leaves_other_files_to_torch(installed):
    torch.save({"a": 1}, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())) == {"a": 1}
    with pytest.raises(RuntimeError) as caught:
        torch.load(io.BytesIO(file.getvalue()[:200]), weights_only=False)
    assert not isinstance(caught.value, modelconv.ModelConvError)


PROGRAM = """
import subprocess, sys
print(__name__, sys.argv[1:], "torch" in sys.modules, sys.flag, flush=True)
child = "from torch.jit import script; from modelconv.jit import loading; print(*loading.ALLOWED)"
subprocess.run([sys.executable, "-c", child], check=True)
sys.exit(3)
"""


@pytest.mark.parametrize("start", [["program.py"], ["-m", "program"]])
def test_run_is_python_with_install_in_every_process(start, tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.flag = 'kept'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(modelconv.__file__).parents[1]), prepend=os.pathsep)
    command = [sys.executable, "-m", "modelconv", "run", "--allow-operators", "mine", *start]
    done = subprocess.run([*command, "-m", "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "__main__ ['-m', '--help'] False kept\nmine\n", done.stderr
    assert done.returncode == 3


WITHOUT_JIT = """
import library.operators, modelconv, torch
class Cell(torch.jit.ScriptModule): ...
Cell(), modelconv.jit.load({source!r})
print(library.operators.NAME)
"""


def test_run_imports_libraries_first_and_works_with_the_jit_switched_off(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/__init__.py").write_text("import torch; NAME = 'registered'")
    (tmp_path / "library/operators.py").write_text("from library import NAME")
    (tmp_path / "program.py").write_text(WITHOUT_JIT.format(source=str(TRACE.source)))
    root = str(Path(modelconv.__file__).parents[1])
    settings = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": root, "PYTORCH_JIT": "0"}}

    def run(name):
        command = [sys.executable, "-m", "modelconv", "run", "--import", name, "program.py"]
        return subprocess.run(command, capture_output=True, text=True, **settings)

    done = run("library.operators")
    assert done.stdout == "registered\n", done.stderr
    done = run("absent")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Error: cannot import absent" in done.stderr and "Traceback" not in done.stderr
