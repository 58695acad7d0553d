"""`modelconv.jit`. What is expected is what `torch.jit.load` of torch 2.13 does."""

import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import modelconv
from modelconv.errors import DamagedError
from tests import cases

CONTAINERS = cases.load("callers/1.12.1/containers")
TRACE = cases.load("callers/1.12.1/convnet_trace")
ON_GPU = cases.load("packagings/traced_on_gpu")

pytestmark = pytest.mark.filterwarnings("ignore")


def described(module):
    return [(path, x.original_name, x.training) for path, x in module.named_modules()]


@cases.each("callers")
def test_the_answers_survive_loading_and_copying(case):
    module = modelconv.jit.load(case.source)
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert described(other) == described(module)
        case.check_module(other)
    case.check_module(module)


@cases.each("callers")
def test_names_and_modes_are_those_that_torch_loads(case):
    from torch.jit._serialization import load

    assert described(modelconv.jit.load(case.source)) == described(load(str(case.source)))


def test_a_file_is_read_from_its_position():
    file = io.BytesIO(b"head" + TRACE.source.read_bytes())
    file.seek(4)
    TRACE.check_module(modelconv.jit.load(file, torch.device("cpu")))


def test_a_file_from_a_gpu_opens_on_the_cpu_only_when_asked():
    ON_GPU.check_module(modelconv.jit.load(ON_GPU.source, "cpu"))
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match='map_location="cpu"'):
            modelconv.jit.load(ON_GPU.source)


def test_extra_files_are_filled_with_bytes():
    case = cases.load("callers/1.12.1/with_extra_files")
    extra = {"config.txt": "", "absent": "text"}
    modelconv.jit.load(case.source, _extra_files=extra)
    assert extra == {**case.extra_files, "absent": b""}
    assert {type(data) for data in extra.values()} == {bytes}


def test_what_is_no_torchscript_is_a_runtime_error(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "zip.pt")
    torch.save({}, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    (tmp_path / "empty.pt").touch()
    for path in (*tmp_path.iterdir(), cases.SAMPLES / "pysyft/tensor_torch_int8.pb"):
        with pytest.raises(RuntimeError, match=path.name) as caught:
            modelconv.jit.load(path)
        assert isinstance(caught.value, modelconv.ModelConvError)


def test_an_error_keeps_its_kind_in_another_process():
    with pytest.raises(DamagedError) as caught:
        modelconv.jit.load(io.BytesIO(TRACE.source.read_bytes()[:300]))
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, RuntimeError) and isinstance(again, DamagedError)
    assert str(again) == str(caught.value)


@pytest.mark.parametrize(
    "arguments", [("absent.pt",), (cases.SAMPLES,), (TRACE.source, {"cuda": "cpu"})]
)
def test_a_wrong_argument_is_a_value_error(arguments):
    with pytest.raises(ValueError) as caught:
        modelconv.jit.load(*arguments)
    assert isinstance(caught.value, modelconv.ModelConvError)


def test_containers_answer_len_index_and_iteration():
    module = modelconv.jit.load(CONTAINERS.source)
    assert len(module.layers) == 3 and list(module.layers)[-1] is module.layers[2]
    assert len(module.heads) == 2 and list(module.heads) == ["box", "label"]
    assert module.heads["box"] is module.heads.box
    gains = modelconv.jit.load(cases.load("callers/1.12.1/parameter_containers_trace").source).gains
    assert len(gains) == 2 and list(gains)[1] is gains[1] is gains.get_parameter("1")


def test_a_trace_keeps_its_mode_whatever_the_flags_say():
    module = modelconv.jit.load(TRACE.source).train()
    assert all(x.training for x in module.modules()) and isinstance(module[1], torch.nn.BatchNorm2d)
    TRACE.check_calls(module)
    TRACE.check_state(module.state_dict(), ordered=False)


@pytest.mark.parametrize("name", ["graph", "code", "_save_for_lite_interpreter"])
def test_what_only_a_script_module_has_says_what_to_use(name):
    module = modelconv.jit.load(CONTAINERS.source)
    assert not hasattr(module, name)
    with pytest.raises(modelconv.ModelConvError, match="modelconv convert"):
        getattr(module, name)


def test_the_other_outputs_stay_free_of_all_this(tmp_path):
    modelconv.jit.load(TRACE.source)
    assert not any(hasattr(x, "original_name") for x in modelconv.load(TRACE.source).modules())
    modelconv.convert(TRACE.source, tmp_path / "out", to="python")
    assert "original_name" not in (tmp_path / "out/model.py").read_text()


def python(code, *arguments):
    root = Path(modelconv.__file__).parent.parent
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True, cwd=root)


def test_it_is_reached_without_importing_torch():
    python("import modelconv, sys; modelconv.jit.install; assert 'torch' not in sys.modules")


def test_a_saved_module_opens_in_another_process(tmp_path):
    chosen = [*cases.find("callers"), cases.load("later/1.4.0/script_classes")]
    loaders = (modelconv.load, modelconv.jit.load)
    torch.save([(x.name, load(x.source)) for x in chosen for load in loaders], tmp_path / "all")
    code = (
        "import sys, torch; from tests import cases\n"
        "for name, module in torch.load(sys.argv[1], weights_only=False):\n"
        "    cases.load(name).check_module(module)"
    )
    python(code, tmp_path / "all")


def test_restore_shapes_is_accepted():
    source = cases.load("callers/1.12.1/with_extra_files").source
    assert isinstance(modelconv.jit.load(source, _restore_shapes=True), torch.nn.Module)
