"""TorchScript output, opened with the stock loader, against what the old release recorded."""

import io

import pytest
import torch
from torch.jit._serialization import load, save  # torch 2.16 dropped the public names

import modelconv
from modelconv.errors import DamagedError
from modelconv.model import Attribute, DType, Model, Module, Storage, Tensor
from modelconv.writers import torchscript
from modelconv.writers.options import WriteOptions
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def converted(case, folder, **options):
    modelconv.convert(case.source, folder / "out.ts", **options)
    return load(str(folder / "out.ts"))


def written(root, folder):
    torchscript.write(Model(root), folder / "out.ts", WriteOptions())
    return load(str(folder / "out.ts"))


@cases.each("models", "edges", "cpp", "packagings", "later", "language", "mixed-dtypes")
def test_same_weights_and_answers(case, tmp_path):
    modelconv.convert(case.source, tmp_path / "out.ts")
    extra = dict.fromkeys(case.extra_files, "")
    module = load(str(tmp_path / "out.ts"), _extra_files=extra)
    assert extra == case.extra_files
    with torch.jit.optimized_execution(len(case.calls) < 4):  # optimizing takes long
        case.check_module(module)


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0", "1.2.0"])
def test_train_and_eval_switch_a_scripted_module(release, tmp_path):
    case = cases.load(f"models/{release}/script_layers_eval")
    module, (x,) = converted(case, tmp_path), case.calls[0].args
    assert not dict(module.named_modules())["layers.1"].training
    module.eval()
    case.check_calls(module)
    module.train()(x)
    assert module.state_dict()["layers.1.num_batches_tracked"] == 1


@pytest.mark.parametrize("name", ["models/1.2.0/attributes_getstate", "models/1.2.0/net_constants"])
def test_the_result_can_be_saved_again(name, tmp_path):
    case, again = cases.load(name), io.BytesIO()
    save(converted(case, tmp_path), again)
    case.check_module(load(io.BytesIO(again.getvalue())))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its _convolution has no meta kernel")
@pytest.mark.parametrize("name", ["models/1.1.0/net_constants", "packagings/traced_on_gpu"])
def test_baked_devices_and_constants_follow_the_module(name, tmp_path):
    case = cases.load(name)
    modelconv.convert(case.source, tmp_path / "out.ts")
    module, call = load(str(tmp_path / "out.ts"), map_location="cpu"), case.calls[0]
    for key, tensor in module.state_dict().items():
        owner, _, member = key.rpartition(".")
        setattr(dict(module.named_modules())[owner], member, tensor.to("meta"))
    result = module(call.args[0].to("meta"))
    assert (result.device.type, result.shape) == ("meta", call.result.shape)


def test_results_are_contiguous_as_they_were(tmp_path):
    case = cases.load("language/1.2.0/pool_permuted")
    assert converted(case, tmp_path)(*case.calls[0].args).is_contiguous()


def test_a_cpp_batch_norm_gets_its_counter(tmp_path):
    ones = Tensor(Storage.of("a", bytes(8)), DType.float32, (2,), (1,))
    norm = Module(buffers={"running_mean": ones, "running_var": ones})
    root = Module(submodules={"bn": norm})
    report = torchscript.write(Model(root), tmp_path / "out.ts", WriteOptions())
    assert load(str(tmp_path / "out.ts")).bn.num_batches_tracked == 0
    assert "num_batches_tracked added" in report.changes[0]


@pytest.mark.parametrize("name", ['a"\n  x : int', "é\\", "class", "__annotations__", "inf", "0"])
def test_a_name_stays_text(name, tmp_path):
    child = Module(attributes={name: Attribute("str", name)})
    module = written(Module(submodules={name: child}), tmp_path)
    assert module._c.getattr(name).getattr(name) == name


@pytest.mark.parametrize(
    ("kind", "value"), [("int", "a"), ("List[Tensor]", [1]), ("Tuple[int, int]", (1,))]
)
def test_an_attribute_of_the_wrong_type_is_refused(kind, value, tmp_path):
    with pytest.raises(DamagedError, match="not of its type"):
        written(Module(attributes={"a": Attribute(kind, value)}), tmp_path)


def test_the_report_says_who_can_open_it(tmp_path):
    report = modelconv.convert(cases.load("old").source, tmp_path / "out.ts")
    assert any("2.16 has no torch.jit.load" in note for note in report.notes)
