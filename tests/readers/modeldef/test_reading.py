"""Sound archives give what their release read from them."""

import json
import struct
import subprocess
import sys

import pytest
import torch
from google.protobuf import json_format

from modelconv._protos.modeldef_pb2 import DESCRIPTOR, ModelDef
from modelconv.errors import DamagedError
from modelconv.model import Storage, Tensor
from modelconv.readers import open_model
from modelconv.readers.modeldef.descriptor import read_descriptor
from tests import cases
from tests.readers import archives
from tests.readers.archives import contents, opened, records_of, tensor_def

_INTEGERS = {"quint8": torch.uint8, "qint8": torch.int8, "qint32": torch.int32}


def to_torch(value, storages):
    if isinstance(value, dict):
        return {key: to_torch(item, storages) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(to_torch(item, storages) for item in value)
    if not isinstance(value, Tensor):
        return value
    if value.storage not in storages:
        data = torch.tensor(value.storage.read(), dtype=torch.uint8)
        storages[value.storage] = data.untyped_storage()
    dtype = _INTEGERS.get(value.dtype.name) or getattr(torch, value.dtype.name)
    view = torch.empty(0, dtype=dtype)
    view.set_(storages[value.storage], value.offset, value.shape, value.strides)
    if scheme := value.quantization:
        return torch._make_per_tensor_quantized_tensor(view, scheme.scale, scheme.zero_point)
    return view


def check(case):
    with open_model(case.source) as model:
        case.check_state(to_torch(dict(model.root.state()), {}))
        parameters = {
            ".".join((*path, name)): tensor.requires_grad
            for path, module in model.root.walk()
            for name, tensor in module.parameters.items()
        }
        for key, entry in case.facts["state"].items():
            assert not entry.get("parameter") or parameters[key] == entry["requires_grad"]
        members = {name: member.value for name, member in model.root.attributes.items()}
        members.update(model.root.buffers)
        for name, value in case.attributes.items():
            cases.assert_same(to_torch(members[name], {}), value, name, exact=True)
        assert {name: file.read() for name, file in model.extra_files.items()} == case.extra_files
        assert not model.warnings


@cases.each("models", "edges", "cpp", "packagings", where=lambda case: "getstate" not in case.name)
def test_recorded_case(case):
    check(case)


def test_old_pb():
    check(cases.load("old"))


def test_members_built_by_setstate_are_listed_with_the_saved_state():
    with open_model(cases.load("models/1.2.0/attributes_getstate").source) as model:
        assert model.root.saved_state.members == {"table": "Tensor", "number": "int"}
        table, number = model.root.saved_state.value
        assert (table.shape, number) == ((3,), 5)
        assert not model.root.buffers and not model.root.attributes


@pytest.mark.parametrize("release", ["1.0.0", "1.1.0", "1.2.0"])
@pytest.mark.parametrize("mode", ["training", "eval"])
def test_training_flag(release, mode):
    with open_model(cases.load(f"models/{release}/script_layers_{mode}").source) as model:
        assert model.root.submodules["layers"].submodules["1"].training is (mode == "training")
        for _, module in model.root.walk():
            assert "training" not in {*module.buffers, *module.attributes}


def test_training_flag_inside_a_larger_storage():
    flags = [tensor_def(dims=[], strides=[], dataType="INT64", offset=at) for at in (1, 2)]
    children = [
        {"name": name, "parameters": [{"name": "training", "isBuffer": True, "tensorId": index}]}
        for index, name in enumerate("ab")
    ]
    records = records_of({"parameters": [], "submodules": children}, flags, protoVersion=1)
    found = contents({**records, "tensors/0": struct.pack("<4q", 1, 0, 1, 0)})
    assert found["training"] == {(): None, ("a",): False, ("b",): True}


@pytest.mark.parametrize(
    ("folder", "release"),
    [("1.0.0", "1.0"), ("1.1.0", "1.1"), ("1.2.0", "1.2")],
)
def test_release(folder, release):
    with open_model(cases.load(f"models/{folder}/net_unet").source) as model:
        assert (str(model.releases), model.producer) == (release, f"PyTorch {folder[:3]}")


def test_a_model_without_code_has_no_release():
    with opened(records_of()) as model:
        assert model.releases is None


def test_classes_are_found_by_their_qualifier():
    libraries = contents(cases.load("models/1.2.0/script_classes").source)["libraries"]
    assert list(libraries) == ["__torch__.models"]
    assert "class Box:" in libraries["__torch__.models"]


def colliding_paths():
    code = {"torchscriptArena": {"key": "code/m_a_b.py"}}
    children = [{"name": "a", "submodules": [{"name": "b", **code}]}, {"name": "a_b", **code}]
    return records_of({"submodules": children})


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_records_of_one_name_go_to_modules_depth_first():
    pairs = [*colliding_paths().items(), ("code/m_a_b.py", b"first"), ("code/m_a_b.py", b"second")]
    assert contents(archives.zipped(pairs))["code"] == {("a", "b"): "first", ("a_b",): "second"}


def test_code_that_unzipping_overwrote_is_refused_and_the_weights_are_not(tmp_path):
    archives.write_folder(tmp_path, {**colliding_paths(), "code/m_a_b.py": b"second"})
    with open_model(tmp_path) as model:
        assert model.root.parameters["weight"].storage.read() == archives.FLOATS
        with pytest.raises(DamagedError, match="unzipping has lost one"):
            model.root.submodules["a"].submodules["b"].code.read()


def test_unrelated_modules_may_share_a_record_of_code():
    children = [{"name": name, "torchscriptArena": {"key": "code/x.py"}} for name in "ab"]
    records = {**records_of({"submodules": children}), "code/x.py": b"shared"}
    assert contents(records)["code"] == {("a",): "shared", ("b",): "shared"}


@pytest.mark.parametrize("field", ["caffe2_nets", "pickle_arena", "cpp_arena"])
def test_fields_that_are_not_carried_over_give_a_warning(field):
    value = [{"name": "net", "op": [{}]}] if field == "caffe2_nets" else {"key": "arena"}
    with opened(records_of({field: value})) as model:
        assert model.warnings == (f"the {field} of the root module is not carried over",)


def test_an_integer_tensor_loses_requires_grad_with_a_warning():
    with opened(records_of(tensors=[tensor_def(dataType="INT32", requiresGrad=True)])) as model:
        assert not model.root.parameters["weight"].requires_grad
        assert "weight loses requires_grad" in model.warnings[0]


@pytest.mark.parametrize("device", ["cpu", "cuda", "cuda:1"])
def test_the_device_is_kept(device):
    with opened(records_of(tensors=[tensor_def(device=device)])) as model:
        assert model.root.parameters["weight"].device == device


def test_an_empty_view_may_start_past_its_storage():
    found = contents(records_of(tensors=[tensor_def(dims=[0, 3], offset=9)]))
    assert found["state"]["weight"][1] == (0, 3)


@pytest.mark.parametrize("depth", [25, 100])
def test_deep_tree(depth):
    assert list(contents(records_of(archives.nested(depth)))["state"]) == ["a." * depth + "weight"]


ODD_VALUES = [0, 1, -1, 2**63, 1.0, 1.5, True, None, "", "2", "-2", " 2", "²", "FLOAT", "\ud800"]


@pytest.mark.parametrize("field", ["dims", "offset", "requiresGrad", "dataType", "data", "scale"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_json_is_read_as_protobuf_reads_it(field):
    for value in (*ODD_VALUES, *([x] for x in ODD_VALUES), [], {}, {"key": 1}, {"key": "a"}):
        text = records_of(tensors=[{field: value}])["model.json"]
        record = Storage.of("model.json", text)
        try:
            wanted = json_format.Parse(text, ModelDef(), ignore_unknown_fields=True)
        except json_format.ParseError:
            with pytest.raises(DamagedError):
                read_descriptor(record)
        else:
            assert read_descriptor(record)[0] == wanted, value


def test_unknown_fields_are_ignored():
    assert contents(records_of({"later": 1}, future={"a": []})) == contents(records_of())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_saved_by_a_windows_editor(encoding):
    records = archives.unzipped("old.pb")
    texts = {
        "model.json": json.dumps(json.loads(records["model.json"]), indent=2, sort_keys=True),
        "code/old.py": records["code/old.py"].decode(),
    }
    edited = {key: text.replace("\n", "\r\n").encode(encoding) for key, text in texts.items()}
    assert contents({**records, **edited}) == contents(records)


def test_the_schema_has_names_of_its_own():
    assert DESCRIPTOR.name.startswith("modelconv/")
    assert DESCRIPTOR.package.startswith("modelconv.")


def test_reading_imports_neither_torch_nor_numpy():
    program = (
        "import sys; from modelconv.readers import open_model\n"
        "with open_model(sys.argv[1]): print({'torch', 'numpy'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, cases.SAMPLES / "old.pb"]
    assert subprocess.check_output(command, text=True).strip() == "set()"
