"""Input past a limit is refused, in bounded memory."""

import json
import pickle
import subprocess
import sys
import zipfile

import pytest

from modelconv import limits
from modelconv.errors import DamagedError, LimitError
from tests.cases import SAMPLES
from tests.readers import archives
from tests.readers.archives import contents, records_of, tensor_def, with_table, zipped

OLD = archives.sample_bytes("old.pb")
BARE = SAMPLES / "packagings/bare_beside_zip/old.pb"


@pytest.mark.parametrize("source", [OLD, BARE], ids=["json", "binary"])
@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("MAX_RECORDS", "number of records"),
        ("MAX_DIRECTORY_BYTES", "zip's directory"),
        ("MAX_TENSORS", "number of tensors"),
        ("MAX_MODULES", "number of modules"),
        ("MAX_MEMBERS", "number of members"),
        ("MAX_KEY_CHARACTERS", "length of a key"),
        ("MAX_ALL_KEY_CHARACTERS", "length of all keys"),
        ("MAX_RANK", "rank of tensor"),
        ("MAX_PICKLE_BYTES", "size of record attributes.pkl"),
        ("MAX_PICKLE_STEPS", "steps in attributes.pkl"),
        ("MAX_CODE_BYTES", "size of record code/"),
    ],
)
def test_a_lowered_limit_refuses_a_real_model(monkeypatch, source, name, what):
    monkeypatch.setattr(limits, name, 2)
    with pytest.raises(LimitError, match=f"{what}.* is past the limit of 2"):
        contents(source)


def test_size_of_a_binary_descriptor():
    with pytest.raises(LimitError, match="size of the descriptor"):
        contents(BARE.read_bytes() + b"\x2a\0" * (limits.MAX_BINARY_DESCRIPTOR_BYTES // 2))


def test_module_depth():
    assert contents(records_of(archives.nested(limits.MAX_MODULE_DEPTH)))["state"]
    with pytest.raises(LimitError, match="nesting of modules"):
        contents(records_of(archives.nested(limits.MAX_MODULE_DEPTH + 1)))


def test_attribute_depth():
    value = []
    for _ in range(limits.MAX_ATTRIBUTE_DEPTH):
        value = [value]
    with pytest.raises(LimitError, match=r"nesting of attributes\.pkl"):
        contents(with_table(pickle.dumps((value,), 2)))


def test_attributes_cannot_multiply_one_value():
    records = with_table(pickle.dumps(([1],), 2), ("a", "List[int]", 0), ("b", "List[int]", 0))
    with pytest.raises(DamagedError, match="b has the id 0, as another attribute has"):
        contents(records)


def test_expanded_views_count_together():
    view = tensor_def(dims=[limits.MAX_EXPANDED_BYTES // 4], strides=[0])
    assert contents(records_of(tensors=[view]))["state"]
    with pytest.raises(LimitError, match="expanded size of the views up to tensor 1"):
        contents(records_of(tensors=[view, view]))


def test_inflation(monkeypatch):
    data = zipped({**records_of(), "tensors/0": bytes(limits.MIB)}, method=zipfile.ZIP_DEFLATED)
    assert contents(data)["state"]
    monkeypatch.setattr(limits, "MAX_INFLATION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(LimitError, match="inflated size"):
        contents(data)


def test_a_record_never_inflates_past_its_stated_size():
    data = zipped({**records_of(), "tensors/0": bytes(limits.MIB)}, method=zipfile.ZIP_DEFLATED)
    understated = data.replace(limits.MIB.to_bytes(4, "little"), (24).to_bytes(4, "little"))
    with archives.opened(understated) as model, pytest.raises(DamagedError, match="24 bytes"):
        next(model.root.parameters["weight"].storage.chunks())


def hostile_records():
    def descriptor(text):
        return {"model.json": b'{"protoVersion":5,"mainModule":{},"tensors":' + text + b"}"}

    yield descriptor(b" " * limits.MAX_JSON_BYTES + b"[]")
    yield descriptor(b"[" + b"{}," * limits.MAX_JSON_VALUES + b"{}]")
    yield descriptor(b"[" * 100_000 + b"]" * 100_000)
    yield descriptor(json.dumps([{}] * (limits.MAX_TENSORS + 1)).encode())
    yield records_of(tensors=[tensor_def(dims=[1 << 20, 1 << 20], strides=[0, 0])])
    yield with_table(b"N" + b"q\0h\0\x86" * 30 + b".")


_UNDER_A_CAP = """
import resource, sys
from modelconv.errors import ModelConvError
from modelconv.readers import open_model
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    try:
        with open_model(path):
            print("opened")
    except ModelConvError as error:
        print(type(error).__name__)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_hostile_files_are_refused_under_a_memory_cap(tmp_path):
    paths = []
    for index, records in enumerate(hostile_records()):
        paths.append(tmp_path / f"{index}.pt")
        paths[-1].write_bytes(zipped(records, method=zipfile.ZIP_DEFLATED))
    output = subprocess.check_output([sys.executable, "-c", _UNDER_A_CAP, *paths], text=True)
    assert output.split() == ["LimitError"] * len(paths)
