"""Which message a file is, in which framing, and what is named in place of being read."""

import base64
import zlib

import lz4.frame
import pytest
import zstandard
from google.protobuf import json_format

from modelconv import limits
from modelconv._protos import syft_containers_pb2 as containers
from modelconv._protos.modeldef_pb2 import ModelDef
from modelconv.errors import (
    DamagedError,
    LimitError,
    OptionError,
    UnknownFormatError,
    UnsupportedError,
)
from modelconv.readers import Kind, identify, sniffing
from modelconv.readers.blob import Blob
from modelconv.readers.pysyft import kinds
from tests import cases
from tests.readers import archives
from tests.readers.archives import opened
from tests.readers.pysyft.messages import FILES, facts, file_of, sample, state, tensor, weights

FRAMES = {
    "uncompressed": lambda data: b"\x28" + data,
    "LZ4": lambda data: b"\x29" + lz4.frame.compress(data),
    "zlib": lambda data: b"\x2a" + zlib.compress(data),
    "Zstandard": lambda data: b"\x2a" + zstandard.compress(data),
}
COMPRESSED = list(FRAMES)[1:]
SCRIPTS = ("ScriptModule", "TracedModule", "ScriptFunction", "CFunction")
READABLE = [path for path in FILES if "state" in facts(path) or facts(path)["value"]]
MSGPACK = b"\x92\x0e\x97\xcf\0\0\0\1\2\3\4\5\xc4\x02ab\xc0\xc0\xc0\xc0\xc0"


def syft_message(*values, **fields):
    return containers.SyftMessage(object={"tensor": tensor(*values, **fields)}).SerializeToString()


def test_each_sample_is_told_by_its_content_and_read_the_same_under_from():
    for path in READABLE:
        name = facts(path)["message"]
        with opened(path) as model:
            assert model.format == f"PySyft {'script message' if name in SCRIPTS else name}", path
        forced = kinds.Kind[name].value
        with opened(path, from_format=forced) as model:
            assert model.format == f"PySyft {name}"
        assert archives.contents(path, from_format=forced) == archives.contents(path)


def test_no_modeldef_is_taken_for_pysyft():
    for case in cases.find("models", "cpp"):
        text = archives.unzipped(case.source)["model.json"]
        descriptor = json_format.Parse(text, ModelDef(), ignore_unknown_fields=True)
        forms = [text, b"\n" + text, descriptor.SerializeToString()]
        descriptor.ClearField("proto_version")
        for data in (*forms, descriptor.SerializeToString()):
            assert not kinds.starts_message(data[: sniffing.HEAD_BYTES]), case.name


def test_no_pysyft_file_is_taken_for_a_modeldef():
    for path in READABLE:
        assert not sniffing.looks_like_binary_modeldef(Blob.of(path.read_bytes())), path
        assert identify(path).kind == (Kind.MODEL if "state" in facts(path) else Kind.OTHER), path


def test_a_message_that_starts_like_json_is_still_read():
    inner = tensor()
    inner.id.id_str = "0" * 32
    inner.description = "x" * (121 - inner.ByteSize())
    data = containers.ObjectMessage(tensor=inner).SerializeToString()
    assert data.startswith(b'\n{\n"')
    assert weights(data)["0"].tolist() == [1, 2]


def test_a_bare_message_that_starts_like_zlib_is_still_read():
    lengths = (syft_message([1] * count, dtype="uint8") for count in range(120))
    data = next(data for data in lengths if data.startswith(b"\x2a\x78"))
    assert set(weights(data)["0"].tolist()) == {1}


@pytest.mark.parametrize(
    ("data", "from_format", "value"),
    [
        (b"\n\3cpu", None, "cpu"),
        (b"\n\3cpu", "pysyft-size", "[99, 112, 117]"),
        (b"", "pysyft-size", "[]"),
        (b"", "pysyft-state", None),
    ],
)
def test_from_settles_an_ambiguous_message(data, from_format, value):
    with opened(data, from_format=from_format) as model:
        assert model.details.get("value") == value
        assert "holds no tensors" in model.nothing_to_convert


def test_options_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(OptionError, match="pysyft-state"):
        weights(sample("state_params"), from_format="syft")
    with pytest.raises(OptionError, match="--records"):
        weights(sample("state_params"), records=tmp_path)


@pytest.mark.parametrize("name", FRAMES)
def test_a_long_message_is_read_in_each_framing(name):
    values = list(range(700_000))
    data = FRAMES[name](syft_message(values, dtype="int32"))
    with opened(data) as model:
        assert model.details["framing"] == name
    assert weights(data)["0"].tolist() == values


@pytest.mark.parametrize("name", COMPRESSED)
def test_a_cut_frame_is_refused(name):
    with pytest.raises(DamagedError, match=f"its {name} frame is cut short"):
        weights(FRAMES[name](syft_message())[:-2])


@pytest.mark.parametrize("name", COMPRESSED)
def test_inflation_is_bounded(name):
    with pytest.raises(LimitError, match="inflated size"):
        weights(FRAMES[name](bytes(limits.MAX_MESSAGE_ALLOWANCE_BYTES + 1)))


def test_the_number_of_fields_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_FIELDS", 600)
    many = state(*[tensor()] * 301)
    plan = containers.Plan(id={"id_int": 1}, role={"id": {"id_int": 2}, "state": many})
    for message in (many, plan):
        with pytest.raises(LimitError, match="number of fields"):
            weights(message)


def test_the_size_of_a_message_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 100)
    with pytest.raises(LimitError, match="size of the message"):
        weights(sample("state_params"))


@pytest.mark.parametrize("frame", [*FRAMES.values(), bytes], ids=[*FRAMES, "bare"])
def test_msgpack_is_named(frame):
    with pytest.raises(UnknownFormatError, match="msgpack"):
        weights(frame(MSGPACK))


@pytest.mark.parametrize(
    "wrap", [b"%s\n", b"// a model\nexport const MODEL =\n  '%s';\n"], ids=["bare", "javascript"]
)
@pytest.mark.parametrize("name", ["state_params", "plan_module_script", "script_module"])
def test_base64_is_named(name, wrap):
    with pytest.raises(UnknownFormatError, match="base64"):
        weights(wrap % base64.b64encode(sample(name)))


def test_an_order_to_a_worker_is_named():
    data = b"\x28" + containers.SyftMessage(tensor_command=b"\n\0").SerializeToString()
    with pytest.raises(UnsupportedError, match="it is a tensor command"):
        weights(data)


def test_a_role_is_not_taken_for_a_plan():
    role = containers.Role(id={"id_int": 1}, actions=[b"\n\3add"], state=state(tensor()))
    placeholders = b"\x22\x04\x1a\x02\x08\x05"
    with pytest.raises(UnknownFormatError, match="Role"):
        weights(role.SerializeToString() + placeholders)


@pytest.mark.parametrize("text", [b"\n\nA note\n", b"(a note)", b"* a note", b"\n\x05conv1\x12\0"])
def test_other_files_are_not_claimed(text):
    assert identify(file_of(text)).kind == Kind.OTHER
